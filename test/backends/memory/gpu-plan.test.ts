import { GraphBuilder, type LoadOptions, type ModelSource, Registry } from "espalier-rl";
import { expect, test } from "vitest";
import { gpuNeeds } from "../../../packages/backends/src/cuda.js";
import { loadAddon } from "../../../packages/backends/src/engine/addon.js";
import { loadRefusal } from "../../../packages/backends/src/memory/advice.js";
import { MemoryBudget } from "../../../packages/backends/src/memory/budget.js";

const GIB = 2 ** 30;
const VOCABULARY = 151_936;
/** `headRows` in native/cuda/cuda_device.cpp, for this vocabulary. */
const HEAD_ROWS = 1536;
const QWEN3 = { num_key_value_heads: 8, head_dim: 128 };

/** Plans on a card with 1 GiB in other use. The CPU's activations are a little larger than a GPU's. */
async function planner(adapter: string, shape: Record<string, number | boolean>) {
  const config = {
    vocab_size: VOCABULARY,
    max_position_embeddings: 40_960,
    tie_word_embeddings: true,
    ...shape,
  };
  const graph = (await new Registry().resolve("modelAdapter", adapter)).build(config, new GraphBuilder());
  const native = new (loadAddon().Model)(graph, "bfloat16", true, 1);
  const sizes = { ...native.sizes(), logitsPerChunk: HEAD_ROWS * VOCABULARY };
  native.close();
  const source = { graph, files: { name: adapter } } as ModelSource;
  return (gibibytes: number, options: Partial<LoadOptions> = {}) =>
    new MemoryBudget(
      { source, sizes, device: gpuNeeds(gibibytes * GIB), availableBytes: (gibibytes - 1) * GIB },
      { dtype: "bfloat16", trainable: true, ...options },
    );
}

const small = await planner("qwen3", {
  ...QWEN3,
  hidden_size: 1024,
  intermediate_size: 3072,
  num_hidden_layers: 28,
  num_attention_heads: 16,
});

test("Qwen3-8B is served on 24 GB, and trains there with LoRA, and on 12 GB with QLoRA", async () => {
  const plan = await planner("qwen3", {
    ...QWEN3,
    hidden_size: 4096,
    intermediate_size: 12_288,
    num_hidden_layers: 36,
    num_attention_heads: 32,
    tie_word_embeddings: false,
  });
  expect(plan(24, { trainable: false }).fits).toBe(true);
  expect(loadRefusal(plan(24)).message).toContain("It would fit with --lora-rank 16.");
  expect(loadRefusal(plan(12)).message).toContain("It would fit with --lora-rank 16 --quantize nf4.");
});

test("QLoRA leaves room to decode the largest linear layer", () => {
  const { footprint, situation } = small(8, { trainable: false, quantize: "nf4" });
  const besideWeights = footprint.heldBytes - footprint.weights.load - situation.device.reservedBytes;
  expect(besideWeights).toBe(2 * 3072 * 1024);
});

test("Qwen2.5-0.5B trains on 8 GB with 8-bit moments, and the refusal without them names the ways out", async () => {
  const plan = await planner("qwen2", {
    hidden_size: 896,
    intermediate_size: 4864,
    num_hidden_layers: 24,
    num_attention_heads: 14,
    num_key_value_heads: 2,
  });
  expect(plan(8, { adam8bit: true }).fits).toBe(true);
  expect(loadRefusal(plan(8)).message).toMatch(
    /of the GPU's memory, .* --adam-8bit\. .* --lora-rank 16\. Or use --backend cpu\.$/,
  );
});

test("a model that is not trained keeps its whole cache", () => {
  expect(small(40, { trainable: false }).samplingSlots).toBeGreaterThan(256 * 1100);
});

test("a model that only scores sets nothing aside for sampling", () => {
  expect(small(40, { trainable: false, scoresOnly: true }).workingBytes).toBeLessThan(5 * GIB);
});

test("a cap shrinks the cache, though not below one context, and leaves the token budget alone", () => {
  const { maxBatchTokens } = small(80);
  expect(small(80, { maxCachedTokens: 50_000 })).toMatchObject({ samplingSlots: 50_000, maxBatchTokens });
  expect(small(80, { maxCachedTokens: 1, maxContextLength: 4096 }).samplingSlots).toBe(4096);
});

test("a pass on 16 GB leaves room for long sequences", () => {
  const pathOf = (longestPath: number) => ({ size: 100_000, longestPath });
  expect(small(16, { adam8bit: true }).holds(pathOf(8192))).toBe(true);
  expect(small(16, { adam8bit: true, maxContextLength: 11_000 }).holds(pathOf(11_000))).toBe(true);
});

test("a cache that is as large as it may be leaves room only for a small tree", () => {
  const budget = small(40, { trainable: false });
  expect([GIB / 64, GIB].map((bytes) => budget.holdsBesideSampling(bytes))).toEqual([true, false]);
});
