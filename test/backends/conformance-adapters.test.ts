import {
  type AdapterSource,
  type Backend,
  type LoadOptions,
  type MaskedSequence,
  type ModelHandle,
  type ModelSource,
  newAdapter,
  openModel,
  Registry,
  randomKey,
  UnsupportedError,
  withValueHead,
} from "espalier-rl";
import { describe, expect, onTestFinished, test } from "vitest";
import { backend, can, expectAlike } from "../support/conformance.js";
import { scratchFolder } from "../support/model-fixtures.js";
import { asSequence, BIG_STEP, learnSomething, reply, request, tokensOf } from "../support/native-model.js";
import { TEST_BACKEND } from "../support/test-backend.js";

const registry = new Registry();
const tiny = await openModel("tiny", registry);
const CONTEXT = 128;

async function load(options: Partial<LoadOptions> = {}, source: ModelSource = tiny) {
  const defaults = { dtype: "float32", trainable: false, maxContextLength: CONTEXT } as const;
  const model = await backend.load(source, { ...defaults, maxCachedTokens: 2048, ...options });
  onTestFinished(() => model.close());
  return model;
}

function lora(seed: number, valueHead = false): AdapterSource {
  return newAdapter(tiny, { rank: 3 + seed, key: randomKey(seed), valueHead });
}

function adapt(base: ModelHandle, source: AdapterSource, trainable = true): Promise<ModelHandle> {
  if (!base.adapt) throw new Error("The backend declares adapters, and its model has no adapt().");
  return base.adapt({ source, trainable });
}

/** An adapter that differs from its base. */
async function trained(base: ModelHandle, seed = 0): Promise<ModelHandle> {
  const model = await adapt(base, lora(seed));
  await learnSomething(model);
  return model;
}

/** Three sequences with a prefix in common, and 16 loss tokens each. */
const FORK: MaskedSequence[] = [1, 2, 3].map((seed) => {
  const tokens = [...tokensOf(14), ...tokensOf(12, seed)];
  return { tokens, promptMask: tokens.map((_, i) => i < 10) };
});
const SLOPES = Float32Array.from({ length: 48 }, (_, i) => Math.sin(i));

function distance(a: Float32Array = Float32Array.of(Number.NaN), b: Float32Array = a.map(() => 0)): number {
  return Math.max(...a.map((value, i) => Math.abs(value - b[i])));
}

