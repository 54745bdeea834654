import { type ModelHandle, newAdapter, randomKey } from "espalier-rl";
import { expect, test } from "vitest";
import { MemoryPool } from "../../../packages/backends/src/memory/pool.js";
import { learnSomething, nativeTiny, reply, request, tokensOf } from "../../support/native-model.js";

function backwardOn(model: ModelHandle, length: number) {
  const tokens = tokensOf(length + 1);
  const gradients = { logprobs: new Float32Array(length).fill(-1) };
  return model.backward([{ tokens, promptMask: tokens.map((_, i) => i === 0) }], gradients);
}

test("a stream has eight passes before each short pass of a tree, and all once the tree is done", async () => {
  const { model, passes } = await nativeTiny({ interactive: true });
  await Promise.all([reply(model, request([5], { maxNewTokens: 30 })), backwardOn(model, 200)]);
  const eight = Array(8).fill(1);
  expect(passes).toEqual([...eight, 100, ...eight, 100, ...eight, 100, ...Array(6).fill(1)]);
});

test("a tree that needs the sampling cache's memory runs without a break", async () => {
  const options = { takesTurns: true, spareBytes: 20 * 2 ** 20, maxBatchTokens: 512 };
  const { model, passes } = await nativeTiny({ interactive: true, ...options });
  await Promise.all([reply(model, request([5], { maxNewTokens: 3 })), backwardOn(model, 1000)]);
  expect(passes).toEqual([500, 500, 500, 1, 1, 1]);
});

test("sampling that runs out of memory in the middle of a tree leaves the tree its own", async () => {
  const { model, native, takeGradients } = await nativeTiny({ interactive: true, maxBatchTokens: 8 });
  const expected = await backwardOn(model, 20);
  const [gradient] = await takeGradients();
  const lack = Object.assign(new Error("The GPU is out of memory."), { code: "ENOMEM" });
  const { sample } = native;
  let calls = 0;
  const failing: typeof sample = (...args) => (++calls > 24 ? Promise.reject(lack) : sample(...args));
  Object.defineProperty(native, "sample", { value: failing });
  const failure = expect(reply(model, request([5], { maxNewTokens: 99 }))).rejects.toThrow("out of memory");
  expect(await backwardOn(model, 20)).toEqual(expected);
  expect((await takeGradients())[0]).toEqual(gradient);
  await failure;
});

test("closing ends a tree that has given way", async () => {
  const { model, passes } = await nativeTiny({ interactive: true, maxBatchTokens: 8 });
  const ended = Promise.allSettled([
    reply(model, request([5], { maxNewTokens: 999 })),
    backwardOn(model, 99),
  ]);
  while (passes.length < 12) await new Promise(setImmediate);
  await model.close();
  expect(await ended).toMatchObject(Array(2).fill({ reason: { message: "The model is closed." } }));
});

test("adapters that come and go leave no slot and no claim on memory behind", async () => {
  const memory = new MemoryPool(() => 2 ** 28);
  const { model, source } = await nativeTiny({ interactive: true, trainable: false, memory });
  await reply(model, request([5]));
  const cycle = async () => {
    const adapter = await model.adapt({
      source: newAdapter(source, { rank: 2, key: randomKey(0) }),
      trainable: true,
    });
    await learnSomething(adapter);
    await reply(adapter, request(tokensOf(9), { maxNewTokens: 2 }));
    await adapter.close();
    const { heldSlots, cachedSlots } = model.stats();
    return { heldSlots, cachedSlots, bytes: memory.availableBytes() };
  };
  const first = await cycle();
  expect(first).toMatchObject({ heldSlots: 0, cachedSlots: 8 });
  for (let i = 0; i < 3; i++) expect(await cycle()).toEqual(first);
});
