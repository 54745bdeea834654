import type { ModelHandle } from "espalier-rl";
import { expect, test, vi } from "vitest";
import { MemoryPool } from "../../../packages/backends/src/memory/pool.js";
import { BIG_STEP, nativeTiny, reply, request, tokensOf } from "../../support/native-model.js";

const MIB = 2 ** 20;

/** `tiny` on a device that takes turns, with a log of what it gives back. */
async function takingTurns(spareBytes: number) {
  const loaded = await nativeTiny({ takesTurns: true, spareBytes });
  const released: string[] = [];
  const release = loaded.native.release.bind(loaded.native);
  const logged: typeof release = (use) => {
    released.push(use);
    return release(use);
  };
  Object.defineProperty(loaded.native, "release", { value: logged });
  return { ...loaded, released };
}

function backwardOn(model: ModelHandle, length: number) {
  const tokens = tokensOf(length + 1);
  const gradients = { logprobs: new Float32Array(length).fill(-1) };
  return model.backward([{ tokens, promptMask: tokens.map((_, i) => i === 0) }], gradients);
}

test("the cache and a tree that do not fit together take turns, and no result changes", async () => {
  const [tight, roomy] = [await takingTurns(20 * MIB), await takingTurns(1024 * MIB)];
  const outcomes = [];
  for (const { model } of [tight, roomy]) {
    const stream = model.sample(request(tokensOf(30), { maxNewTokens: 200 }))[Symbol.asyncIterator]();
    const tokens = [...(await stream.next()).value];
    const scores = await backwardOn(model, 1000);
    for (let next = await stream.next(); !next.done; next = await stream.next()) tokens.push(...next.value);
    await model.step(BIG_STEP);
    outcomes.push({ tokens, scores, after: await reply(model, request([5])) });
  }
  expect(outcomes[0]).toEqual(outcomes[1]);
  expect(tight.released).toEqual(["sampling", "scoring"]);
  expect(roomy.released).toEqual([]);
});

test("a small tree leaves the cached prefixes alone, and a run of large ones keeps its memory", async () => {
  const { model, released, passes } = await takingTurns(20 * MIB);
  await reply(model, request(tokensOf(50)));
  await backwardOn(model, 8);
  passes.length = 0;
  await reply(model, request(tokensOf(50)));
  expect(Math.max(...passes)).toBe(1);
  await backwardOn(model, 1000);
  await backwardOn(model, 1000);
  expect(released).toEqual(["sampling"]);
});

test("a cache that was given back is not offered to another model", async () => {
  const memory = new MemoryPool(() => 24 * MIB);
  const { model } = await nativeTiny({ takesTurns: true, memory });
  await backwardOn(model, 1);
  await model.step(BIG_STEP);
  const whileHeld = memory.availableBytes();
  await model.score([{ tokens: tokensOf(1000), promptMask: tokensOf(1000).map((_, i) => i === 0) }]);
  expect(memory.availableBytes()).toBeLessThan(whileHeld - 10 * MIB);
});

test.each([
  ["sample", "Try --max-batch-tokens 512, or --dtype bfloat16"],
  ["score", "Try --max-batch-tokens 512, or --activation-checkpointing"],
  ["step", "Try --adam-8bit"],
] as const)("running out of memory in %s names flags, and leaves no trace", async (call, advice) => {
  const [failing, untouched] = [await takingTurns(64 * MIB), await takingTurns(64 * MIB)];
  const lack = Object.assign(new Error("The GPU is out of memory."), { code: "ENOMEM" });
  const original = failing.native[call];
  const replaced = vi.fn((...args: unknown[]) => Reflect.apply(original, failing.native, args));
  // A step is tried twice.
  if (call === "step") replaced.mockRejectedValueOnce(lack);
  Object.defineProperty(failing.native, call, { value: replaced.mockRejectedValueOnce(lack) });
  const cycle = async ({ model }: typeof failing) => [
    await reply(model, request([5])),
    await backwardOn(model, 20),
    await model.step(BIG_STEP),
  ];
  await expect(cycle(failing)).rejects.toThrow(`The GPU is out of memory. ${advice}`);
  expect(await cycle(failing)).toEqual(await cycle(untouched));
});

test("scoring that runs out of memory is tried again in the cache's place", async () => {
  const { model, native, released } = await takingTurns(64 * MIB);
  const batch = [{ tokens: tokensOf(20), promptMask: tokensOf(20).map((_, i) => i === 0) }];
  const expected = await model.score(batch);
  const lack = Object.assign(new Error("The GPU is out of memory."), { code: "ENOMEM" });
  Object.defineProperty(native, "score", { value: vi.fn(native.score).mockRejectedValueOnce(lack) });
  expect(await model.score(batch)).toEqual(expected);
  expect(released).toEqual(["sampling"]);
});

test("a step that runs out of memory is tried again with the same gradients", async () => {
  const [failing, untouched] = [await takingTurns(64 * MIB), await takingTurns(64 * MIB)];
  const lack = Object.assign(new Error("The GPU is out of memory."), { code: "ENOMEM" });
  const step = vi.fn(failing.native.step).mockRejectedValueOnce(lack);
  Object.defineProperty(failing.native, "step", { value: step });
  for (const { model } of [failing, untouched]) await backwardOn(model, 20);
  expect(await failing.model.step(BIG_STEP)).toEqual(await untouched.model.step(BIG_STEP));
  expect(failing.released).toEqual(["sampling"]);
});

test("a second model that is refused is told how to shrink the first", async () => {
  const memory = new MemoryPool(() => 24 * MIB);
  const second = () => nativeTiny({ takesTurns: true, memory, maxBatchTokens: 2 ** 16 });
  await expect(second()).rejects.toThrow(/fit with --max-batch-tokens \d+\.$/);
  await nativeTiny({ takesTurns: true, memory });
  await expect(second()).rejects.toThrow("load it with a low --max-cached-tokens");
});
