import {
  appendFileSync,
  cpSync,
  existsSync,
  readdirSync,
  readFileSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { relative } from "node:path";
import { afterEach, expect, test, vi } from "vitest";
import { type ProgressEvent, type TrainConfig, train } from "../../../packages/index.js";
import { digests, outcomeOf, readLines, readRecord, smallRun } from "../../support/small-run.js";
import { TEST_BACKEND } from "../../support/test-backend.js";
import { afterStep, watch } from "../../support/watch.js";

afterEach(() => {
  vi.unstubAllEnvs();
  vi.restoreAllMocks();
  vi.useRealTimers();
});

test("a run writes the documented folder", async () => {
  const { path, config } = smallRun();
  const result = await train({ ...config, saveInterval: 2, logEpisodes: 5 });
  expect(result).toMatchObject({ state: "finished", step: 3, modelPath: path("run/model") });
  expect(readRecord(path("run"))).toMatchObject({
    formatVersion: 1,
    state: "finished",
    step: 3,
    options: {
      algo: "gspo",
      backend: TEST_BACKEND,
      learningRate: 1e-3,
      plugins: { gspo: { clipEps: 3e-4 } },
    },
  });
  expect(readdirSync(path("run/checkpoints"))).toEqual(["step-000002", "step-000003"]);

  const metrics = readLines(path("run/metrics.jsonl"));
  expect(metrics.map(({ episodes }) => episodes)).toEqual([8, 8, 4]);
  expect(metrics[0]).toMatchObject({ step: 1, lr: 1e-3, failedEpisodes: 0, logprobGap: 0 });
  const positive =
    "reward gradNorm entropy lossTokens sequenceTokens computedTokens rolloutSeconds trainSeconds";
  for (const key of [...positive.split(" "), "rssBytes"]) expect(metrics[0][key], key).toBeGreaterThan(0);

  expect(readLines(path("run/episodes/step-000001.jsonl"))).toHaveLength(5);
  const episodes = readLines(path("run/episodes/step-000003.jsonl"));
  expect(episodes[1]).toMatchObject({
    taskId: expect.any(String),
    sample: 1,
    messages: [expect.objectContaining({ role: "user" }), expect.objectContaining({ role: "assistant" })],
    reward: expect.any(Number),
    rewards: { reward: episodes[1].reward },
    advantage: expect.any(Number),
    info: { first: false },
    truncated: false,
    sequences: [{ tokens: expect.any(Array), promptMask: expect.any(Array) }],
  });
  const masks = episodes.flatMap(({ sequences }) => sequences[0].promptMask);
  expect(masks.filter((masked) => !masked)).toHaveLength(metrics[2].lossTokens);
});

test("resuming exactly at an epoch's end skips and repeats no row", async () => {
  const { path, config } = smallRun();
  await train({ ...config, epochs: 2, threads: 2, savePath: path("undisturbed") });
  const stopped = await train({ ...config, epochs: 2, threads: 1 }, watch(afterStep(3)));
  expect(stopped).toMatchObject({
    state: "stopped",
    step: 3,
    checkpointPath: path("run/checkpoints/step-000003"),
  });
  await train({ ...config, epochs: 2, threads: 1, resume: true });

  const rowsOf = (steps: number[]) =>
    steps
      .flatMap((step) => readLines(path(`run/episodes/step-00000${step}.jsonl`)))
      .flatMap(({ taskId, sample }) => (sample === 0 ? [taskId] : []))
      .sort()
      .join("");
  expect([rowsOf([1, 2, 3]), rowsOf([4, 5, 6])]).toEqual(["01234", "01234"]);
  expect(outcomeOf(path("run"))).toEqual(outcomeOf(path("undisturbed")));
});

test("a run that lost its checkpoints starts again, and one that lost its model saves it again", async () => {
  const { path, config } = smallRun();
  await train(config);
  const expected = outcomeOf(path("run"));
  for (const lost of [["model"], ["model", "checkpoints"]]) {
    for (const name of lost) rmSync(path(`run/${name}`), { recursive: true });
    writeFileSync(path("run/run.json"), JSON.stringify({ ...readRecord(path("run")), state: "running" }));
    await train({ ...config, resume: true });
    expect(outcomeOf(path("run"))).toEqual(expected);
  }
});

test("a finished run is never overwritten, and resuming it does nothing", async () => {
  const { path, config } = smallRun();
  await train({ ...config, maxSteps: 1 });
  const before = [readRecord(path("run")), outcomeOf(path("run"))];
  await expect(train(config)).rejects.toThrow(/already holds a run/);
  const onProgress = vi.fn();
  expect(await train({ ...config, maxSteps: 1, resume: true }, { onProgress })).toMatchObject({
    state: "finished",
  });
  expect(onProgress).not.toHaveBeenCalled();
  expect([readRecord(path("run")), outcomeOf(path("run"))]).toEqual(before);
});

test("resuming refuses by name what would change the result, and allows the rest", async () => {
  const { path, config } = smallRun({
    "other.ts": "export default () => 1;",
    "fewer.jsonl": '{"prompt":"a"}',
  });
  const base = { ...config, maxSteps: 2, lrDecayStyle: "cosine", resume: true } as const;
  await train(base, watch(afterStep(1)));
  const record = readRecord(path("run"));
  const refusals: [Partial<TrainConfig>, RegExp][] = [
    [{ learningRate: 0.5, seed: 1 }, /seed was 0 and is now 1.\n.*learningRate was 0.001 and is now 0.5/],
    [{ gspoClipEps: 0.1 }, /gspo.clipEps was 0.0003 and is now 0.1/],
    [{ rewardFnPath: path("other.ts") }, /rewardFnPath was/],
    [{ datasetPath: path("fewer.jsonl") }, /the tasks in datasetPath/],
    [{ maxSteps: 3, seed: 1, datasetPath: path("fewer.jsonl") }, /seed was.*fewer.jsonl.*length was/s],
    [{ maxSteps: 3 }, /length was 2 and is now 3 steps .* lrDecayStyle depends on it/],
  ];
  for (const [change, message] of refusals)
    await expect(train({ ...base, ...change })).rejects.toThrow(message);
  expect(readRecord(path("run"))).toEqual(record);

  cpSync(path("tasks.jsonl"), path("moved.jsonl"));
  appendFileSync(path("reward.ts"), "\n// edited");
  const hooks = watch();
  const allowed = { datasetPath: path("moved.jsonl"), gspoClipEps: 3e-4, threads: 1, logEpisodes: 0 };
  expect(await train({ ...base, ...allowed }, hooks)).toMatchObject({ state: "finished" });
  expect(hooks.warnings).toEqual([expect.stringMatching(/reward.ts has changed/)]);
});

test("a default learning rate is stored, and other models' paths are compared from any folder", async () => {
  const { path, config } = smallRun();
  await train({ ...config, maxSteps: 1, savePath: path("source") }, watch());
  const base = { ...config, learningRate: undefined, klLossCoef: 0.1, maxSteps: 2, resume: true };
  await train({ ...base, refCkpt: relative(".", path("source/model")) }, watch(afterStep(1)));
  expect(readRecord(path("run")).options).toMatchObject({
    learningRate: 1e-6,
    refCkpt: path("source/model"),
  });
  await expect(train(base)).rejects.toThrow(/refCkpt was .*model and is now unset\.\n/);
  await train({ ...base, refCkpt: path("source/model") }, watch());
  expect(readLines(path("run/metrics.jsonl")).map(({ kl }) => kl > 0)).toEqual([true, true]);
  await expect(
    train({ ...config, learningRate: undefined, resume: true, savePath: path("source") }),
  ).rejects.toThrow(/learningRate was 0.001 and is now unset/);
});

test("a resumed run may change what saves memory, with a warning, and keeps the change", async () => {
  const { path, config } = smallRun();
  await train({ ...config, dtype: "float32" }, watch(afterStep(1)));
  const savers = {
    maxBatchTokens: 32,
    miniBs: 2,
    adam8bit: true,
    dtype: "bfloat16",
    maxContextLen: 99,
  } as const;
  const changed = watch(afterStep(2));
  await train({ ...config, ...savers, resume: true }, changed);
  expect(changed.warnings).toEqual([
    "--max-batch-tokens was 1024 and is now 32, so rounding will differ from here on.",
    "--mini-bs was unset and is now 2, so rounding will differ from here on.",
    "--adam-8bit was false and is now true, so rounding will differ from here on.",
    "--dtype was float32 and is now bfloat16, so rounding will differ from here on.",
    "--max-context-len was unset and is now 99, so long episodes will differ from here on.",
  ]);

  cpSync(path("run"), path("repeated"), { recursive: true });
  const later = watch();
  await train({ ...config, resume: true }, later);
  await train({ ...config, ...savers, resume: true, savePath: path("repeated") }, later);
  expect(later.warnings).toEqual([]);
  expect(readRecord(path("run"))).toMatchObject({ state: "finished", options: savers });
  expect(outcomeOf(path("run"))).toEqual(outcomeOf(path("repeated")));
});

test("a resumed run keeps its token budget and its template's date", async () => {
  const { path, config } = smallRun();
  await train({ ...config, maxSteps: 1, savePath: path("source") });
  const template = "{{ strftime_now('%Y-%m-%d') }}{% for m in messages %} {{ m.content }}{% endfor %}";
  writeFileSync(path("source/model/chat_template.jinja"), template);
  const dated = { ...config, modelPath: path("source/model") };

  vi.useFakeTimers({ toFake: ["Date"], now: new Date("2031-05-06T12:00:00Z") });
  await train({ ...dated, maxBatchTokens: 32, savePath: path("undisturbed") });
  await train({ ...dated, maxBatchTokens: 32 }, watch(afterStep(1)));
  vi.setSystemTime(new Date("2032-07-08T12:00:00Z"));
  await train({ ...dated, resume: true });
  expect(readRecord(path("run"))).toMatchObject({
    templateDate: "2031-05-06",
    options: { maxBatchTokens: 32 },
  });
  expect(outcomeOf(path("run"))).toEqual(outcomeOf(path("undisturbed")));
});

test("a resumed run may move to another backend, and leaves the old one's choices behind", async () => {
  const { path, config } = smallRun();
  await train(config, watch(afterStep(1)));
  const record = readRecord(path("run"));
  const options = { ...record.options, backend: "gone", maxBatchTokens: 48 };
  writeFileSync(path("run/run.json"), JSON.stringify({ ...record, options, tuning: "of the old backend" }));
  const hooks = watch();
  await train({ ...config, maxCachedTokens: 64, resume: true }, hooks);
  expect(hooks.warnings).toEqual([
    `--backend was gone and is now ${config.backend}, so rounding will differ from here on.`,
  ]);
  const { backend, maxBatchTokens } = record.options;
  expect(readRecord(path("run"))).toMatchObject({ state: "finished", options: { backend, maxBatchTokens } });
});

test("a resumed run warns if the backend does not make the stored choices again", async () => {
  const { path, config } = smallRun();
  await train(config, watch(afterStep(1)));
  const record = readRecord(path("run"));
  writeFileSync(path("run/run.json"), JSON.stringify({ ...record, tuning: "from another machine" }));
  const hooks = watch();
  await train({ ...config, resume: true }, hooks);
  expect(hooks.warnings).toEqual([expect.stringContaining("rounding will differ from here on")]);
  expect(readRecord(path("run")).tuning).toBe(record.tuning);
});

test("a failed step saves the one before it, and the run resumes once the fault is gone", async () => {
  const { path, config } = smallRun();
  await train({ ...config, savePath: path("undisturbed") });
  vi.stubEnv("THROW_AT", "3");
  await expect(train(config, watch())).rejects.toThrow(/the agent broke/);
  expect(readRecord(path("run"))).toMatchObject({ state: "failed", step: 2 });
  expect(readRecord(path("run")).error).toContain("the agent broke");
  expect(readdirSync(path("run/checkpoints"))).toEqual(["step-000002"]);
  vi.unstubAllEnvs();
  await train({ ...config, resume: true });
  expect(outcomeOf(path("run"))).toEqual(outcomeOf(path("undisturbed")));
});

test("weights from the middle of a step are never saved as a checkpoint", async () => {
  const { path, config } = smallRun({
    "algorithm.ts": `import { algorithm, PolicyGradient } from "espalier-rl";
      @algorithm("fragile") export class Fragile extends PolicyGradient {
        calls = 0;
        advantages(rewards) { return rewards; }
        tokenLoss({ logprobs }) { return logprobs.mul(++this.calls === 4 ? NaN : -1); }
      }`,
  });
  const fragile = { ...config, plugin: path("algorithm.ts"), algo: "fragile", updatesPerBatch: 2 };
  await expect(train(fragile)).rejects.toThrow(/NaN/);
  expect(readRecord(path("run"))).toMatchObject({ state: "failed", step: 1 });
  expect(existsSync(path("run/checkpoints"))).toBe(false);
});

test("without a save interval, a long run keeps one recent checkpoint", async () => {
  const { path, config } = smallRun();
  const realNow = performance.now.bind(performance);
  const saved: string[][] = [];
  vi.spyOn(performance, "now").mockImplementation(() => realNow() + saved.length * 6 * 60_000);
  const onProgress = (event: ProgressEvent) => {
    if (event.kind !== "step") return;
    saved.push(existsSync(path("run/checkpoints")) ? readdirSync(path("run/checkpoints")) : []);
  };
  await train({ ...config, maxSteps: 5 }, { onProgress });
  expect(saved).toEqual([[], [], ["step-000002"], ["step-000002"], ["step-000004"]]);
});

test("an agent that never returns is left out, and the step goes on with the rest", async () => {
  const { path, config } = smallRun({
    "agent.ts": `import OpenAI from "openai";
      export default async (task, { baseURL, apiKey, model, sample }) => {
        if (sample === 0) await new Promise(() => {});
        await new OpenAI({ baseURL, apiKey }).chat.completions.create({ model, messages: task.messages });
      };`,
  });
  const hooks = watch();
  await train({ ...config, batchSize: 1, maxSteps: 1, agentTimeoutS: 1.5 }, hooks);
  expect(readLines(path("run/metrics.jsonl"))).toMatchObject([{ episodes: 4, failedEpisodes: 1 }]);
  expect(readLines(path("run/episodes/step-000001.jsonl"))[0]).toMatchObject({
    reward: null,
    error: expect.stringMatching(/timed out/),
    sequences: [],
  });
  expect(hooks.warnings).toEqual([expect.stringMatching(/1 of 4 episodes .*timed out/)]);
});

test("a step whose rewards are all null changes nothing, and the run goes on", async () => {
  const { path, config } = smallRun({ "reward.ts": "export default () => null;" });
  const hooks = watch();
  await train({ ...config, maxSteps: 2, saveInterval: 1 }, hooks);
  expect(readLines(path("run/metrics.jsonl"))).toMatchObject([{ reward: null }, { reward: null }]);
  const weights = (step: number) => digests(path(`run/checkpoints/step-00000${step}`))["model.safetensors"];
  expect(weights(2)).toBe(weights(1));
  expect(hooks.warnings[0]).toMatch(/left the weights as they were/);
});

test.each(["NaN", "Infinity"])("a reward of %s is named, and never reaches the weights", async (value) => {
  const reward = `let calls = 0; export default () => (++calls > 8 ? ${value} : calls % 3);`;
  const { path, config } = smallRun({ "reward.ts": reward });
  await expect(train(config, watch())).rejects.toThrow(new RegExp(`reward "reward" .* returned ${value}`));
  // A checkpoint is saved after a failure only if no weight has changed since the last whole step.
  expect(readRecord(path("run"))).toMatchObject({ state: "failed", step: 1 });
  expect(readdirSync(path("run/checkpoints"))).toEqual(["step-000001"]);
});

test("a reward that is asked about a tower of powers gives up, and the run goes on", async () => {
  const { path, config } = smallRun({
    "reward.ts": String.raw`import { matchesMathAnswer } from "espalier-rl";
      export default async ({ info }) =>
        Number(await matchesMathAnswer(info.first ? "\\boxed{9^{9^{9^9}}}" : "\\boxed{2/2}", "1"));`,
  });
  await train({ ...config, maxSteps: 2 }, watch());
  const step = { reward: 0.75, failedEpisodes: 0 };
  expect(readLines(path("run/metrics.jsonl"))).toMatchObject([step, step]);
});

test("a plugin gets its secret, and the run folder does not", async () => {
  const { path, config } = smallRun({
    "reward.ts": `import { reward } from "espalier-rl";
      import { z } from "zod";
      @reward("judge", { options: z.object({ apiKey: z.string() }) }) export class Judge {
        constructor(private options: { apiKey: string }) {}
        score({ info }) {
          if (info.first) throw new Error("Refused the key " + this.options.apiKey);
          return this.options.apiKey.length;
        }
      }`,
  });
  const hooks = watch();
  await train({ ...config, maxSteps: 1, plugins: { judge: { apiKey: "s3cret-s3cret" } } }, hooks);
  expect(readLines(path("run/metrics.jsonl"))[0].reward).toBe(13);
  const written = ["run.json", "episodes/step-000001.jsonl"].map((name) => readFileSync(path(`run/${name}`)));
  expect([...written, ...hooks.warnings].join()).not.toContain("s3cret");
});
