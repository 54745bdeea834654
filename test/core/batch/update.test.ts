import {
  grpoLoss,
  gspoLoss,
  type Loss,
  type MaskedSequence,
  type ModelHandle,
  ppoLoss,
  sftLoss,
  type TokenBatch,
  type TokenGradients,
  type TrainSequence,
  Vec,
} from "espalier-rl";
import { describe, expect, it, vi } from "vitest";
import type { BatchModels } from "../../../packages/core/src/batch/parts.js";
import { chainToSequence } from "../../../packages/core/src/batch/turn-sequences.js";
import { type UpdateSettings, update } from "../../../packages/core/src/batch/update.js";
import { untimed } from "../../../packages/core/src/profile/timer.js";

const CAPABLE = { constraints: true, entropy: true, exactLogprobs: true };

/** A model that gives every token a logprob of -2 and an entropy of 3, and notes what it is asked. */
function setUp({ capabilities = CAPABLE, ...overrides }: Partial<UpdateSettings & BatchModels> = {}) {
  const calls: string[] = [];
  const sent = { sequences: [] as readonly MaskedSequence[], logprobs: [0], entropy: [0] };
  const scores = (sequences: readonly MaskedSequence[]) => {
    const count = sequences.flatMap((sequence) => sequence.promptMask).filter((masked) => !masked).length;
    const filled = (value: number) => new Float32Array(count).fill(value);
    return { logprobs: filled(-2), entropy: filled(3), computedTokens: 5 };
  };
  const model: Partial<ModelHandle> = {
    id: "model",
    weightVersion: 1,
    vocabSize: 10,
    contextLength: 8,
    async score(sequences) {
      calls.push("score");
      return scores(sequences);
    },
    async backward(sequences, { logprobs, entropy }: TokenGradients) {
      calls.push("backward");
      Object.assign(sent, { sequences, logprobs: [...logprobs], entropy: [...(entropy ?? [])] });
      return scores(sequences);
    },
    async step() {
      calls.push("step");
      return { gradNorm: 7 };
    },
  };
  const settings: UpdateSettings = {
    optimizer: () => ({ learningRate: 0.1, beta1: 0, beta2: 0, epsilon: 1, weightDecay: 0, gradClipNorm: 0 }),
    time: untimed,
    limits: {},
    entropyCoef: 0,
    onWarning: () => {},
    ...overrides,
  };
  const handle = model as ModelHandle;
  const models = { capabilities, policy: () => handle, companion: async () => handle };
  const train = (batch: unknown, loss: Loss) => update(models, batch as TrainSequence[], loss, settings);
  return { calls, sent, train };
}

function sample(ids: number[], { advantage = 1, logprob = -2, weightVersion = 1, modelId = "model" } = {}) {
  const distribution = { temperature: 0.7, support: { ids: Int32Array.from(ids) } };
  const tokens = ids.map((id) => ({ id, forced: false, logprob, entropy: 3, weightVersion, distribution }));
  return chainToSequence([{ modelId, promptTokens: [1], tokens, advantage }]);
}

const plain = { tokens: [1, 2, 3], promptMask: [true, false, false] };

