import { setMaxListeners } from "node:events";
import type { Lend } from "../concurrency/slots.js";
import type { SampleGroup } from "../contracts/backend.js";
import type { Message } from "../contracts/chat.js";
import type { Agent, AgentContext, AgentTrajectoryTurn, Task } from "../contracts/plugins.js";
import type { ToolContext } from "../contracts/tools.js";
import { describeTask } from "../data/tasks.js";
import { SetupError } from "../errors.js";
import type { Timer } from "../profile/timer.js";
import type { Proxy as ModelProxy } from "../proxy/proxy.js";
import type { SessionOptions } from "../proxy/session.js";
import { type RandomKey, randomStream } from "../random.js";
import type { Registry } from "../registry/registry.js";
import { EpisodeSandbox, type SandboxSupply } from "../sandbox/episode-sandbox.js";
import { Toolbox, type ToolSupply } from "../tools/toolbox.js";
import { toolUsesOf } from "../tools/uses.js";
import { blame, blameSetup } from "./blame.js";
import { copyData } from "./copy.js";
import { type EpisodeResult, fail, type RecordedTurn } from "./result.js";
import { setTotals } from "./scoring.js";
import { checkTurns, turnsSoFar } from "./turns.js";
import { Countdown, type Watchdog } from "./watchdog.js";

/** What episodes run on. */
export interface EpisodeRuntime {
  readonly registry: Registry;
  readonly proxy: Pick<ModelProxy, "openSession"> & Partial<Pick<ModelProxy, "imageProcessor">>;
  /** How many requests the engine runs at once. The default is 64. */
  readonly places?: number;
  readonly time?: Timer;
}

/** What all the episodes of one call share. */
export interface Stage extends EpisodeRuntime, Pick<SessionOptions, "sampling" | "limits"> {
  readonly agent: string;
  readonly step: number;
  readonly mode: AgentContext["mode"];
  readonly timeoutSeconds: number;
  readonly failedReward?: number;
  readonly includeThinking?: boolean;
  readonly watchdog: Watchdog;
  readonly tools: ToolSupply;
  readonly sandboxes: SandboxSupply;
  warn(text: string): void;
}

/** One episode to play. */
export interface Attempt {
  readonly task: Task;
  readonly sample: number;
  readonly group?: SampleGroup;
  readonly samplingKey: RandomKey;
  readonly luckKey: RandomKey;
}

/** An episode that is not yet scored, and what to dispose of once it is. */
export interface Played {
  readonly episode: EpisodeResult;
  readonly agent?: Agent;
  readonly toolbox: Toolbox;
  readonly sandbox: EpisodeSandbox;
}

/**
 * Runs one agent against its own proxy session. What the agent does wrong goes into the episode.
 * `lend` is given each wait on a tool.
 */
