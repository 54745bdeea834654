import {
  GraphBuilder,
  InputError,
  type LoadOptions,
  type ModelHandle,
  type ModelSource,
  newAdapter,
  openModel,
  Registry,
  randomKey,
} from "espalier-rl";
import { describe, expect, test, vi } from "vitest";
import { attentionBytesPerKey, cpuNeeds } from "../../../packages/backends/src/cpu.js";
import { loadAddon } from "../../../packages/backends/src/engine/addon.js";
import { loadRefusal, treeRefusal } from "../../../packages/backends/src/memory/advice.js";
import { MemoryBudget } from "../../../packages/backends/src/memory/budget.js";
import { cgroupHeadroom } from "../../../packages/backends/src/memory/host.js";
import { MemoryPool } from "../../../packages/backends/src/memory/pool.js";
import { BIG_STEP, nativeTiny, tokensOf } from "../../support/native-model.js";
import { userFolder } from "../../support/user-folder.js";

const GIB = 2 ** 30;
const CONFIG = {
  vocab_size: 49152,
  hidden_size: 576,
  intermediate_size: 1536,
  num_hidden_layers: 30,
  num_attention_heads: 9,
  num_key_value_heads: 3,
  max_position_embeddings: 8192,
  tie_word_embeddings: true,
};

describe("the plan for SmolLM2-135M's shape", async () => {
  const graph = (await new Registry().resolve("modelAdapter", "llama")).build(CONFIG, new GraphBuilder());
  const source = { graph, files: { name: "small" } } as ModelSource;
  const native = new (loadAddon().Model)(graph, "bfloat16", true, 1);
  const sizes = native.sizes();
  native.close();
  const plan = (gibibytes: number, options: Partial<LoadOptions> = {}, threads = 2) => {
    const device = { ...cpuNeeds(graph, threads), reservedBytes: 0 };
    return new MemoryBudget(
      { source, sizes, device, availableBytes: gibibytes * GIB },
      { dtype: "bfloat16", trainable: true, ...options },
    );
  };
  const lora = {
    trainable: false,
    adapters: [{ source: newAdapter(source, { rank: 16, key: randomKey() }), trainable: true }],
  };
  const sequenceOf = (length: number) => ({ size: length - 1, longestPath: length - 1 });

  test("keeps a quarter of the activations or less with checkpointing", () => {
    expect(4 * sizes.backwardFloatsPerNode).toBeLessThan(700_000);
    expect(sizes.checkpointedFloatsPerNode).toBeLessThan(0.27 * sizes.backwardFloatsPerNode);
  });

  test.each([1, 8, 65])("counts the padding of an adapter of rank %i", (rank) => {
    const adapter = newAdapter(source, { rank, key: randomKey() });
    const weights = [...graph.weights, ...adapter.weights];
    const both = new (loadAddon().Model)({ ...graph, weights }, "bfloat16", false, 1);
    const { computeBytes } = both.sizes();
    both.close();
    for (const dtype of ["float32", "bfloat16"] as const) {
      const frozen = { dtype, trainable: false, adapters: [{ source: adapter, trainable: false }] };
      expect(plan(8, frozen).footprint.heldBytes).toBeGreaterThanOrEqual(computeBytes[dtype]);
    }
  });

  test("takes attention's working memory from the heads, and needs less of it without training", () => {
    expect([true, false].map((trainable) => attentionBytesPerKey(graph, trainable))).toEqual([1600, 480]);
  });

  test.each([
    [2 ** 20, 2 ** 20],
    [2 ** 30, 2 ** 21],
  ])("gives a context of %i a cache of %i, however much memory there is", (contextLength, slots) => {
    const { situation, options } = plan(4096);
    const longer = { ...situation, source: { ...source, graph: { ...graph, contextLength } } };
    expect(new MemoryBudget(longer, options).samplingSlots).toBe(slots);
  });

  test("lowers the token budget only if checkpointing is not enough", () => {
    expect([8, 3, 2.65, 2.5].map((gibibytes) => plan(gibibytes).maxBatchTokens)).toEqual([
      1024, 1024, 1024, 512,
    ]);
    expect(plan(2.65, { activationCheckpointing: false }).maxBatchTokens).toBe(256);
    expect(plan(2.5, { maxBatchTokens: 1024 })).toMatchObject({ maxBatchTokens: 1024, fits: false });
  });

  test("lets neither the threads nor a cap on the context decide the token budget, or refuse a load", () => {
    for (let gibibytes = 2.3; gibibytes < 3; gibibytes += 0.01) {
      const { maxBatchTokens, fits } = plan(gibibytes, {}, 1);
      expect(plan(gibibytes, {}, 256)).toMatchObject({ maxBatchTokens, fits });
      expect(plan(gibibytes, { maxContextLength: 8192 })).toMatchObject({ maxBatchTokens, fits });
    }
  });

  test("gives out no more than there is, and always holds a short sequence", () => {
    for (const gibibytes of [2.42, 2.5, 3, 4, 64]) {
      const budget = plan(gibibytes);
      const cache = 2 * sizes.numbersPerSlot * budget.samplingSlots;
      expect(budget.footprint.heldBytes + budget.workingBytes + cache).toBeLessThan(gibibytes * GIB);
      expect(budget.samplingSlots).toBeGreaterThanOrEqual(256);
      expect(budget.holds({ size: 10_000, longestPath: 256 })).toBe(true);
    }
  });

  test.each<[number, Partial<LoadOptions>, string | RegExp]>([
    [
      2,
      {},
      /small \(135M parameters\) needs at least 2\.3\d GiB .* 2\.00 GiB .* fit with --adam-8bit\. A new run would also fit with --lora-rank 16\.$/,
    ],
    [2.5, { dtype: "float32" }, "fit with --adam-8bit, or with --dtype bfloat16."],
    [1.7, { dtype: "float32" }, "fit with --adam-8bit and --dtype bfloat16 together."],
    [3, { maxBatchTokens: 2 ** 16 }, "fit with --max-batch-tokens 2048."],
    [3, { maxBatchTokens: 2048, activationCheckpointing: false }, "fit with --activation-checkpointing, or"],
    [1, {}, /is available\. It would fit with --lora-rank 16\.$/],
    [0.45, {}, /is available\. It would fit with --lora-rank 16 --quantize nf4\.$/],
    [0.2, {}, /No flag brings that below 3\d\d\.\d MiB\. Use a smaller model/],
    [0.45, lora, /^Training .* It would fit with --quantize nf4\.$/],
    [0.2, { trainable: false }, /^Running .* It would fit with --quantize nf4\.$/],
    [0.2, { trainable: false, scoresOnly: true }, /^Running .* is available\. Use a smaller model/],
  ])("in %s GiB with %o names only what would help", (gibibytes, options, message) => {
    const budget = plan(gibibytes, options);
    expect(budget.fits).toBe(false);
    expect(loadRefusal(budget).message).toMatch(message);
  });

  test.each<[number, Partial<LoadOptions>, number, string]>([
    [
      3.3,
      { activationCheckpointing: false },
      6000,
      "fit with --activation-checkpointing, or with --max-batch-tokens",
    ],
    [
      2.65,
      {},
      6000,
      "--adam-8bit. A new run would also fit with --lora-rank 16. Otherwise, lower --max-context-len",
    ],
    [2.65, { adam8bit: true }, 60_000, "60000 tokens. Lower --max-context-len, or free some memory."],
  ])("in %s GiB with %o names what would fit %s tokens", (gibibytes, options, length, message) => {
    const budget = plan(gibibytes, options);
    expect(budget.holds(sequenceOf(length))).toBe(false);
    expect(treeRefusal(budget, sequenceOf(length)).message).toMatch(message);
  });
});

