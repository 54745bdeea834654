import {
  type Dtype,
  newAdapter,
  openModel,
  Registry,
  randomKey,
  type TokenConstraint,
  UnsupportedError,
} from "espalier-rl";
import fc from "fast-check";
import { describe, expect, onTestFinished, test } from "vitest";
import { backend, can, expectAlike } from "../support/conformance.js";
import { scratchFolder } from "../support/model-fixtures.js";
import { asSequence, BIG_STEP, learnSomething, reply, request, tokensOf } from "../support/native-model.js";
import { TEST_BACKEND } from "../support/test-backend.js";

const { detail } = await backend.status();
/** A server computes in the type that it was started with. */
const DTYPES: Dtype[] = can.ownModels ? ["float32"] : ["bfloat16", "float32"];
/** An emulated GPU and a server are slow, and get the same tests with less in them. */
const SIZES =
  detail.startsWith("Emulated") || can.remote
    ? { maxContextLength: 256, batches: 8 }
    : { maxContextLength: undefined, batches: 25 };

/** Forces two tokens, lets the model pick one of three, and repeats. */
function alternating(): TokenConstraint {
  return { next: async () => ({ forced: [1, 2], allowed: { ids: Int32Array.of(10, 20, 30) } }), accept() {} };
}

// What every backend must do. It uses only the `Backend` contract, and leaves out what is declared missing.
describe.each(DTYPES)(`${TEST_BACKEND} in %s`, (dtype) => {
  async function load(trainable = true) {
    const tiny = await openModel("tiny", new Registry());
    const model = await backend.load(tiny, {
      dtype,
      trainable: trainable && can.fullTraining,
      maxContextLength: SIZES.maxContextLength,
    });
    onTestFinished(() => model.close());
    if (!trainable || can.fullTraining || !model.adapt) return model;
    return model.adapt({ source: newAdapter(tiny, { rank: 4, key: randomKey() }), trainable });
  }

  test("a token trains at the logprob and entropy it was sampled at, exactly if declared", async () => {
    const model = await load();
    const asked = fc.record({
      prompt: fc.array(fc.nat(3), { minLength: 1, maxLength: 90, size: "max" }),
      temperature: can.distributions ? fc.constantFrom(0, 0.7, 1, 1.5) : fc.constantFrom(0, 1),
      topP: can.distributions ? fc.constantFrom(1, 0.9, 0.1) : fc.constant(1),
      topK: can.distributions ? fc.constantFrom(0, 1, 5) : fc.constant(0),
      constrained: can.constraints ? fc.boolean() : fc.constant(false),
    });
    const property = fc.asyncProperty(fc.array(asked, { minLength: 1, maxLength: 12 }), async (all) => {
      const replies = await Promise.all(
        all.map(({ prompt, constrained, ...rest }, i) =>
          reply(
            model,
            request(prompt, {
              ...rest,
              key: randomKey(i),
              constraint: constrained ? alternating() : undefined,
            }),
          ),
        ),
      );
      const drawn = replies.flat().filter(({ forced }) => !forced);
      const sequences = replies.map((tokens, i) => asSequence(all[i].prompt, tokens));
      const gradients = { logprobs: new Float32Array(drawn.length).fill(-1) };
      const trained = await model.backward(sequences, gradients, { maxTokens: 37 });
      expectAlike(
        [...trained.logprobs],
        drawn.map(({ logprob }) => logprob),
      );
      expect([...trained.entropy]).toEqual(drawn.map(({ entropy }) => entropy));
      expectAlike(await model.score(sequences), trained);
      await model.step(BIG_STEP);
    });
    await fc.assert(property, { seed: 1, numRuns: SIZES.batches });
  });

  test("a reply is the same alone, among 63 others, and from the prefix cache", async () => {
    const asked = request(tokensOf(70), { temperature: 0.7, topP: 0.9 });
    const alone = await reply(await load(), asked);
    const model = await load();
    const others = Array.from({ length: 63 }, (_, i) => request([...tokensOf(i), ...tokensOf(9, i + 1)]));
    const crowd = await Promise.all([...others, asked].map((each) => reply(model, each)));
    expectAlike(crowd.at(-1), alone);
    expectAlike(await reply(model, asked), alone);
    expect(await reply(model, { ...asked, key: randomKey("other") })).not.toEqual(alone);
  });

  test.runIf(!can.topLogprobs)("tokens are drawn as often as their scores say", async () => {
    const model = await load();
    const draw = (i: number) => request([5], { maxNewTokens: 1, topK: 2, key: randomKey(i) });
    const tokens = (await Promise.all(Array.from({ length: 200 }, (_, i) => reply(model, draw(i))))).flat();
    const ids = [...new Set(tokens.map(({ id }) => id))];
    expect(ids).toHaveLength(2);
    const { logprobs } = await model.score(ids.map((id) => ({ tokens: [5, id], promptMask: [true, false] })));
    const share = tokens.filter(({ id }) => id === ids[0]).length / 200;
    expect(Math.abs(share - 1 / (1 + Math.exp(logprobs[1] - logprobs[0])))).toBeLessThan(0.1);
  });

  test.runIf(can.topLogprobs)("tokens are drawn as often as their probabilities say", async () => {
    const model = await load();
    const draw = (i: number) => request([5], { maxNewTokens: 1, topK: 4, topLogprobs: 9, key: randomKey(i) });
    const tokens = (await Promise.all(Array.from({ length: 3000 }, (_, i) => reply(model, draw(i))))).flat();
    const top = tokens[0].top ?? [];
    expect(top).toHaveLength(4);
    for (const { id, logprob } of top) {
      expect(
        Math.abs(tokens.filter((token) => token.id === id).length / 3000 - Math.exp(logprob)),
      ).toBeLessThan(0.03);
    }
  });

  test("no prefix cached under old weights is used", async () => {
    const [warm, cold] = [await load(), await load()];
    const before = await reply(warm, request(tokensOf(20)));
    await Promise.all([warm, cold].map(learnSomething));
    const after = await reply(warm, request(tokensOf(20)));
    expectAlike(after, await reply(cold, request(tokensOf(20))));
    expect(after[0].weightVersion).toBe(1);
    if (can.entropy) expect(after[0].entropy).not.toBe(before[0].entropy);
    else expect(after[0].logprob).not.toBeCloseTo(before[0].logprob, 3);
  });

  test("a reply ends at a stop token, at its limit and at the context", async () => {
    const model = await load();
    const free = await reply(model, request([5]));
    expect(free).toHaveLength(8);
    expectAlike(await reply(model, request([5], { stopTokens: [free[0].id] })), [free[0]]);
    const forced = reply(model, request([5], { constraint: alternating(), stopTokens: [1] }));
    if (can.constraints) expect(await forced).toMatchObject([{ id: 1, forced: true }]);
    else await expect(forced).rejects.toThrow(UnsupportedError);
    expect(await reply(model, request(tokensOf(model.contextLength - 2)))).toHaveLength(2);
  });

  test("a bad request fails alone", async () => {
    const model = await load();
    const allowing = (...ids: number[]) => ({
      next: () => ({ forced: [], allowed: { ids: new Int32Array(ids) } }),
      accept() {},
    });
    const outcomes = await Promise.allSettled(
      [
        request([]),
        request([model.vocabSize]),
        request([1.5]),
        request(tokensOf(model.contextLength)),
        request([1], { temperature: Number.NaN }),
        request([1], { topP: 2 }),
        request([1], { constraint: allowing() }),
        request([1], { constraint: allowing(model.vocabSize) }),
        request([1], { constraint: { next: () => Promise.reject(new Error("broken")), accept() {} } }),
        request([1]),
      ].map((each) => reply(model, each)),
    );
    expect(outcomes.map(({ status }) => status)).toEqual([...Array(9).fill("rejected"), "fulfilled"]);
  });

  test("aborting or closing ends a running reply with an error", async () => {
    const model = await load();
    const controller = new AbortController();
    const [aborted, closed] = [controller.signal, undefined].map((signal) =>
      reply(model, request([5], { maxNewTokens: 4000, signal })),
    );
    // A reply that is not streamed may be over before a later one is.
    if (!can.remote) await reply(model, request([6]));
    controller.abort(new Error("enough"));
    await expect(aborted).rejects.toThrow("enough");
    await Promise.all([expect(closed).rejects.toThrow("closed"), model.close()]);
    await expect(model.score([])).rejects.toThrow("closed");
  });

  test("a gradient that is not finite leaves the weights as they were", async () => {
    const [model, untouched] = [await load(), await load()];
    await model.backward([{ tokens: [1, 2], promptMask: [true, false] }], {
      logprobs: Float32Array.of(Number.NaN),
    });
    await expect(model.step(BIG_STEP)).rejects.toThrow("NaN");
    expectAlike(await learnSomething(model), await learnSomething(untouched));
    expectAlike(await reply(model, request([5])), await reply(untouched, request([5])));
  });

  test("a restored model goes on exactly as the one that was saved", async () => {
    const [saved, restored, folder] = [await load(), await load(), scratchFolder()];
    await learnSomething(saved);
    await saved.save(folder, { optimizer: true });
    await restored.restore(folder);
    expectAlike(await learnSomething(restored), await learnSomething(saved));
    expectAlike(await reply(restored, request([5])), await reply(saved, request([5])));
  });

  test("it counts a shared prefix once, if it declares prefix trees", async () => {
    const fork = [7, 8].map((id) => ({
      tokens: [1, 2, 3, id, 9],
      promptMask: [true, true, true, true, false],
    }));
    expect((await (await load()).score(fork)).computedTokens).toBe(can.prefixTrees ? 5 : 8);
  });

  test("a frozen model samples as a trainable one does, and refuses to train", async () => {
    const frozen = await load(false);
    expectAlike(await reply(frozen, request([5])), await reply(await load(), request([5])));
    await expect(learnSomething(frozen)).rejects.toThrow("not loaded for training");
  });
});