describe("an update", () => {
  const linear = Object.assign(
    ({ logprobs, report }: TokenBatch) => {
      report("logprob", logprobs);
      report("undefined", Number.NaN);
      return logprobs.mean().neg();
    },
    { linear: true },
  );

  it("reports a linear loss's real numbers, not those of its placeholders", async () => {
    const { calls, train } = setUp();
    expect((await train([plain], linear)).algorithm).toEqual({ logprob: -2 });
    expect(calls).toEqual(["backward", "step"]);
  });

  it("scores first for a linear loss that has a KL penalty", async () => {
    const { calls, sent, train } = setUp({ klCoef: 1, klEstimator: "k2" });
    const stats = await train([{ ...plain, referenceLogprobs: [0, -5, -5] }], linear);
    expect(calls).toEqual(["score", "backward", "step"]);
    expect(stats).toMatchObject({ kl: 4.5, loss: 6.5 });
    expect(sent.logprobs).toEqual([1, 1]);
  });

  it("has a ratio of 1 for a loss token of a sample that was never drawn", async () => {
    const reply = sample([2]);
    const sampled = { ...reply.sampled, draws: [] };
    const stats = await setUp().train([{ ...reply, logprobs: [0, 0], sampled }], grpoLoss());
    expect(stats.loss).toBe(-1);
  });

  it.each<[Partial<Record<keyof TrainSequence, unknown>>, string]>([
    [{ weights: [0, 1, -1] }, "batch[0].weights[2] must be 0 or more"],
    [{ referenceLogprobs: [0, 1] }, "batch[0].referenceLogprobs has 2 entries"],
    [{ teacherLogprobs: [0, Number.NaN, 0] }, "batch[0].teacherLogprobs[1] must be a finite number"],
    [{ role: 1 }, "batch[0].role must be text"],
  ])("refuses the field %o", async (fields, message) => {
    await expect(setUp().train([{ ...plain, ...fields }], sftLoss())).rejects.toThrow(message);
  });

  it("says to declare a model whose logprobs a loss reads", async () => {
    const loss: Loss = ({ logprobs, teacherLogprobs }) => logprobs.sub(teacherLogprobs).mean();
    await expect(setUp().train([plain], loss)).rejects.toThrow(`Add "teacher" to the loss's needs`);
  });

  it("does not score fresh samples, calls the loss once, and reports the training metrics", async () => {
    const { calls, train } = setUp();
    const loss = vi.fn(gspoLoss());
    const stats = await train([{ ...sample([2, 3]), reward: 4 }, sample([4], { advantage: 3 })], loss);
    expect(calls).toEqual(["backward", "step"]);
    expect(loss).toHaveBeenCalledOnce();
    expect(stats).toEqual({
      loss: -2,
      gradNorm: 7,
      lr: 0.1,
      entropy: 3,
      lossTokens: 3,
      sequenceTokens: 5,
      computedTokens: 5,
      logprobGap: 0,
      trainSeconds: expect.any(Number),
      reward: 4,
      algorithm: { clipFraction: 0 },
    });
  });

  it.each<[string, TrainSequence]>([
    ["older weights", sample([2], { weightVersion: 0 })],
    ["another model", sample([2], { modelId: "other" })],
    ["an edited prompt", { ...sample([2]), tokens: [5, 2] }],
    ["a hand-made sequence", { ...plain, logprobs: [0, -1, -1], advantages: [0, 1, 1] }],
  ])("scores first when one sequence comes from %s", async (_, sequence) => {
    const { calls, train } = setUp();
    await train([sample([3]), sequence], grpoLoss());
    expect(calls).toEqual(["score", "backward", "step"]);
  });

  it("scores fresh samples on a backend whose logprobs are not exact", async () => {
    const { calls, train } = setUp({
      capabilities: { constraints: true, entropy: true, exactLogprobs: false },
    });
    await train([sample([3])], grpoLoss());
    expect(calls).toEqual(["score", "backward", "step"]);
  });

  it("does not score for a linear loss, and still reports its value", async () => {
    const { calls, sent, train } = setUp({ entropyCoef: 0.5 });
    expect((await train([plain], sftLoss())).loss).toBe(2 - 0.5 * 3);
    expect(calls).toEqual(["backward", "step"]);
    expect(sent).toMatchObject({ logprobs: [-0.5, -0.5], entropy: [-0.25, -0.25] });
  });

  it("measures the gap against what backward returned, on the current weights' tokens only", async () => {
    const { train } = setUp();
    expect((await train([sample([2], { logprob: -2.25 })], grpoLoss())).logprobGap).toBe(0.25);
    const stale = sample([3], { logprob: -9, weightVersion: 0 });
    expect((await train([sample([2], { logprob: -2.5 }), stale], grpoLoss())).logprobGap).toBe(0.5);
  });

  it("takes edited logprobs as the old ones, not as the current ones", async () => {
    const stats = await setUp().train([{ ...sample([2]), logprobs: [0, -2.125] }], ppoLoss());
    expect(stats.loss).toBeCloseTo(-Math.exp(0.125), 12);
  });

  it("has a ratio of 1 for a sequence with no logprobs", async () => {
    const { sent, train } = setUp();
    expect((await train([{ ...plain, advantages: [0, 1, 3] }], ppoLoss())).loss).toBe(-2);
    expect(sent.logprobs).toEqual([-0.5, -1.5]);
  });

  it("sends each token's own distribution, but not for a token that was replaced", async () => {
    const { sent, train } = setUp();
    const sequence = sample([2, 3], { weightVersion: 0 });
    sequence.tokens[2] = 7;
    await train([sequence], grpoLoss());
    expect(sent.sequences[0].distributions?.map((d) => d?.temperature)).toEqual([undefined, 0.7, undefined]);
  });

  it("treats sequences with one episodeId as one episode, wherever they lie", async () => {
    const { sent, train } = setUp();
    const part = (ids: number[], logprob: number) => ({
      ...sample(ids, { logprob, weightVersion: 0 }),
      episodeId: "split",
    });
    // Each part alone would be clipped, and together their log-ratios cancel.
    const stats = await train([part([2], -5), sample([4]), part([5, 6, 7], -1)], gspoLoss());
    expect(stats.loss).toBe(-1);
    expect(sent.logprobs).toEqual([-0.125, -0.5, -0.125, -0.125, -0.125]);
  });

  it("reports a sequence with no loss token, and leaves it out of the denominator", async () => {
    const onWarning = vi.fn();
    const empty = { tokens: [1, 2], promptMask: [true, true] };
    const { train } = setUp({ onWarning });
    expect((await train([sample([2]), empty], grpoLoss())).loss).toBe(-1);
    expect(onWarning).toHaveBeenCalledWith(expect.stringMatching(/1 of 2 .* batch\[1\]/));
    await expect(train([empty], sftLoss())).rejects.toThrow(/No token in the batch carries loss/);
  });
});

