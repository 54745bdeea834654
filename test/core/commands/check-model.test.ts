import "espalier-rl";
import { afterEach, expect, test, vi } from "vitest";
import { checkModel } from "../../../packages/core/src/commands/check-model.js";
import { checkOptions } from "../../../packages/core/src/options/check-groups.js";
import { parseOptions } from "../../../packages/core/src/options/parse.js";
import { MockHub } from "../../support/mock-hub.js";
import {
  copyFixture,
  expectRefusal,
  fixtureFolder,
  fixturePath,
  scratchFolder,
} from "../../support/model-fixtures.js";
import { userFolder } from "../../support/user-folder.js";

afterEach(() => vi.unstubAllEnvs());

function check(modelPath: string, options: object = {}) {
  return checkModel({ ...parseOptions(checkOptions, { backend: "cpu", ...options }), modelPath });
}

async function supported(modelPath: string, options?: object) {
  const result = await check(modelPath, options);
  if (!result.supported) throw new Error(result.reason);
  return { ...result, parameters: result.parameters ?? expect.unreachable() };
}

test("a mixture of full size is counted and sized from its config alone", async () => {
  const [width, inner, layers, experts, chosen, vocabulary] = [2048, 768, 4, 128, 8, 151_936];
  const config = {
    ...{ model_type: "qwen3_moe", hidden_size: width, num_hidden_layers: layers, vocab_size: vocabulary },
    ...{ num_attention_heads: 32, num_key_value_heads: 4, head_dim: 128, intermediate_size: 6144 },
    ...{ num_experts: experts, num_experts_per_tok: chosen, moe_intermediate_size: inner },
  };
  const { parameters, modes, notes } = await supported(
    userFolder({ "config.json": JSON.stringify(config) })(),
  );

  const attention = width * 128 * (2 * 32 + 2 * 4) + 2 * 128;
  const withExperts = (count: number) =>
    2 * vocabulary * width + width + layers * (attention + (2 + experts + count * 3 * inner) * width);
  expect(parameters).toEqual({ total: withExperts(experts), active: withExperts(chosen), vision: 0 });
  const perParameter = Object.fromEntries(
    modes.map((mode) => [mode.name, mode.weightBytes / parameters.total]),
  );
  expect(perParameter).toMatchObject({
    serve: expect.closeTo(2, 1),
    "full-adam-8bit": expect.closeTo(12, 0),
    full: expect.closeTo(18, 1),
  });
  expect(perParameter["serve-nf4"]).toBeLessThan(1);
  expect(perParameter.lora).toBeGreaterThan(perParameter.serve);
  expect(perParameter.lora - perParameter.qlora).toBeCloseTo(perParameter.serve - perParameter["serve-nf4"]);
  expect(modes[0].cacheBytesPerToken).toBe(layers * 2 * 4 * 128 * 2);
  expect(notes).toEqual([expect.stringContaining("no safetensors weights")]);
});

test("only the config is downloaded from the Hub", async () => {
  for (const name of Object.keys(process.env)) {
    if (/^(HF_|HUGGINGFACE_)|_proxy$/i.test(name)) vi.stubEnv(name, undefined);
  }
  const hub = await MockHub.start(fixtureFolder("qwen2"));
  vi.stubEnv("HF_HOME", scratchFolder());
  vi.stubEnv("HF_ENDPOINT", hub.url);
  expect(await supported(hub.repository)).toMatchObject({ modelType: "qwen2", notes: [] });
  const asked = new Set(hub.requests.map(({ path }) => path.split("/").at(-1)));
  expect([...asked]).toEqual(["main", "config.json"]);
});

test.each([
  [{ model_type: "mamba" }, 'unsupported model_type "mamba"'],
  [{ hidden_act: "relu" }, 'hidden_act "relu" is not supported'],
  [{ quantization_config: { quant_method: "awq" } }, 'quant_method: "awq"'],
])("%j is a verdict, with its reason", async (changes, reason) => {
  expect(await check(copyFixture("llama", changes))).toMatchObject({
    supported: false,
    reason: expect.stringContaining(reason),
  });
});

test("a model that cannot be found or read gets no verdict", async () => {
  await expectRefusal(check(userFolder()("absent")), /does not exist/);
  await expectRefusal(check(scratchFolder()), /has no config\.json/);
  await expectRefusal(check(userFolder({ "config.json": "{" })()), /config\.json/);
  await expectRefusal(check("tiny", { backend: "openai" }), /loads no model/);
  await expectRefusal(check("tiny", { trainVision: true }), /takes only text/);
});

test("an adapter is judged by its base", async () => {
  const baseCkpt = fixtureFolder("llama");
  expect(await supported(fixturePath("adapters/llama"), { baseCkpt })).toMatchObject({
    model: baseCkpt,
    parameters: (await supported(baseCkpt)).parameters,
    notes: [expect.stringContaining("is an adapter")],
  });
});

test("a vision tower is not active, and has optimizer state only if it is trained", async () => {
  const frozen = await supported(fixtureFolder("qwen3-vl"));
  const trained = await supported(fixtureFolder("qwen3-vl"), { trainVision: true });
  const { total, active, vision } = frozen.parameters;
  expect(vision).toBeGreaterThan(0);
  expect(active).toBe(total - vision);
  const added = frozen.modes.map(({ weightBytes }, index) => trained.modes[index].weightBytes - weightBytes);
  expect(added).toEqual([0, 0, 0, 0, expect.any(Number), 16 * vision]);
});

test("a backend that has its own models takes a family that has no adapter here", async () => {
  expect(await check(copyFixture("llama", { model_type: "mamba" }), { backend: "tinker" })).toMatchObject({
    supported: true,
    parameters: null,
    modes: [],
    notes: [expect.stringContaining("has its own models")],
  });
});

test("a model is sized for a GPU on a machine that has none", async () => {
  vi.stubEnv("ESPALIER_CUDA_ADDON", userFolder()("absent.node"));
  const { modes } = await supported("tiny", { backend: "cuda" });
  expect(modes).toHaveLength(6);
  for (const { here, leastBytes } of modes) {
    expect(here).toBeUndefined();
    expect(leastBytes).toBeGreaterThan(2 * 2 ** 30);
  }
});
