import { type Agent, type AgentContext, agent, Registry, type Reward, reward, type Task } from "espalier-rl";
import { type RunEpisodesOptions, runEpisodes } from "../../packages/core/src/episodes/index.js";
import type { CompletionRecord } from "../../packages/core/src/proxy/record.js";
import type { SessionOptions } from "../../packages/core/src/proxy/session.js";

/** A proxy session with no server or model behind it. An agent calls `say` in place of a client. */
class MemorySession {
  readonly baseURL = "memory:";
  readonly model = "model";
  ranOutOfContext = false;
  readonly hasParallelTurns = false;
  closed = false;
  private readonly log: CompletionRecord[] = [];

  constructor(
    readonly apiKey: string,
    readonly options: SessionOptions,
  ) {}

  /** Records one response, with a choice for each text. */
  say(...texts: string[]): { id: string } {
    const id = `${this.apiKey}-${this.log.length}`;
    for (const [choice, content] of texts.entries()) {
      const reply = { role: "assistant", content, refusal: null } as const;
      const request = { messages: [{ role: "user", content: "asked" } as const], promptTokens: [1] };
      this.log.push({ id, choice, modelId: "m", reply, tokens: [], finishReason: "stop", ...request });
    }
    return { id };
  }
  modelFor() {
    return this.model;
  }
  onRelabel() {}
  records() {
    return this.log.filter((record) => record.choice === 0);
  }
  record(id: string, choice = 0) {
    return this.log.find((record) => record.id === id && record.choice === choice);
  }
  close() {
    this.closed = true;
  }
}

/** What one test runs. Its rewards are named a, b and c. */
export interface Scenario extends RunEpisodesOptions {
  run?(session: MemorySession, ctx: AgentContext, task: Task): unknown;
  onDispose?(): unknown;
  scorers?: (Reward & { weight?: number; precondition?: boolean })[];
  tasks?: Partial<Task>[];
}

const NAMES = ["a", "b", "c"];

// Each of these plugins is whatever its registry provides under the token.
for (const name of NAMES) reward(name, { inject: [`scorer ${name}`] })(provided<Reward>());
agent("scripted", { inject: ["script"] })(provided<Agent>());

function provided<T>(): new (value: T) => T {
  return class {
    constructor(value: T) {
      Object.assign(this, value);
    }
  } as new (
    value: T,
  ) => T;
}

/** Runs a scenario's episodes. By default that is one task, whose agent says "hi" and scores 1. */
export async function runScenario(scenario: Scenario) {
  const {
    run = (session) => void session.say("hi"),
    scorers = [{ score: () => 1 }],
    tasks = [{}],
  } = scenario;
  const options = scorers.map(({ weight = 1, precondition = false }, i) => [
    NAMES[i],
    { weight, precondition },
  ]);
  const registry = new Registry({ options: Object.fromEntries(options) });
  const sessions: MemorySession[] = [];
  const openSession = (options: SessionOptions) => {
    sessions.push(new MemorySession(String(sessions.length), options));
    return sessions[sessions.length - 1];
  };
  for (const [index, scorer] of scorers.entries()) registry.provide(`scorer ${NAMES[index]}`, scorer);
  registry.provide("script", {
    run: (task: Task, ctx: AgentContext) => run(sessions[Number(ctx.apiKey)], ctx, task),
    dispose: scenario.onDispose,
  });
  const groups = await runEpisodes(
    { registry, proxy: { openSession } },
    tasks.map((task, index) => ({ id: String(index), messages: [], metadata: {}, ...task })),
    { rewards: NAMES.slice(0, scorers.length), ...scenario },
  );
  return { groups, episodes: groups.flatMap((group) => group.episodes), sessions };
}
