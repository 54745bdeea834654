import type { AlgorithmMetrics } from "../loss/algorithm.js";
import type { EvalResult } from "./summary.js";

/** What a run measured of one step's weights. */
export interface EvalMetrics {
  /** By the name of the set. The held-out rows are `validation`. */
  readonly evals?: Readonly<Record<string, EvalResult>>;
  /** The algorithm's loss on the held-out rows, if it needs no reward. */
  readonly valLoss?: number;
  /** What the loss reported there. */
  readonly valAlgorithm?: AlgorithmMetrics;
  /** By the name of the set, why an eval that was due has no result. */
  readonly evalErrors?: Readonly<Record<string, string>>;
  /** The sets that a stop cut off. Resuming evaluates them and writes the step's line again. */
  readonly pendingEvals?: readonly string[];
  readonly evalSeconds: number;
}
