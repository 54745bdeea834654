import type { StepBatch } from "../loss/algorithm.js";
import type { TrainOptions } from "../options/commands.js";
import type { Trainer } from "../training/trainer.js";

/** Only in asynchronous training. */
export interface StalenessMetrics {
  /** Over the sampled loss tokens: the steps that have changed the weights since they drew the token. */
  readonly staleness?: { readonly mean: number; readonly max: number };
}

/** How old a batch's tokens are. Call it before the step's updates. */
export function stalenessOf(
  { sequences }: StepBatch,
  trainer: Trainer,
  { maxStaleness, updatesPerBatch }: TrainOptions,
): StalenessMetrics {
  if (maxStaleness === 0) return {};
  let [tokens, total, max] = [0, 0, 0];
  for (const { sampled, promptMask, role } of sequences) {
    const current = trainer.weightVersionOf(role);
    for (const [position, draw] of sampled?.draws.entries() ?? []) {
      if (!draw || promptMask[position]) continue;
      const steps = Math.ceil((current - draw.weightVersion) / updatesPerBatch);
      tokens++;
      total += steps;
      max = Math.max(max, steps);
    }
  }
  return { staleness: { mean: total / Math.max(1, tokens), max } };
}
