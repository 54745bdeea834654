import { type LoadOptions, newAdapter, randomKey } from "espalier-rl";
import { describe, expect, onTestFinished, test } from "vitest";
import { cpuNeeds } from "../../../packages/backends/src/cpu.js";
import { loadAddon } from "../../../packages/backends/src/engine/addon.js";
import { EngineModel } from "../../../packages/backends/src/engine/engine-model.js";
import { onOneDevice } from "../../../packages/backends/src/engine/placed-model.js";
import { estimateMemory } from "../../../packages/backends/src/memory/estimate.js";
import { MemoryPool } from "../../../packages/backends/src/memory/pool.js";
import { open } from "../../support/model-fixtures.js";
import { asSequence, reply, request, tokensOf } from "../../support/native-model.js";

const CONTEXT = 400;
const source = await open("tiny");
const adapters = [{ source: newAdapter(source, { rank: 4, key: randomKey() }), trainable: true }];
const MODES: Record<string, Partial<LoadOptions>> = {
  sampling: {},
  QLoRA: { adapters, quantize: "nf4" },
  "full training": { trainable: true },
};

describe.each([false, true])("on a device where takesTurns is %s", (takesTurns) => {
  const needs = { ...cpuNeeds(source.graph, 1), takesTurns, preferredBatchTokens: 128 };

  function setUp(mode: Partial<LoadOptions>) {
    const options: LoadOptions = { dtype: "float32", trainable: false, maxContextLength: CONTEXT, ...mode };
    const estimate = (bytes?: number) => estimateMemory(source, options, loadAddon(), () => needs, bytes);
    const load = async (bytes: number) => {
      const model = await EngineModel.load(source, options, {
        ...needs,
        memory: new MemoryPool(() => bytes),
        createModel: () =>
          onOneDevice(
            new (loadAddon().Model)(source.graph, options.dtype, options.trainable, 1),
            source.graph.weights,
          ),
      });
      onTestFinished(() => model.close());
      return model;
    };
    return { estimate, load };
  }

  test.each(Object.entries(MODES))("%s loads in the least bytes, and not in one fewer", async (_, mode) => {
    const { estimate, load } = setUp(mode);
    const { leastBytes } = estimate();
    await expect(load(leastBytes - 1)).rejects.toThrow(/needs at least/);
    await load(leastBytes);
    expect(estimate(leastBytes - 1).here?.longestSequence).toBe(0);
    expect(estimate(leastBytes).here?.longestSequence).toBeGreaterThanOrEqual(256);
  });

  test("a long sequence is sampled and trained on in the bytes given for it", async () => {
    const { estimate, load } = setUp({ trainable: true, maxBatchTokens: 128 });
    const { tokens, bytes } = estimate().sequence;
    expect(tokens).toBe(CONTEXT);
    expect(estimate(bytes).here?.longestSequence).toBe(CONTEXT);
    expect(estimate(bytes - 1).here?.longestSequence).toBeLessThan(CONTEXT);

    const model = await load(bytes);
    const prompt = tokensOf(CONTEXT - 1);
    const sequence = asSequence(prompt, await reply(model, request(prompt)));
    await model.backward([sequence], { logprobs: Float32Array.of(1) });
    expect(sequence.tokens).toHaveLength(CONTEXT);
  });
});

test("a graph that the engine refuses is bad input", () => {
  const broken = { ...source, graph: { ...source.graph, head: source.graph.weights.length } };
  const options = { dtype: "float32", trainable: false } as const;
  expect(() => estimateMemory(broken, options, loadAddon(), () => cpuNeeds(source.graph, 1))).toThrow(
    expect.objectContaining({ name: "InputError", message: expect.stringContaining("cannot run tiny") }),
  );
});
