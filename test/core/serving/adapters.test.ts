import { cpSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import OpenAI from "openai";
import { beforeAll, expect, onTestFinished, test, vi } from "vitest";
import { Health } from "../../../packages/core/src/serving/health.js";
import { type ServeConfig, serve, sftLoss, Trainer } from "../../../packages/index.js";
import { metricsOf } from "../../support/raw-http.js";
import { HELLO } from "../../support/scripted-proxy.js";
import { TEST_BACKEND } from "../../support/test-backend.js";

const COMMON = { backend: TEST_BACKEND, threads: 1, maxContextLen: 64 };
let folder: string;
const path = (name: string) => join(folder, name);

beforeAll(async () => {
  folder = mkdtempSync(join(tmpdir(), "espalier-adapters-"));
  const whole = new Trainer({ ...COMMON, modelPath: "tiny" });
  await whole.init();
  await whole.save(path("base"));
  await whole.close();
  cpSync(path("base"), path("copy"), { recursive: true });
  cpSync(path("base"), path("other"), { recursive: true });
  const weights = readFileSync(path("other/model.safetensors"));
  weights[2 * Math.floor(weights.length / 4)] ^= 1;
  writeFileSync(path("other/model.safetensors"), weights);

  const lora = new Trainer({ ...COMMON, modelPath: path("base"), loraRank: 2, learningRate: 0.01 });
  await lora.init();
  for (const name of ["a", "b"]) {
    await lora.train([{ tokens: [5, 6, 7], promptMask: [true, false, false] }], sftLoss());
    await lora.save(path(name));
  }
  await lora.close();
  return () => rmSync(folder, { recursive: true });
});

async function served(config: ServeConfig) {
  const server = await serve({ ...COMMON, port: 0, ...config });
  onTestFinished(() => server.close());
  const client = new OpenAI({ baseURL: server.baseURL, apiKey: "none", maxRetries: 0 });
  const ask = async (model: string) => {
    const reply = await client.chat.completions.create({
      ...HELLO,
      model,
      seed: 1,
      max_tokens: 3,
      logprobs: true,
    });
    return { fingerprint: reply.system_fingerprint, choices: JSON.stringify(reply.choices) };
  };
  return { server, client, ask };
}

test("each adapter answers as it does alone, and a fingerprint follows the weights, not the path", async () => {
  const adapters = [`a=${path("a")}`, `org/b=${path("b")}`];
  const { server, client, ask } = await served({
    modelPath: path("copy"),
    servedModelName: "base",
    adapters,
  });
  const names = (await client.models.list()).data.map(({ id }) => id);
  expect(names).toEqual(["base", "a", "org/b"]);
  const replies = await Promise.all(names.map(ask));
  expect(new Set(replies.flatMap(Object.values)).size).toBe(6);
  await expect(ask("c")).rejects.toMatchObject({ status: 404, param: "model", code: "model_not_found" });
  expect((await metricsOf(server.url))['espalier_cache_slots{state="held"}']).toBe(0);

  const onAdapter = await served({ modelPath: path("b"), servedModelName: "b", adapters: adapters[0] });
  expect([await onAdapter.ask("a"), await onAdapter.ask("b")]).toEqual(replies.slice(1));
  expect(await (await served({ modelPath: path("base") })).ask("any")).toEqual(replies[0]);
  const oneBitOff = await served({ modelPath: path("other"), adapters, skipBaseCheck: true });
  expect((await oneBitOff.ask("a")).fingerprint).not.toBe(replies[1].fingerprint);
});

test("an adapter of another base, a wrong folder or a name used twice is refused before loading", async () => {
  const cases: [Partial<ServeConfig>, RegExp][] = [
    [
      { modelPath: path("other"), adapters: `a=${path("a")}` },
      /was trained on .*base, not on .*skipBaseCheck/,
    ],
    [{ adapters: `a=${path("base")}` }, /has no adapter_config.json/],
    [{ adapters: path("a") }, /must be NAME=DIR/],
    [{ adapters: [`a=${path("a")}`, `a=${path("b")}`] }, /Two models are called a/],
    [{ adapters: `a=${path("a")}`, servedModelName: "a" }, /Two models are called a/],
    [{ maxBufferedBytes: 1000 }, /maxBufferedBytes .* maxBodyBytes/],
  ];
  const onProgress = () => expect.unreachable();
  for (const [config, message] of cases) {
    await expect(serve({ modelPath: path("base"), port: 0, ...config }, { onProgress })).rejects.toThrow(
      message,
    );
  }
});

test("the check behind /health passes on a real engine", async () => {
  const trainer = new Trainer({ ...COMMON, modelPath: "tiny" });
  await trainer.init();
  onTestFinished(() => trainer.close());
  const lease = { model: trainer.model, name: "m", fingerprint: "fp", weightVersion: 0, release: vi.fn() };
  const health = new Health({ names: () => ["m"], lease: () => lease }, trainer.model, expect.fail);
  health.check();
  await vi.waitUntil(() => lease.release.mock.calls.length === 1, { timeout: 20_000, interval: 5 });
  await health.close();
  expect([health.poll(), trainer.model.stats?.().sampledTokens]).toEqual([true, 1]);
});