const backwardOn = (model: ModelHandle, length: number) =>
  model.backward(
    [{ tokens: tokensOf(length + 1), promptMask: tokensOf(length + 1).map((_, i) => i === 0) }],
    {
      logprobs: new Float32Array(length).fill(-1),
    },
  );

test("a token budget that memory lowered is announced once, with the flag that repeats it", async () => {
  const onWarning = vi.fn();
  await nativeTiny({ onWarning });
  await nativeTiny({ onWarning, spareBytes: 2 ** 22, maxBatchTokens: 64 });
  const { model } = await nativeTiny({ onWarning, spareBytes: 2 ** 22 });
  await backwardOn(model, 8);
  expect(model.maxBatchTokens).toBeLessThan(1024);
  expect(onWarning.mock.calls).toEqual([
    [expect.stringContaining(`Pass --max-batch-tokens ${model.maxBatchTokens} to repeat this run elsewhere`)],
  ]);
});

test("checkpointing comes on for the first tree that needs it, unless it is forbidden", async () => {
  const roomy = await nativeTiny();
  const sizes = roomy.native.sizes();
  // Room for one piece that keeps its activations, and for almost no path above it.
  const spareBytes = (1024 * 4 * sizes.backwardFloatsPerNode + 4 * 2 ** 20) * 1.25;
  const { model, native, takeGradients } = await nativeTiny({ spareBytes });
  const configure = vi.fn(native.configure.bind(native));
  Object.defineProperty(native, "configure", { value: configure });
  for (const [length, switches] of [
    [1024, 0],
    [3000, 1],
    [8, 1],
  ]) {
    await Promise.all([backwardOn(model, length), backwardOn(roomy.model, length)]);
    expect(configure).toHaveBeenCalledTimes(switches);
  }
  expect(configure).toHaveBeenCalledWith({ activationCheckpointing: true, adam8bit: false });
  expect(await takeGradients()).toEqual(await roomy.takeGradients());

  const forbidden = await nativeTiny({ spareBytes, activationCheckpointing: false });
  const refused = backwardOn(forbidden.model, 3000);
  await expect(refused).rejects.toThrow(InputError);
  await expect(refused).rejects.toThrow("It would fit with --activation-checkpointing");
});