export async function playEpisode(stage: Stage, attempt: Attempt, lend: Lend): Promise<Played> {
  const { registry, sampling, limits, step, mode, failedReward } = stage;
  const { task, sample } = attempt;
  const countdown = new Countdown(stage.timeoutSeconds);
  const controller = new AbortController();
  const session = stage.proxy.openSession({
    key: attempt.samplingKey,
    group: attempt.group,
    sampling,
    limits,
    training: mode === "train",
    onWaiting: (waiting) => countdown.setPaused(waiting),
  });
  let readProxyOrder = false;
  const { signal } = controller;
  // Each parallel call of a tool or of the model may listen.
  setMaxListeners(0, signal);
  const untimed = <T>(wait: Promise<T>) => countdown.during(wait);
  const sandbox = new EpisodeSandbox(stage.sandboxes, task);
  const context: Omit<ToolContext, "task"> = {
    baseURL: session.baseURL,
    apiKey: session.apiKey,
    model: session.model,
    signal,
    sandbox: sandbox.handleFor({ signal, untimed }),
    untimed,
    warn: stage.warn,
    step,
    sample,
    mode,
    random: randomStream(attempt.luckKey),
    modelFor: (choice) => session.modelFor(choice),
    turns() {
      readProxyOrder = true;
      return turnsSoFar(session);
    },
  };

  // Agents push onto `task.messages`, which the rest of the group must not see.
  const ownTask = copyData(task);
  const toolbox = new Toolbox(stage.tools, { ...context, task: ownTask }, sandbox, attempt.luckKey);
  const episodeOf = (turns: RecordedTurn[]) =>
    assemble(attempt, turns, stage.includeThinking ?? false, {
      truncated: session.ranOutOfContext,
      sandbox: context.sandbox,
      toolUses: toolUsesOf(toolbox.calls, turns, session.hasParallelTurns),
    });

  let agent: Agent | undefined;
  const run = async () => {
    const tools = await toolbox.open(lend);
    signal.throwIfAborted();
    const built = await registry.create("agent", stage.agent);
    // It took too long to start, and nobody is waiting to dispose of it any more.
    if (controller.signal.aborted) return registry.release(built);
    agent = built;
    try {
      return await built.run(ownTask, { ...context, tools });
    } catch (error) {
      // With no turn to score, the prompt itself is too long, which the user needs to hear.
      if (error instanceof SetupError || !session.ranOutOfContext || session.records().length === 0)
        throw error;
    }
  };

  try {
    const returned = await stage.watchdog.guard(countdown, run);
    // Frameworks catch what a tool throws, and would have the model learn from it.
    const failure = toolbox.failure ?? sandbox.failure ?? session.modelFailure;
    if (failure) throw failure;
    toolbox.end(new Error("The episode has ended."));
    const episode = episodeOf(checkTurns(session, returned as readonly AgentTrajectoryTurn[] | undefined));
    if ((readProxyOrder || !returned) && session.hasParallelTurns) episode.orderFollowsTiming = true;
    return { agent, episode, toolbox, sandbox };
  } catch (thrown) {
    const failure = toolbox.failure ?? sandbox.failure ?? (thrown instanceof SetupError ? thrown : undefined);
    toolbox.end(thrown);
    controller.abort(thrown);
    // No reward will want it, and the rest of the group may take long. Tidying up reports a failure.
    sandbox.close().catch(() => undefined);
    const episode = episodeOf(checkTurns(session));
    const where = describeTask(task);
    episode.error = failure
      ? blameSetup(where, failure)
      : (session.modelFailure ?? blame("agent", stage.agent, where, thrown));
    // An agent that could not even be built says nothing about the model.
    if (failedReward === undefined || !agent || failure || session.modelFailure) fail(episode, episode.error);
    else setTotals(episode, () => failedReward);
    return { agent, episode, toolbox, sandbox };
  } finally {
    session.close();
  }
}

/** The field goes, so that nothing sees the thinking twice. Thinking that led to nothing was never closed. */
function withThinkingInContent<M extends Message>(message: M): M {
  const { reasoning_content: thinking, ...rest } = message as M & { reasoning_content?: unknown };
  if (typeof thinking !== "string" || thinking === "" || Array.isArray(message.content)) return message;
  const isClosed = Boolean(message.content) || "tool_calls" in message;
  const content = `<think>\n${thinking}${isClosed ? `\n</think>\n\n${message.content ?? ""}` : ""}`;
  return { ...rest, content } as M;
}

/** An episode of these turns, not yet scored. */
export function assemble(
  { task, sample }: Pick<Attempt, "task" | "sample">,
  turns: RecordedTurn[],
  includeThinking: boolean,
  rest: Pick<EpisodeResult, "truncated" | "sandbox" | "toolUses">,
): EpisodeResult {
  const last = turns.at(-1)?.records[0];
  const shown = <M extends Message>(message: M) =>
    includeThinking ? withThinkingInContent(message) : message;
  return {
    task: copyData(task),
    sample,
    turns,
    messages: last ? [...last.messages, last.reply].map(shown) : [],
    text: (last && shown(last.reply).content) ?? "",
    info: Object.assign({}, ...turns.map((turn) => turn.info)),
    tools: last?.tools ?? [],
    ...rest,
    roleRewards: {},
    reward: null,
    rewards: {},
    missedPrecondition: false,
    hitTokenLimit: turns.some(
      ({ train, records }) => train && records.some(({ finishReason }) => finishReason === "length"),
    ),
    failed: false,
  };
}
