import { once } from "node:events";
import OpenAI from "openai";
import { beforeEach, expect, test } from "vitest";
import {
  type AgentContext,
  agent,
  algorithm,
  type Episode,
  PolicyGradient,
  reward,
  type StepContext,
  type Task,
  type TokenBatch,
  train,
} from "../../../packages/index.js";
import { readLines, readRecord, smallRun } from "../../support/small-run.js";
import { afterStep, watch } from "../../support/watch.js";

/** What an episode waits for between its two turns, if it has two. */
let tool: ((ctx: AgentContext) => unknown) | undefined;
let [running, mostRunning] = [0, 0];
beforeEach(() => {
  tool = undefined;
  mostRunning = 0;
});

class Waiter {
  constructor() {
    mostRunning = Math.max(mostRunning, ++running);
  }
  async run({ messages }: Task, ctx: AgentContext): Promise<void> {
    const { completions } = new OpenAI({ baseURL: ctx.baseURL, apiKey: ctx.apiKey }).chat;
    await completions.create({ model: ctx.model, messages }, { signal: ctx.signal });
    if (!tool) return;
    await tool(ctx);
    await completions.create({ model: ctx.model, messages }, { signal: ctx.signal });
  }
  dispose(): void {
    running--;
  }
}
agent("waiter")(Waiter);

class Letters {
  score({ text }: Episode): number {
    return text.replace(/[^a-z]/g, "").length / Math.max(1, text.length);
  }
}
reward("letters")(Letters);

class Elsewhere extends PolicyGradient {
  override advantages = (rewards: number[]) => rewards.map(() => 1);
  tokenLoss = ({ logprobs }: TokenBatch) => logprobs;
  override collect(context: StepContext) {
    return super.collect({ ...context, tasks: context.moreTasks(1) });
  }
}
algorithm("elsewhere")(Elsewhere);

function asynchronousRun() {
  const { path, config } = smallRun();
  const metrics = () => readLines(path("run/metrics.jsonl"));
  const episodes = (step: number, run = "run") => readLines(path(`${run}/episodes/step-00000${step}.jsonl`));
  const plugins = { agentFn: undefined, rewardFnPath: undefined };
  return { path, metrics, episodes, config: { ...config, ...plugins, nSamples: 2, maxStaleness: 2 } };
}

test("an episode goes on across updates, and no token is older than the bound", async () => {
  const { config, metrics, episodes } = asynchronousRun();
  // Step 1 waits for the first turns of step 3, whose second turns wait for the end of step 2.
  const gates = new EventTarget();
  const [begun, updated] = [once(gates, "begun"), once(gates, "updated")];
  let waiting = 0;
  tool = ({ step }) => {
    if (step === 3 && ++waiting === 2) gates.dispatchEvent(new Event("begun"));
    return { 1: begun, 3: updated }[step];
  };
  const shown: number[] = [];
  const hooks = watch((event) => {
    if (afterStep(2)(event)) gates.dispatchEvent(new Event("updated"));
    if (event.kind === "episodes") shown.push(event.step ?? 0);
    return false;
  });
  await train({ ...config, maxSteps: 6, updatesPerBatch: 2 }, hooks);

  const versionsOf = ({ sequences }: { sequences: { weightVersions: (number | null)[] }[] }) => [
    ...new Set(sequences.flatMap(({ weightVersions }) => weightVersions.flatMap((version) => version ?? []))),
  ];
  expect(episodes(3).map((episode) => versionsOf(episode).sort())).toEqual([
    [0, 4],
    [0, 4],
  ]);
  expect(metrics()[2].staleness).toEqual({ mean: expect.closeTo(1, 0), max: 2 });
  for (const { step, logprobGap, staleness } of metrics()) {
    expect(Math.min(...episodes(step).flatMap(versionsOf))).toBeGreaterThanOrEqual(2 * (step - 1 - 2));
    expect(staleness.max).toBeLessThanOrEqual(2);
    expect(logprobGap).toBe(0);
  }
  expect(shown).toEqual(shown.toSorted());
});

test("tiny learns from stale episodes, within one limit on running episodes", async () => {
  const { config, metrics } = asynchronousRun();
  await train(
    { ...config, nSamples: 8, batchSize: 5, maxSteps: 24, maxNewTokens: 1, maxRunningPrompts: 50 },
    watch(),
  );
  const rewards = metrics().map((line) => line.reward);
  const mean = (some: number[]) => some.reduce((a, b) => a + b) / some.length;
  // Which weights sample a token depends on timing, so the margin is wide.
  expect(mean(rewards.slice(-8))).toBeGreaterThan(mean(rewards.slice(0, 3)) + 0.07);
  expect(mostRunning).toBe(50);
});

test("a stop ends the episodes under way, and resuming gives each step its own rows", async () => {
  const { path, config, episodes, metrics } = asynchronousRun();
  await train({ ...config, maxStaleness: 0, maxSteps: 4, savePath: path("synchronous") }, watch());
  tool = ({ step, signal }) => step > 2 && once(signal, "abort");
  expect(await train({ ...config, maxSteps: 4 }, watch(afterStep(2)))).toMatchObject({
    state: "stopped",
    step: 2,
  });
  expect(running).toBe(0);
  tool = undefined;
  await train({ ...config, maxSteps: 4, resume: true }, watch());
  const rowsOf = (run: string) => [1, 2, 3, 4].map((step) => episodes(step, run).map(({ taskId }) => taskId));
  expect(rowsOf("run")).toEqual(rowsOf("synchronous"));
  expect(metrics()[2].staleness.max).toBe(0);
});

test("a later step's failure is thrown in its turn, and ends the episodes after it", async () => {
  const { path, config } = asynchronousRun();
  tool = ({ step, signal }) => {
    if (step === 2) throw new Error("the tool broke");
    return step > 2 && once(signal, "abort");
  };
  await expect(train({ ...config, maxSteps: 4 }, watch())).rejects.toThrow(/the tool broke/);
  expect(readRecord(path("run"))).toMatchObject({ state: "failed", step: 1 });
  expect(running).toBe(0);
});

test("an algorithm that samples other tasks is told that sampling ahead gains nothing", async () => {
  const { config } = asynchronousRun();
  const hooks = watch();
  await train({ ...config, algo: "elsewhere", maxSteps: 2 }, hooks);
  expect(hooks.warnings).toContainEqual(expect.stringMatching(/^Step 1: --max-staleness gains nothing/));
});
