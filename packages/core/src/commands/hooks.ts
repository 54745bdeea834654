import type { TransferProgress } from "../contracts/model.js";
import { emitWarning } from "../errors.js";
import type { EvalMetrics } from "../evals/metrics.js";
import type { StepMetrics } from "../metrics/step-report.js";
import type { Profile } from "../profile/profiler.js";
import type { Registry } from "../registry/index.js";

/** Something that a command has done, or is about to do. */
export type ProgressEvent =
  /** The input has passed its checks, and the model starts to load. */
  | { readonly kind: "loading"; readonly model: string }
  /** So many rows of a large file have been read and checked. */
  | { readonly kind: "rows"; readonly path: string; readonly rows: number }
  | ({ readonly kind: "transfer" } & TransferProgress)
  /** A run begins, or goes on after `step`. */
  | {
      readonly kind: "start";
      readonly runPath: string;
      readonly step: number;
      readonly totalSteps: number;
      readonly backend: string;
    }
  /** Episodes have ended: those of a training step, or of an evaluation, which has no `step`. */
  | { readonly kind: "episodes"; readonly step?: number; readonly done: number; readonly total: number }
  /** A step's episodes are scored, and the weights are about to be updated. */
  | { readonly kind: "update"; readonly step: number }
  /** A set is being evaluated after a step, or at 0 before the first. It counts episodes, or else rows. */
  | {
      readonly kind: "evaluating";
      readonly step: number;
      readonly name: string;
      readonly done: number;
      readonly total: number;
    }
  /** The evals before the first step are done. */
  | { readonly kind: "baseline"; readonly metrics: EvalMetrics }
  /** A step is whole, and in the run's logs. */
  | { readonly kind: "step"; readonly metrics: StepMetrics }
  /** A server that learns has something to tell, such as a gate's verdict. */
  | { readonly kind: "learning"; readonly text: string }
  /** A checkpoint or the final model is about to be written. */
  | { readonly kind: "saving"; readonly path: string }
  /** With `profile`, the time that writing it took. A step's own profile is in its metrics. */
  | { readonly kind: "saved"; readonly path: string; readonly profile: Profile };

/** How to watch and stop `train`, `evaluate` or `serve`. They print nothing themselves. */
export interface Hooks {
  readonly signal?: AbortSignal;
  readonly onProgress?: (event: ProgressEvent) => void;
  /** Without it, warnings go to `process.emitWarning`. */
  readonly onWarning?: (text: string) => void;
}

/** What the CLI may add: a registry in which it has loaded the plugin files, so that they run once. */
export interface HostHooks extends Hooks {
  readonly registry?: Registry;
}

/** Hooks with nothing left out. */
export function completeHooks(hooks: Hooks): Required<Hooks> {
  return {
    ...hooks,
    signal: hooks.signal ?? new AbortController().signal,
    onProgress: hooks.onProgress ?? (() => {}),
    onWarning: hooks.onWarning ?? emitWarning,
  };
}