test("turning checkpointing on gives back the memory of earlier passes", async () => {
  const { model, native } = await nativeTiny({ profile: true });
  const peakOfPass = async () => {
    await backwardOn(model, 1024);
    return Math.max(...native.takeProfile().map(({ peakBytes }) => peakBytes));
  };
  const before = await peakOfPass();
  await native.configure({ activationCheckpointing: true, adam8bit: false });
  expect(await peakOfPass()).toBeLessThan(before);
});

test("what a model has yet to take is not offered to another", async () => {
  const memory = new MemoryPool(() => GIB);
  const { model, native } = await nativeTiny({ memory });
  const { backwardFloatsPerNode, numbersPerSlot, logitsPerChunk } = native.sizes();
  const passAndHeadBytes = 4 * (1024 * (backwardFloatsPerNode + 2 * numbersPerSlot) + 2 * logitsPerChunk);
  await backwardOn(model, 1);
  await model.step(BIG_STEP);
  expect(GIB - memory.availableBytes()).toBe((passAndHeadBytes * 1023) / 1024);
  await backwardOn(model, 1024);
  expect(memory.availableBytes()).toBe(GIB);

  const untrained = await nativeTiny({ memory });
  expect(GIB - memory.availableBytes()).toBeGreaterThan(passAndHeadBytes);
  await untrained.model.close();
  await expect(nativeTiny({ memory, maxBatchTokens: 2 ** 20 })).rejects.toThrow("needs at least");
  expect(memory.availableBytes()).toBe(GIB);
});

test("an adapter takes the room that was left for it, another needs more, and closing gives it back", async () => {
  let freeBytes = GIB;
  const memory = new MemoryPool(() => freeBytes);
  const source = newAdapter(await openModel("tiny", new Registry()), { rank: 4, key: randomKey() });
  const asked = { source, trainable: true };
  const { model } = await nativeTiny({ memory, trainable: false, adapters: [asked] });
  freeBytes = 0;
  const first = await model.adapt(asked);
  await expect(model.adapt(asked)).rejects.toThrow(/no room in memory for another adapter .* --lora-rank/);
  freeBytes = GIB;
  const withOne = memory.availableBytes();
  const second = await model.adapt(asked);
  expect(memory.availableBytes()).toBeLessThan(withOne);
  await second.close();
  expect(memory.availableBytes()).toBe(withOne);
  await first.close();
  expect(memory.availableBytes()).toBeGreaterThan(withOne);
});

test("a cgroup's room is the least under any limit above the process, and file cache is free", () => {
  const modern = userFolder({
    "proc/self/cgroup": "0::/jobs/mine\n",
    "sys/fs/cgroup/jobs/memory.max": "9000\n",
    "sys/fs/cgroup/jobs/memory.current": "8000\n",
    "sys/fs/cgroup/jobs/memory.stat": "anon 7000\nfile 1000\ninactive_file 600\nactive_file 100\n",
    "sys/fs/cgroup/jobs/mine/memory.max": "5000\n",
    "sys/fs/cgroup/jobs/mine/memory.current": "100\n",
    "sys/fs/cgroup/memory.max": "max\n",
  });
  expect(cgroupHeadroom(modern())).toBe(1700);
  const container = userFolder({
    "proc/self/cgroup": "5:cpu:/other\n4:memory:/docker/unseen\n0::/\n",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": "5000\n",
    "sys/fs/cgroup/memory/memory.usage_in_bytes": "3000\n",
    "sys/fs/cgroup/memory/memory.stat": "inactive_file 1\ntotal_inactive_file 500\n",
  });
  expect(cgroupHeadroom(container())).toBe(2500);
  expect(cgroupHeadroom(userFolder()())).toBe(Number.POSITIVE_INFINITY);
});

test.each(["float32", "bfloat16"] as const)(
  "checkpointing changes no bit of a %s gradient",
  async (dtype) => {
    const sequences = [1, 2, 3].map((seed) => {
      const tokens = [...tokensOf(50), ...tokensOf(20, seed)];
      return { tokens, promptMask: tokens.map((_, i) => i < 40) };
    });
    const gradients = async (activationCheckpointing: boolean, maxBatchTokens: number) => {
      const { model, takeGradients } = await nativeTiny({ dtype, activationCheckpointing, maxBatchTokens });
      await model.backward(sequences, { logprobs: Float32Array.from({ length: 90 }, (_, i) => Math.sin(i)) });
      return (await takeGradients()).map(({ buffer }) => Buffer.from(buffer).toString("base64"));
    };
    for (const budget of [1024, 24])
      expect(await gradients(true, budget)).toEqual(await gradients(false, budget));
  },
);
