import { scalarsOf } from "../loggers/scalars.js";
import type { Algorithm } from "../loss/algorithm.js";
import type { TrainOptions } from "../options/commands.js";
import { HELD_OUT } from "../options/eval-sets.js";
import type { EvalMetrics } from "./metrics.js";
import { usualKs } from "./summary.js";

/** How good one step's weights are. */
export interface Score {
  /** The name that loggers know it by. */
  readonly metric: string;
  readonly value: number;
  readonly mode: "max" | "min";
  /** A digest of how it was measured. Only scores of one basis compare. */
  readonly basis: string;
}

/** Whether a score should take the best one's place. Of two equal ones, the earlier stays. */
export function beats(score: Score, best: Score | undefined): boolean {
  if (best === undefined || best.basis !== score.basis) return true;
  return score.mode === "max" ? score.value > best.value : score.value < best.value;
}

/** What picks the best checkpoint, and the set that it is measured on. */
export interface Criterion extends Pick<Score, "metric" | "mode"> {
  readonly set: string;
}

type LearnsFrom = Algorithm["learnsFrom"];

/** Whether a run has held-out rows. */
export function holdsOut({ valSplit, valPath }: TrainOptions): boolean {
  return valSplit !== undefined || valPath !== undefined;
}

/** The metrics that a run's evals will have. A last part of `NAME` stands for any that a plugin reports. */
export function candidateMetrics(options: TrainOptions, learnsFrom: LearnsFrom = "rewards") {
  const ofEpisodes = (set: string, ks: readonly number[]) =>
    [
      "reward",
      ...ks.map((k) => `pass@${k}`),
      "responseTokens",
      "rewards/NAME",
      "roles/NAME",
      "info/NAME",
    ].map((part) => ({ set, metric: `evals/${set}/${part}` }));
  const ofLoss = ["valLoss", "valAlgorithm/NAME"].map((metric) => ({ set: HELD_OUT, metric }));
  const heldOut = [
    ...(learnsFrom === "rewards" ? [] : ofLoss),
    ...(learnsFrom === "rows" ? [] : ofEpisodes(HELD_OUT, usualKs(options.valSamples ?? 1))),
  ];
  const ofSets = options.evals.flatMap(({ name, passAtK, nSamples }) =>
    ofEpisodes(name, passAtK.length > 0 ? passAtK : usualKs(nSamples)),
  );
  return [...(holdsOut(options) ? heldOut : []), ...ofSets];
}

/** Undefined if the run has no evals, or `bestMetric` is `none` or nothing that they measure. */
export function criterionOf(options: TrainOptions, learnsFrom: LearnsFrom): Criterion | undefined {
  const candidates = candidateMetrics(options, learnsFrom);
  const metric = options.bestMetric ?? candidates.at(0)?.metric;
  if (metric === undefined) return undefined;
  const found = candidates.find(
    (each) =>
      each.metric === metric ||
      (each.metric.endsWith("/NAME") && metric.startsWith(each.metric.slice(0, -4))),
  );
  return (
    found && { metric, set: found.set, mode: options.bestMode ?? (metric === "valLoss" ? "min" : "max") }
  );
}

/** The criterion's value in some metrics. A mean over the few episodes that did not fail is none. */
export function criterionValue(
  metrics: Partial<EvalMetrics>,
  { metric, set }: Criterion,
): number | undefined {
  const result = metrics.evals?.[set];
  if (result && result.failedEpisodes > result.episodes / 2) return undefined;
  return scalarsOf(metrics)[metric];
}
