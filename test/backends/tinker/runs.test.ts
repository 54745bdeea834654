import { mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import {
  evaluate,
  gspoLoss,
  InputError,
  Registry,
  serve,
  type TokenBatch,
  type TrainConfig,
  train,
} from "espalier-rl";
import { afterAll, beforeEach, expect, onTestFinished, test, vi } from "vitest";
import { writeTokenizerFolder } from "../../../packages/core/src/model/save.js";
import { chooseBackend } from "../../../packages/core/src/training/choose-backend.js";
import { copyFolder, open, scratchFolder } from "../../support/model-fixtures.js";
import { expectSameAfterResume } from "../../support/resumed-run.js";
import { readLines, smallRun } from "../../support/small-run.js";
import { refuse } from "../../support/tinker/protocol.js";
import { KEY, StandIn } from "../../support/tinker/stand-in.js";
import { alternatingBatch, sampledBatch, tinyTrainer } from "../../support/tiny-trainer.js";

const server = await StandIn.start("service");
afterAll(() => server.close());
vi.stubEnv("TINKER_API_KEY", KEY);
beforeEach(() => {
  server.routes.length = 0;
  server.fault = () => undefined;
  server.cluster.samplingError = 0;
});

const REMOTE = { backend: "tinker", baseUrl: server.url, maxContextLen: 256 };
const quiet = { onWarning() {} };

function remoteRun(changes: Partial<TrainConfig> = {}, files: Record<string, string> = {}) {
  const { path, task, config } = smallRun(files);
  return {
    path,
    task,
    config: { ...config, ...REMOTE, loraRank: 2, maxSteps: 2, ...changes, savePath: path("run") },
  };
}

test("a run resumes to the same result, has honest metrics, and its model plays on cpu too", async () => {
  const { path, task, config } = remoteRun({ klLossCoef: 0.01 });
  server.cluster.samplingError = -0.01;
  await expectSameAfterResume(config, path("undisturbed"));
  const [metrics] = readLines(path("run/metrics.jsonl"));
  expect(metrics).toMatchObject({ entropy: null, computedTokens: metrics.sequenceTokens - 8 });
  // The gap is reported, and is not mistaken for a change of policy, which GSPO would clip.
  expect(metrics.logprobGap).toBeCloseTo(0.01, 5);
  expect(metrics.algorithm.clipFraction).toBe(0);
  for (const file of readdirSync(path("run"), { recursive: true, withFileTypes: true })) {
    if (file.isFile()) expect(readFileSync(join(file.parentPath, file.name), "latin1")).not.toContain(KEY);
  }
  const greedy = { ...task, modelPath: path("run/model"), greedy: true, nSamples: 1 };
  const there = await evaluate({ ...greedy, ...REMOTE }, quiet);
  expect(there.reward).toBe((await evaluate({ ...greedy, backend: "cpu", dtype: "float32" }, quiet)).reward);
});

test.each<[Partial<TrainConfig>, RegExp]>([
  [{ loraRank: undefined }, /only LoRA. Add loraRank/],
  [{ temperature: 0.7, topP: 0.9 }, /temperature 1 .* Leave out temperature and topP/],
  [{ topK: 5 }, /Leave out topK/],
  [{ entropyCoef: 0.01 }, /no entropies. Leave out entropyCoef/],
  [{ algo: "ppo" }, /Use a method without a critic/],
  [{ quantize: "nf4" }, /cannot run quantized weights/],
  [{ plugins: { "reward-model": { ckpt: "tiny" } } }, /no value heads, which rewardCkpt needs/],
  [{ loraAlpha: 8 }, /cannot honour loraAlpha/],
  [
    { agentFn: undefined, plugins: { chat: { toolChoice: "required" } } },
    /no grammars, which toolChoice required/,
  ],
])("a run with %o is refused before the server hears of it", async (changes, message) => {
  const error = await train(remoteRun(changes).config, quiet).catch((thrown) => thrown);
  expect(error).toBeInstanceOf(InputError);
  expect(error.message).toMatch(message);
  expect(server.routes).toEqual([]);
});

test("so are serving, and an adapter that another backend saved", async () => {
  await expect(serve({ modelPath: "tiny", port: 0, ...REMOTE })).rejects.toThrow("keeps them elsewhere");
  const modelPath = scratchFolder();
  await (await tinyTrainer({ backend: "cpu", loraRank: 2 })).save(modelPath);
  await expect(tinyTrainer({ ...REMOTE, modelPath })).rejects.toThrow("cannot send weights to a server");
  expect(server.routes).toEqual([]);
});

test("an agent's grammar and a server's failure end the run, and are never scored", async () => {
  const agent = (extra: string) => `import OpenAI from "openai";
    export default async ({ messages }, { baseURL, apiKey, model }) => {
      const client = new OpenAI({ baseURL, apiKey });
      await client.chat.completions.create({ model, messages, ${extra} }).catch(() => {});
    };`;
  const run = (extra: string) =>
    train(
      remoteRun({ failedReward: 0, nSamples: 2, batchSize: 1 }, { "agent.ts": agent(extra) }).config,
      quiet,
    );
  const error = await run('response_format: { type: "json_object" }').catch((thrown) => thrown);
  expect(error).toBeInstanceOf(InputError);
  expect(error.message).toContain("has no grammars");
  server.fault = (route) => (route === "asample" ? refuse(403, "No quota") : undefined);
  await expect(run("")).rejects.toThrow("403: No quota");
});

test("an unknown family with no weights and a padded vocabulary trains on a user's loss", async () => {
  const tiny = await open("tiny");
  const texts = scratchFolder();
  await writeTokenizerFolder(texts, tiny.files);
  const modelPath = copyFolder(texts, "config.json", { model_type: "unheard_of", vocab_size: 400 });
  const registry = new Registry();
  registry.setOptions({ tinker: { models: { [modelPath]: "/models/tiny" } } });
  const trainer = await tinyTrainer({ ...REMOTE, modelPath, loraRank: 2 }, { registry });
  const batch = alternatingBatch(
    await trainer.rolloutBatch(["Hi"], { nSamples: 2, sampling: { maxNewTokens: 4 } }),
  );
  const own = ({ logprobs }: TokenBatch) => logprobs.add(3).mul(logprobs.add(3)).mean();
  const before = await trainer.train(batch, own);
  expect((await trainer.measureLoss(batch, own)).loss).toBeLessThan(before.loss);

  await expect(trainer.train(batch, ({ entropy }) => entropy.mean())).rejects.toThrow(
    "NaN for every entropy",
  );
  await expect(trainer.train(await sampledBatch(trainer), gspoLoss())).rejects.toThrow("at temperature 1");
  expect(trainer.updateCount).toBe(1);
});

test("it is never the default, even where no other backend can run", async () => {
  const registry = new Registry();
  for (const name of ["cpu", "cuda"]) {
    const status = () => ({ usable: false, priority: 0, detail: "not built" });
    Object.assign(await registry.resolve("backend", name), { status });
  }
  await expect(chooseBackend(registry)).rejects.toThrow("No backend can run here");
});

test("a profile gives the address and the key", async () => {
  const { path, task } = remoteRun();
  const profiles = { work: { backends: { tinker: { url: server.url, key: KEY } } } };
  mkdirSync(path("espalier"), { mode: 0o700 });
  const saved = JSON.stringify({ formatVersion: 1, active: "work", profiles });
  writeFileSync(path("espalier/credentials.json"), saved, { mode: 0o600 });
  const before = process.env.XDG_CONFIG_HOME;
  vi.stubEnv("XDG_CONFIG_HOME", path()).stubEnv("TINKER_API_KEY", "");
  onTestFinished(() => void vi.stubEnv("XDG_CONFIG_HOME", before).stubEnv("TINKER_API_KEY", KEY));
  const result = await evaluate({ ...task, backend: "tinker", maxContextLen: 256, nSamples: 1 }, quiet);
  expect(result).toMatchObject({ episodes: 5, failedEpisodes: 0 });
});
