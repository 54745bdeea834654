import {
  averageLoss,
  type EpisodeResult,
  grpoLoss,
  gspoLoss,
  type Loss,
  type SamplingParams,
  sftLoss,
  type TokenBatch,
} from "espalier-rl";
import { describe, expect, it } from "vitest";
import { Centred, contextFor, playedEpisode } from "../../support/played-episodes.js";
import { alternatingBatch, tinyTrainer } from "../../support/tiny-trainer.js";

const prompts = ["One question", "One more question, which is a good deal longer than the first"];

/** GRPO, keeping what it was shown. */
function watchedLoss(clipEps = 0.2) {
  const seen = { ratios: [0], gradient: [0] };
  const loss: Loss = (batch: TokenBatch) => {
    const value = grpoLoss({ clipEps })(batch);
    seen.ratios = batch.logprobs.sub(batch.oldLogprobs).exp().toArray();
    seen.gradient = Array.from(value.gradients([batch.logprobs])[0] ?? []);
    return value;
  };
  return { loss, seen };
}

describe.each(["bfloat16", "float32"] as const)("in %s", (dtype) => {
  it.each<SamplingParams>([
    {},
    { temperature: 0.7, topP: 0.9 },
    { topK: 5 },
    { temperature: 1.3, topK: 40, topP: 0.5 },
  ])("the logprob gap is exactly 0 at every step, sampling with %o", async (params) => {
    const trainer = await tinyTrainer({ dtype });
    // The later steps would also show a prefix cached from the old weights.
    for (let step = 0; step < 3; step++) {
      const sampling = { maxNewTokens: 12, ...params };
      const batch = alternatingBatch(await trainer.rolloutBatch(prompts, { nSamples: 4, sampling }));
      const stats = await trainer.train(batch, gspoLoss());
      expect(stats.logprobGap).toBe(0);
      expect(stats.gradNorm).toBeGreaterThan(0);
      expect(stats.computedTokens).toBeLessThan(stats.sequenceTokens / 2);
    }
  });

  it.each<SamplingParams>([{ temperature: 0.7, topP: 0.9 }, { topK: 5 }])(
    "scoring first gives a ratio of exactly 1, and the same update as not scoring, with %o",
    async (params) => {
      const [sampler, twin] = [await tinyTrainer({ dtype }), await tinyTrainer({ dtype })];
      const sampling = { maxNewTokens: 12, ...params };
      const batch = alternatingBatch(await sampler.rolloutBatch(prompts, { nSamples: 4, sampling }));
      const { loss, seen } = watchedLoss();
      const scored = await twin.train(batch, loss, { entropyCoef: 0.1 });
      expect(new Set(seen.ratios)).toEqual(new Set([1]));
      const fresh = await sampler.train(batch, loss, { entropyCoef: 0.1 });
      expect([scored.loss, scored.gradNorm]).toEqual([fresh.loss, fresh.gradNorm]);
    },
  );
});

describe("the logprob gap", () => {
  it("shows a prompt that was edited after sampling", async () => {
    const trainer = await tinyTrainer();
    const batch = alternatingBatch(await trainer.rolloutBatch(prompts, { sampling: { maxNewTokens: 4 } }));
    batch[0].tokens[0]++;
    expect((await trainer.train(batch, grpoLoss())).logprobGap).toBeGreaterThan(0);
  });
});

describe("a second update on one batch", () => {
  it("has finite ratios for tokens that have left the top-p set, and clipping that fires", async () => {
    const trainer = await tinyTrainer({ learningRate: 2e-2 });
    const sampling = { maxNewTokens: 1, topP: 0.1 };
    const [rollout] = await trainer.rolloutBatch(["hi"], { nSamples: 8, sampling });
    const batch = alternatingBatch([rollout]);
    const { loss, seen } = watchedLoss();
    await trainer.train(batch, loss);
    expect(seen.gradient).not.toContain(0);

    const [after] = await trainer.rolloutBatch(["hi"], { sampling });
    const support = after.sequences[0].toTrainSequence(0).sampled.draws.at(-1)?.distribution?.support;
    const isKept = (id: number) =>
      !support || ("ids" in support ? support.ids.includes(id) : (support.bits[id >> 5] >>> (id % 32)) & 1);
    expect(rollout.sequences.some(({ tokens }) => !isKept(tokens[0]))).toBe(true);

    const stats = await trainer.train(batch, loss);
    expect(seen.ratios.every((ratio) => Number.isFinite(ratio) && ratio > 0 && ratio !== 1)).toBe(true);
    expect(seen.gradient).toContain(0);
    expect(Number.isFinite(stats.loss + stats.gradNorm)).toBe(true);
  });
});

describe("micro-batches of unequal length", () => {
  it.each([gspoLoss(), sftLoss()])("give the loss and gradient of one batch: %o", async (loss) => {
    const whole = await tinyTrainer({ dtype: "float32" });
    const sample = (maxNewTokens: number) =>
      whole.rolloutBatch(prompts, { nSamples: 3, sampling: { maxNewTokens } });
    const batch = alternatingBatch([...(await sample(2)), ...(await sample(40))]);
    const expected = await whole.train(batch, loss);
    for (const limit of [{ miniBs: 1 }, { miniBs: 5 }, { maxBatchTokens: 32 }]) {
      const stats = await (await tinyTrainer({ dtype: "float32", ...limit })).train(batch, loss);
      expect(stats.loss).toBe(expected.loss);
      expect(stats.gradNorm / expected.gradNorm).toBeCloseTo(1, 5);
    }
  });
});

describe("episodes that failed or were dropped as truncated", () => {
  it.each(["tokens", "episodes", 4] as const)("are left out of a loss averaged over %s", async (average) => {
    const lossOf = async (...episodes: EpisodeResult[]) => {
      const { sequences } = await new Centred().collect(contextFor([episodes], { dropTruncated: true }));
      const squares: Loss = (batch) => averageLoss(batch.advantages.mul(batch.advantages), batch, average);
      const plain = sequences.map(({ sampled, ...sequence }) => sequence);
      return (await trainer.measureLoss(plain, squares)).loss;
    };
    const trainer = await tinyTrainer();
    const [low, high, long] = [1, 5, 90].map((reward) => playedEpisode({ a: reward }));
    const failed = playedEpisode({}, [{ role: "a" }]);
    // The advantages are -2 and 2, on one token each.
    expect(await lossOf(low, failed, { ...long, truncated: true }, high)).toBe(average === 4 ? 1 : 4);
  });
});

describe("a loss or a gradient that is not finite", () => {
  it.each<[string, Loss, RegExp]>([
    ["a NaN loss", ({ logprobs }) => logprobs.log().mean(), /The loss returned NaN/],
    ["an infinite loss", ({ logprobs }) => logprobs.mean().div(0), /The loss returned -Infinity/],
    [
      "the loss's gradient",
      ({ logprobs }) => logprobs.mul(1e39).sum(),
      /The loss has a gradient of Infinity/,
    ],
    ["inside the model", ({ logprobs }) => logprobs.mul(3e38).sum(), /gradient.* (NaN|Infinity)/],
  ])("is named, and leaves the weights and the next update untouched: %s", async (_, loss, message) => {
    const [trainer, twin] = [await tinyTrainer(), await tinyTrainer()];
    const batch = [{ tokens: [5, 6, 7], promptMask: [true, false, false] }];
    await expect(trainer.train(batch, loss)).rejects.toThrow(message);
    for (const each of [trainer, twin]) await each.train(batch, sftLoss());
    expect(await trainer.logprobs([[5, 6, 7]])).toEqual(await twin.logprobs([[5, 6, 7]]));
  });
});
