import { existsSync } from "node:fs";
import { join } from "node:path";
import { meanOrNull } from "../metrics/means.js";
import { MODEL_FOLDER } from "./layout.js";
import { type LoggedMetrics, lastMetrics } from "./metrics-file.js";
import { findRun, type RunSummary } from "./reader.js";

/** Enough to take in a few saves and evals, and few enough to follow replies that grow longer. */
export const PACE_STEPS = 50;

/** One run in detail. */
export interface RunStatus extends RunSummary {
  /** The last line of `metrics.jsonl`. */
  readonly metrics?: LoggedMetrics;
  /** The last line that has evals or a validation loss. */
  readonly evaluated?: LoggedMetrics;
  /** The mean over the latest steps. */
  readonly secondsPerStep?: number;
  /** At that pace, if it is running. */
  readonly secondsLeft?: number;
  /** The final model, if it has finished. */
  readonly modelPath?: string;
}

/** Describes the run with this name or folder, as `espalier status <run>` does. */
export async function runStatus(nameOrPath: string): Promise<RunStatus> {
  const run = await findRun(nameOrPath);
  const { path, state, step, totalSteps } = run;
  const recent = await lastMetrics(path, PACE_STEPS);
  const secondsPerStep = paceOf(recent);
  const modelPath = join(path, MODEL_FOLDER);
  return {
    ...run,
    metrics: recent.at(-1),
    evaluated: (await lastMetrics(path, 1, isEvaluated)).at(0),
    secondsPerStep,
    secondsLeft: state === "running" && secondsPerStep ? secondsPerStep * (totalSteps - step) : undefined,
    modelPath: state === "finished" && existsSync(modelPath) ? modelPath : undefined,
  };
}

/** Whether a step measured anything on held-out rows or eval sets. */
export function isEvaluated({ evals, valLoss }: LoggedMetrics): boolean {
  return evals !== undefined || valLoss !== undefined;
}

/** From the steps' own durations, since the time between two lines may hold a stop of any length. */
export function paceOf(lines: readonly LoggedMetrics[]): number | undefined {
  const seconds = lines
    .map(({ rolloutSeconds = Number.NaN, trainSeconds = Number.NaN, evalSeconds = 0 }) => {
      return rolloutSeconds + trainSeconds + evalSeconds;
    })
    .filter(Number.isFinite);
  return meanOrNull(seconds) ?? undefined;
}
