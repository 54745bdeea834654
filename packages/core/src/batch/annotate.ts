import type { Distribution, MaskedSequence, ModelHandle, TokenSet } from "../contracts/backend.js";
import type { Need } from "../loss/token-batch.js";
import {
  type BatchModels,
  byModel,
  copyBatch,
  type Entry,
  entriesOf,
  type PassSettings,
  scoring,
} from "./parts.js";
import { currentDrawAt, currentScores, drawAt, lossPositions, perPosition, toMasked } from "./scores.js";
import type { TrainSequence } from "./train-sequence.js";
import { checkFitsCompanion } from "./validate.js";

/** Copies of a batch's sequences, with the companions' logprobs, and anchored at the current weights. */
export async function annotate(
  models: BatchModels,
  batch: readonly TrainSequence[],
  settings: PassSettings & { readonly needs: readonly Need[]; readonly maxImportanceWeight: number },
): Promise<TrainSequence[]> {
  const copies = copyBatch(batch, models.policy());
  const entries = entriesOf(copies);
  await addCompanionLogprobs(models, entries, settings.needs, settings);
  for (const [model, share] of await byModel(entries, (role) => models.policy(role))) {
    // Where sampling and training differ, even fresh samples need it, or a loss would clip that difference.
    const isCurrent: IsCurrent = (sequence, position) =>
      models.capabilities.exactLogprobs && currentDrawAt(sequence, position, model) !== undefined;
    const stale = share
      .map(({ sequence }) => sequence)
      .filter((sequence) => needsAnchor(sequence, isCurrent));
    const { logprobs } = await currentScores(model, stale, scoring(models, settings));
    for (const [i, current] of perPosition(stale, logprobs).entries()) {
      anchor(stale[i], current, isCurrent, settings.maxImportanceWeight);
    }
  }
  return copies;
}

/** Gives the reference's and the teacher's logprobs, if they are needed, to the sequences that lack them. */
export async function addCompanionLogprobs(
  models: BatchModels,
  entries: readonly Entry[],
  needs: readonly Need[],
  settings: PassSettings,
): Promise<void> {
  for (const need of ["reference", "teacher"] as const) {
    if (!needs.includes(need)) continue;
    const field = `${need}Logprobs` as const;
    const lacking = entries.filter(({ sequence }) => !sequence[field]);
    for (const [model, share] of await byModel(lacking, (role) => models.companion(need, role))) {
      for (const { index, sequence } of share) checkFitsCompanion(sequence.tokens, index, need, model);
      const sequences = share.map(({ sequence }) => toMasked(sequence));
      const fitted =
        model.vocabSize === models.policy().vocabSize ? sequences : fitSupports(sequences, model);
      const { logprobs } = await scoring(models, settings).score(model, fitted);
      for (const [i, values] of perPosition(sequences, logprobs).entries()) share[i].sequence[field] = values;
    }
  }
}

/** Whether a token's sampled logprob is what training would now give it. */
type IsCurrent = (sequence: TrainSequence, position: number) => boolean;

function needsAnchor(sequence: TrainSequence, isCurrent: IsCurrent): boolean {
  if (!sequence.sampled) return false;
  return lossPositions(sequence).some((position) => !isCurrent(sequence, position));
}

/**
 * Decoupled PPO (Hilton et al., 2021, arXiv:2110.00641): a loss clips around the current weights, and a
 * constant weight corrects for the older ones that sampled the token.
 */
function anchor(sequence: TrainSequence, current: number[], isCurrent: IsCurrent, maxWeight: number): void {
  const { logprobs: old, weights: given } = sequence;
  sequence.logprobs = (old ?? current).slice();
  for (const position of lossPositions(sequence)) {
    if (isCurrent(sequence, position)) continue;
    sequence.logprobs[position] = current[position];
    const draw = drawAt(sequence, position);
    if (!draw) continue;
    const correction = (logprob: number) => Math.min(Math.exp(logprob - draw.logprob), maxWeight);
    // The caller's own factor stays. An earlier anchoring's correction is taken out of it.
    const own = given ? given[position] / (correction(old?.[position] ?? draw.logprob) || 1) : 1;
    sequence.weights ??= sequence.tokens.map(() => 1);
    sequence.weights[position] = own * correction(current[position]);
  }
}

/** Models of one vocabulary may pad their embeddings differently, and a bitmask is as long as its model's. */
export function supportFitter(vocabSize: number): (distribution?: Distribution) => Distribution | undefined {
  const fitted = new Map<TokenSet, TokenSet>();
  return (distribution) => {
    if (!distribution?.support) return distribution;
    const support = fitted.get(distribution.support) ?? within(distribution.support, vocabSize);
    fitted.set(distribution.support, support);
    return { ...distribution, support };
  };
}

function fitSupports(sequences: readonly MaskedSequence[], { vocabSize }: ModelHandle): MaskedSequence[] {
  const fit = supportFitter(vocabSize);
  return sequences.map((sequence) => ({ ...sequence, distributions: sequence.distributions?.map(fit) }));
}

function within(set: TokenSet, vocabSize: number): TokenSet {
  if ("ids" in set) return { ids: set.ids.filter((id) => id < vocabSize) };
  const bits = new Uint32Array(Math.ceil(vocabSize / 32));
  bits.set(set.bits.subarray(0, bits.length));
  if (vocabSize % 32 > 0) bits[bits.length - 1] &= 2 ** (vocabSize % 32) - 1;
  return { bits };
}
