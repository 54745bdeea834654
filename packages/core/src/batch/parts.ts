import type { BackendCapabilities, ModelHandle, PassLimits } from "../contracts/backend.js";
import { InputError } from "../errors.js";
import type { Need } from "../loss/token-batch.js";
import type { Timer } from "../profile/timer.js";
import type { ScoreSettings } from "./scores.js";
import type { TrainSequence } from "./train-sequence.js";
import { checkBatch, type ModelLimits, PER_TOKEN_FIELDS } from "./validate.js";

/** The models that a batch may run on. */
export interface BatchModels {
  readonly capabilities: BackendCapabilities;
  /** The role's own adapter, or else the shared policy. */
  policy(role?: string): ModelHandle;
  /** Loads it if need be. A role's reference is its own starting weights. */
  companion(need: Need, role?: string): Promise<ModelHandle>;
}

/** What every pass over a batch is given. */
export interface PassSettings {
  readonly limits: PassLimits;
  readonly time: Timer;
  onWarning(message: string): void;
}

/** A sequence that has a loss token, and its index in the caller's batch. */
export interface Entry {
  readonly index: number;
  readonly sequence: TrainSequence;
}

/** Checks a batch and copies it, so that neither side's later edits reach the other. */
export function copyBatch(batch: readonly TrainSequence[], model: ModelLimits): TrainSequence[] {
  checkBatch(batch, model);
  return batch.map((sequence) => {
    const copy = { ...sequence, tokens: sequence.tokens.slice(), promptMask: sequence.promptMask.slice() };
    for (const field of PER_TOKEN_FIELDS) copy[field] &&= copy[field].slice();
    copy.images &&= copy.images.map((image) => ({ ...image }));
    return copy;
  });
}

/** The sequences that have a loss token. */
export function entriesOf(batch: readonly TrainSequence[]): Entry[] {
  return batch.flatMap((sequence, index) => (sequence.promptMask.includes(false) ? { index, sequence } : []));
}

/** The same, for a loss: it refuses a batch that has none, and warns of those that it leaves out. */
export function entriesForLoss(batch: readonly TrainSequence[], { onWarning }: PassSettings): Entry[] {
  const entries = entriesOf(batch);
  if (entries.length === 0) {
    throw new InputError("No token in the batch carries loss: every promptMask is true throughout.");
  }
  const empty = batch.length - entries.length;
  if (empty > 0) {
    const first = batch.findIndex((sequence) => !sequence.promptMask.includes(false));
    onWarning(
      `Left out ${empty} of ${batch.length} sequences that have no loss token; the first is batch[${first}].`,
    );
  }
  return entries;
}

/** Each model's share of a batch, in the order in which they first appear. */
export async function byModel(
  entries: readonly Entry[],
  modelOf: (role?: string) => ModelHandle | Promise<ModelHandle>,
): Promise<Map<ModelHandle, Entry[]>> {
  const shares = new Map<ModelHandle, Entry[]>();
  for (const entry of entries) {
    const model = await modelOf(entry.sequence.role);
    const share = shares.get(model) ?? [];
    share.push(entry);
    shares.set(model, share);
  }
  return shares;
}

/** Scoring within these limits, timed as a forward pass. */
export function scoring(models: BatchModels, { limits, time }: PassSettings): ScoreSettings {
  return {
    exactLogprobs: models.capabilities.exactLogprobs,
    score: (model, sequences) => time("forward", () => model.score(sequences, limits)),
  };
}