describe("an update that is refused never reaches the weights", () => {
  async function expectRefusal(batch: unknown, loss: Loss, message: RegExp) {
    const { calls, train } = setUp();
    await expect(train(batch, loss)).rejects.toThrow(message);
    expect(calls.filter((call) => call !== "score")).toEqual([]);
  }

  it.each<[unknown, RegExp]>([
    [[plain], /batch\[1\] is an array.*flat/],
    [null, /batch\[1\] must be an object/],
    [{ ...plain, tokens: [1, 2, 10] }, /batch\[1\]\.tokens\[2\] is 10.* 0 to 9/],
    [{ ...plain, tokens: [1, 2.5, 3] }, /tokens\[1\] is 2\.5/],
    [{ ...plain, tokens: new Array(9).fill(1) }, /9 tokens, past the context of 8/],
    [{ tokens: [1, 2] }, /promptMask must be an array/],
    [{ ...plain, promptMask: [true, false] }, /promptMask has 2 entries, but there are 3 tokens/],
    [{ ...plain, promptMask: [1, 0, 0] }, /promptMask\[0\] must be true or false/],
    [{ ...plain, promptMask: [false, false, false] }, /promptMask\[0\] must be true:/],
    [{ ...plain, logprobs: [-1, -1] }, /logprobs has 2 entries/],
    [{ ...plain, logprobs: [0, -Infinity, 0] }, /logprobs\[1\] must be a finite number, not -Infinity/],
    [{ ...plain, advantages: [0, 1, Number.NaN] }, /batch\[1\]\.advantages\[2\] .* NaN/],
    [{ ...plain, reward: Infinity }, /batch\[1\]\.reward .* Infinity/],
    [plain, /reads advantages, but batch\[1\] has none/],
    [JSON.parse(JSON.stringify(sample([2]))), /does not survive JSON/],
  ])("a bad sequence: %#", (sequence, message) =>
    expectRefusal([sample([2]), sequence], grpoLoss(), message),
  );

  it("an empty batch", () => expectRefusal([], grpoLoss(), /empty/));

  const losses: Record<string, Loss> = {
    notANumber: ({ logprobs }) => logprobs.log().mean(),
    steep: ({ logprobs }) => logprobs.add(102).exp().mean(),
    unreduced: ({ logprobs }) => logprobs,
    constant: () => Vec.from([1]),
    uncalled: sftLoss as unknown as Loss,
  };

  it.each([
    ["notANumber", /The loss notANumber returned NaN\. The weights are unchanged/],
    ["steep", /The loss steep has a gradient of Infinity at batch\[0\]\.tokens\[1\]/],
    ["unreduced", /must return a scalar Vec.* 2 entries/],
    ["constant", /has no gradient/],
    ["uncalled", /The loss sftLoss returned a function. Call it/],
    ["missing", /train needs a loss/],
  ])("a bad loss: %s", (name, message) => expectRefusal([sample([2, 3])], losses[name], message));

  it("a loss that was not called", () => expectRefusal([plain], gspoLoss as never, /gspoLoss\(\)/));

  it("an aborted call", async () => {
    const { calls, train } = setUp({ limits: { signal: AbortSignal.abort(new Error("stopped")) } });
    await expect(train([sample([2])], grpoLoss())).rejects.toThrow("stopped");
    expect(calls).toEqual([]);
  });

  it("an entropy bonus on a backend with no entropy", async () => {
    const capabilities = { constraints: true, entropy: false, exactLogprobs: true };
    const { calls, train } = setUp({ capabilities, entropyCoef: 0.1 });
    await expect(train([sample([2])], grpoLoss())).rejects.toThrow(/cannot train on entropy/);
    expect(calls).toEqual([]);
  });
});