// What a backend that declares adapters, quantization or values must do. It uses only the `Backend` contract.
describe.runIf(backend.capabilities.adapters)(`adapters on ${TEST_BACKEND}`, () => {
  const forms: Partial<LoadOptions>[] = [
    { dtype: "bfloat16" },
    { dtype: "float32" },
    { dtype: "bfloat16", quantize: "nf4" },
    { dtype: "float32", quantize: "nf4" },
  ];
  const shaping = can.distributions ? { temperature: 0.7, topP: 0.9 } : {};

  describe.each(can.ownModels ? [{}] : forms)("with %o", (options) => {
    test("a token trains at the logprob it was sampled at, and the base stays as it was", async () => {
      const base = await load(options);
      const before = await reply(base, request([5, 6]));
      const model = await adapt(base, lora(0));
      expectAlike(await reply(model, request([5, 6])), before);
      for (let step = 0; step < 3; step++) {
        const prompts = [1, 9, 40].map((length) => tokensOf(length, step));
        const replies = await Promise.all(prompts.map((prompt) => reply(model, request(prompt, shaping))));
        const sequences = replies.map((tokens, i) => asSequence(prompts[i], tokens));
        const scores = await model.backward(sequences, { logprobs: SLOPES.slice(0, 24) }, { maxTokens: 37 });
        expectAlike(
          [...scores.logprobs],
          replies.flat().map(({ logprob }) => logprob),
        );
        await model.step(BIG_STEP);
      }
      const telling = can.entropy ? "entropy" : "logprob";
      expect((await reply(model, request([5, 6])))[0][telling]).not.toBe(before[0][telling]);
      expectAlike(await reply(base, request([5, 6])), before);
    });
  });

  test("two that share a base and its caches each behave as they do alone", async () => {
    const run = async (base: ModelHandle, seed: number) => {
      const model = await adapt(base, lora(seed));
      const outcome = [];
      for (let step = 0; step < 2; step++) {
        await model.backward(FORK, { logprobs: SLOPES }, { maxTokens: 20 });
        outcome.push(await model.step(BIG_STEP), await reply(model, request(tokensOf(20))));
      }
      return outcome;
    };
    const shared = await load({ dtype: "bfloat16" });
    const together = await Promise.all([0, 1].map((seed) => run(shared, seed)));
    for (const seed of [0, 1])
      expectAlike(together[seed], await run(await load({ dtype: "bfloat16" }), seed));
    expect(together[0]).not.toEqual(together[1]);
  });

  test("sampling beside a backward pass changes neither the gradient nor the reply", async () => {
    const run = async (together: boolean) => {
      const base = await load({ dtype: "bfloat16", interactive: together });
      const model = await trained(base);
      const streaming = reply(base, request([5], { maxNewTokens: 40 }));
      if (!together) await streaming;
      const scores = await model.backward(FORK, { logprobs: SLOPES }, { maxTokens: 17 });
      return [scores, await streaming, await model.step(BIG_STEP), await model.score(FORK)];
    };
    expectAlike(await run(true), await run(false));
  });

  test("a tree in pieces gives the gradient of its sequences one by one, with or without checkpointing", async () => {
    const normOf = async (activationCheckpointing: boolean, flat: boolean) => {
      const model = await trained(await load({ activationCheckpointing }));
      for (const [i, batch] of (flat ? FORK.map((sequence) => [sequence]) : [FORK]).entries()) {
        const logprobs = SLOPES.slice(16 * i, 16 * (i + batch.length));
        await model.backward(batch, { logprobs }, { maxTokens: flat ? 64 : 11 });
      }
      return (await model.step(BIG_STEP)).gradNorm;
    };
    const tree = await normOf(false, false);
    expectAlike(await normOf(true, false), tree);
    expect((await normOf(false, true)) / tree).toBeCloseTo(1, 5);
  });

  test.each(can.ownModels ? [false] : [false, true])(
    "a restored one goes on exactly as the saved (8-bit Adam: %s)",
    async (adam8bit) => {
      const base = await load({ dtype: "bfloat16", adam8bit });
      // Smaller matrices keep float32 moments.
      const wide = (seed: number) => adapt(base, newAdapter(tiny, { rank: 64, key: randomKey(seed) }));
      const [saved, restored, folder] = [await wide(0), await wide(1), scratchFolder()];
      await learnSomething(saved);
      await saved.save(folder, { optimizer: true });
      await reply(restored, request([5, 6]));
      await restored.restore(folder);
      expectAlike(await reply(restored, request([5, 6])), await reply(saved, request([5, 6])));
      expectAlike(await learnSomething(restored), await learnSomething(saved));
      expectAlike(await reply(restored, request([5, 6])), await reply(saved, request([5, 6])));
      await expect((await adapt(base, lora(0))).restore(folder)).rejects.toThrow("from another model");
    },
  );

  test.each(can.quantization ? ([undefined, "nf4"] as const) : [undefined])(
    "saved or merged, it scores the same (quantize: %s)",
    async (quantize) => {
      const model = await trained(await load({ quantize }));
      const [apart, merged] = [scratchFolder(), scratchFolder()];
      await model.save(apart);
      const merging = model.save(merged, { merged: true });
      await (can.ownModels ? expect(merging).rejects.toThrow(UnsupportedError) : merging);
      const { logprobs } = await model.score(FORK);
      const { adapter = lora(1) } = await openModel(apart, registry);
      expect(adapter.quantize).toBe(quantize);
      const frozen = await adapt(await load({ quantize }), adapter, false);
      expectAlike((await frozen.score(FORK)).logprobs, logprobs);
      await expect(learnSomething(frozen)).rejects.toThrow("not loaded for training");
      if (can.ownModels) return;
      const whole = await load({}, await openModel(merged, registry));
      expect(distance((await whole.score(FORK)).logprobs, logprobs)).toBeLessThan(1e-4);
    },
  );

  test.runIf(can.ownModels)(
    "its saved start, given the same slopes on the cpu backend, takes the same step",
    async () => {
      const [model, start, end] = [await adapt(await load(), lora(0)), scratchFolder(), scratchFolder()];
      await model.save(start);
      const cpu = (await registry.resolve("backend", "cpu")) as Backend;
      const base = await cpu.load(tiny, { dtype: "float32", trainable: false, maxContextLength: CONTEXT });
      onTestFinished(() => base.close());
      const local = async (folder: string) =>
        adapt(base, (await openModel(folder, registry)).adapter ?? lora(1));
      // Slopes of both signs, on sequences of several lengths, in two calls of several requests.
      const short = { tokens: tokensOf(5), promptMask: [true, false, true, false, true] };
      const step = async (on: ModelHandle) => {
        await on.backward(FORK, { logprobs: SLOPES }, { maxSequences: 2 });
        await on.backward([short], { logprobs: Float32Array.of(-1, 1) });
        const { gradNorm } = await on.step({ ...BIG_STEP, learningRate: 1e-3, gradClipNorm: 0 });
        return { gradNorm, logprobs: (await on.score(FORK)).logprobs };
      };
      const [theirs, ours] = [await step(model), await step(await local(start))];
      expect(theirs.gradNorm / ours.gradNorm).toBeCloseTo(1, 5);
      expect(distance(theirs.logprobs, (await base.score(FORK)).logprobs)).toBeGreaterThan(0.1);
      expectAlike(theirs.logprobs, ours.logprobs);
      await model.save(end);
      expectAlike((await (await local(end)).score(FORK)).logprobs, theirs.logprobs);
    },
  );

  test("a frozen one refuses a checkpoint, and stays as it was", async () => {
    const base = await load();
    const [model, folder] = [await trained(base), scratchFolder()];
    await model.save(folder);
    const { adapter = lora(1) } = await openModel(folder, registry);
    const frozen = await adapt(base, adapter, false);
    const before = await frozen.score(FORK);
    await learnSomething(model);
    await model.save(folder, { optimizer: true });
    await expect(frozen.restore(folder)).rejects.toThrow("not loaded for training");
    expectAlike(await frozen.score(FORK), before);
  });

  // This, and the test of updates, need a reply that is still streaming when a later one has ended.
  test.skipIf(can.remote)(
    "closing one ends its requests alone, and closing the base ends them all",
    async () => {
      const base = await load();
      const [first, second] = [await adapt(base, lora(0)), await adapt(base, lora(1))];
      const [ended, later] = [first, second].map((model) => reply(model, request([5], { maxNewTokens: 99 })));
      await reply(base, request([5], { maxNewTokens: 2 }));
      await Promise.all([expect(ended).rejects.toThrow("closed"), first.close(), first.close()]);
      await expect(first.score(FORK)).rejects.toThrow("closed");
      expect(await reply(second, request([6]))).toHaveLength(8);
      await Promise.all([expect(later).rejects.toThrow("closed"), base.close()]);
      await expect(reply(second, request([5]))).rejects.toThrow("closed");
      await second.close();
    },
  );

  test.skipIf(can.ownModels)("one that does not fit is an error, and the base goes on", async () => {
    const base = await load();
    const good = lora(0);
    const [layer] = good.layers;
    const changed = (changes: Partial<AdapterSource>) =>
      adapt(base, Object.assign(Object.create(good), changes));
    for (const [change, message] of [
      [{ weight: 999 }, "does not have"],
      [{ weight: tiny.graph.head }, "not a linear layer"],
      [{ down: -1 }, "no weight -1"],
      [{ up: layer.down }, "do not fit"],
      [{ down: 0.5 }, "integer"],
      [{ scale: Number.NaN }, "finite"],
    ] as const) {
      await expect(changed({ layers: [{ ...layer, ...change }] })).rejects.toThrow(message);
    }
    await expect(changed({ layers: [layer, layer] })).rejects.toThrow("two layers");
    await expect(changed({ valueHead: 0 })).rejects.toThrow("does not fit the hidden state");
    await expect(changed({ openWeights: () => Promise.reject(new Error("gone")) })).rejects.toThrow("gone");
    await expect(adapt(await load({ trainable: true }), good)).rejects.toThrow("needs a frozen model");
    // One that comes after the base has scored still gets room for its gradients.
    await base.score(FORK);
    expect((await learnSomething(await adapt(base, good))).gradNorm).toBeGreaterThan(0);
  });

  test.skipIf(can.remote)(
    "updates go ahead while requests run, and each token has the version that drew it",
    async () => {
      const base = await load({ dtype: "bfloat16" });
      const [model, replay] = [await adapt(base, lora(0)), await adapt(base, lora(0))];
      const asked = request([5, 6], { maxNewTokens: 30 });
      const running = Promise.all([model, base].map((on) => reply(on, asked)));
      for (let step = 0; step < 2; step++) {
        await reply(model, request([7], { maxNewTokens: 2 }));
        await learnSomething(model);
      }
      const [tokens, undisturbed] = await running;
      expect(undisturbed).toEqual(await reply(base, asked));
      for (const version of [0, 1, 2]) {
        const drawn = tokens.filter(({ weightVersion }) => weightVersion === version);
        const promptMask = [true, true, ...tokens.map((token) => !drawn.includes(token))];
        const { logprobs } = await replay.score([{ ...asSequence(asked.prompt, tokens), promptMask }]);
        expect(drawn.length).toBeGreaterThan(0);
        expect([...logprobs]).toEqual(drawn.map(({ logprob }) => logprob));
        await learnSomething(replay);
      }
    },
  );
});

