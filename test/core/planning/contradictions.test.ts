import { expect, test, vi } from "vitest";
import { OptionError } from "../../../packages/core/src/host.js";
import { type TrainConfig, train } from "../../../packages/index.js";

test.each<[Partial<TrainConfig>, RegExp]>([
  [{ teacherCkpt: "tiny" }, /--teacher-ckpt would not be used: --algo gspo/],
  [{ criticCkpt: "tiny" }, /--critic-ckpt would not be used: --algo gspo/],
  [{ algo: "ppo", advEstimator: "grpo", criticCkpt: "tiny" }, /--critic-ckpt.*--adv-estimator grpo/],
  [{ refCkpt: "tiny" }, /--ref-ckpt would not be used.*--kl-loss-coef/],
  [{ algo: "distill" }, /--algo distill needs a teacher.*--teacher-ckpt/],
  [{ algo: "sft", temperature: 1, turnGamma: 0.9 }, /--algo sft .* leave out --temperature, --turn-gamma/],
  [{ algo: "dpo", maxStaleness: 2, dropTruncated: false }, /--algo dpo .* leave out --max-staleness\.$/],
  [{ algo: "sft", rewardCkpt: "tiny" }, /--algo sft .* leave out --reward-ckpt/],
  [{ algo: "sft", advEstimator: "grpo" }, /--adv-estimator .* --algo sft/],
  [{ algo: "sft", lossAverage: 64 }, /--loss-average .* --algo sft/],
  [{ advEstimator: "dpo" }, /--adv-estimator dpo .* --algo gspo/],
  [{ algo: "sft", valSplit: 0.1, valPath: "v.jsonl" }, /--val-split or --val-path, not both/],
  [{ valPathSplit: "test" }, /--val-path-split .* --val-path/],
  [{ algo: "sft", valSplit: 0.1, valSamples: 2 }, /--val-samples: --algo sft/],
  [{ algo: "sft", evals: "e.jsonl", temperature: 0.5, nSamples: 2 }, /leave out --n-samples\.$/],
  [{ bestMetric: "valLoss" }, /--best-metric .* --eval-set/],
  [{ algo: "sft", valInterval: 2 }, /--val-interval .* --val-split/],
  [{ klEstimator: "k3" }, /--kl-estimator .* --kl-loss-coef/],
  [{ maxImportanceWeight: 3 }, /--max-importance-weight .* --max-staleness/],
  [{ refillRounds: 2, nSamples: 1 }, /--refill-rounds .* --n-samples 1/],
  [{ gamma: 0.9 }, /--gamma has no effect with --algo gspo.*ppo/],
])("%o is refused by both flags, beside the missing data", async (change, message) => {
  const onProgress = vi.fn();
  const config = { modelPath: "tiny", datasetPath: "absent.jsonl", ...change };
  const error = await train(config, { onProgress }).catch((thrown) => thrown);
  const [{ option }] = error.problems;
  expect(option).toBeInstanceOf(OptionError);
  expect(option.withFlags).toMatch(message);
  expect(onProgress).not.toHaveBeenCalled();
});