describe.runIf(backend.capabilities.values)(`value heads on ${TEST_BACKEND}`, () => {
  describe.each([
    { kind: "a whole model", dtype: "float32" },
    { kind: "an adapter", dtype: "float32" },
    { kind: "an adapter", dtype: "bfloat16" },
  ] as const)("on $kind in $dtype", ({ kind, dtype }) => {
    const critic = async () =>
      kind === "an adapter"
        ? adapt(await load({ dtype }), lora(0, true))
        : load({ dtype, trainable: true }, withValueHead(tiny));

    test("it learns its targets, and its values do not depend on the batch or on saving", async () => {
      const model = await critic();
      const errors = async () => (await model.score(FORK)).values?.map((value) => value - 1);
      for (let step = 0; step < 6; step++) {
        await model.backward(
          FORK,
          { logprobs: new Float32Array(48), values: await errors() },
          { maxTokens: 20 },
        );
        await model.step({ ...BIG_STEP, learningRate: 3e-3 });
      }
      expect(distance(await errors())).toBeLessThan(0.7);
      const { values } = await model.score(FORK, { maxTokens: 7 });
      expect((await model.score([FORK[1]])).values).toEqual(values?.slice(16, 32));

      const folder = scratchFolder();
      await model.save(folder, { merged: true });
      const saved = await load({ dtype, scoresOnly: true }, await openModel(folder, registry));
      expect(distance((await saved.score(FORK)).values, values)).toBeLessThan(
        dtype === "float32" ? 1e-5 : 0.05,
      );
    });

    test("it scores a whole context, and neither samples nor takes a logprob's gradient", async () => {
      const model = await critic();
      const upTo = (length: number) => [
        { tokens: tokensOf(length + 1), promptMask: [...Array(length).fill(true), false] },
      ];
      expect((await model.score(upTo(CONTEXT))).values).toHaveLength(1);
      await expect(model.score(upTo(CONTEXT + 1))).rejects.toThrow("past the context");
      await expect(reply(model, request([5]))).rejects.toThrow("cannot sample");
      await expect(learnSomething(model)).rejects.toThrow("takes gradients for its values");
    });
  });
});

test(`a model on ${TEST_BACKEND} that was loaded only to score can still sample`, async () => {
  expectAlike(
    await reply(await load({ scoresOnly: true }), request([5])),
    await reply(await load(), request([5])),
  );
});
