import { Vec } from "../loss/vec.js";
import type { LossTokens } from "./loss-tokens.js";
import type { Evaluation } from "./objective.js";

/** A loss on a batch. With several adapters, each number is the mean of theirs, weighted by loss tokens. */
export interface LossStats {
  /** With the entropy bonus and the KL penalty, if there are any. */
  loss: number;
  lossTokens: number;
  /** With a KL penalty, its estimate before the coefficient. */
  kl?: number;
  /** What the loss gave to `batch.report`. */
  algorithm?: Record<string, number>;
}

/** What one optimizer step did: the training keys of `metrics.jsonl`. */
export interface TrainStats extends LossStats {
  /** Before clipping. Several adapters are clipped each alone, and this is the norm of them all. */
  gradNorm: number;
  lr: number;
  /** The mean over the loss tokens. NaN, which JSON writes as null, if the backend gives none. */
  entropy: number;
  /** The sequences' lengths, summed. */
  sequenceTokens: number;
  /** The size of the prefix tree that ran backward, which leaves out sequences that have no gradient. */
  computedTokens: number;
  /** The largest sampled-versus-trained difference among tokens that the current weights sampled. */
  logprobGap: number;
  trainSeconds: number;
  /** The mean over the episodes, if the sequences carry one. */
  reward?: number;
}

/** One policy's share of a batch, and the objective's value on it. */
export interface Measured {
  readonly tokens: LossTokens;
  readonly evaluation: Evaluation;
}

/** The mean of a number over the shares that have it, weighted by their loss tokens. */
export function meanOver<Share extends Measured>(
  shares: readonly Share[],
  numberOf: (share: Share) => number | undefined,
): number {
  const having = shares.filter((share) => numberOf(share) !== undefined);
  const total = sumOver(having, ({ tokens }) => tokens.count);
  return sumOver(having, (share) => (numberOf(share) ?? 0) * (share.tokens.count / total));
}

/** The sum of a number over some items. */
export function sumOver<Item>(items: readonly Item[], numberOf: (item: Item) => number): number {
  return Vec.from(items.map(numberOf)).sum().item();
}

/** The loss over all shares of a batch. */
export function lossStats(shares: readonly Measured[]): LossStats {
  const names = new Set(shares.flatMap(({ evaluation }) => [...evaluation.reports.keys()]));
  const reports = [...names]
    .map((name) => [name, meanOver(shares, ({ evaluation }) => evaluation.reports.get(name))] as const)
    // JSON has no other numbers, and a mean over no tokens is no reason to stop a run.
    .filter(([, value]) => Number.isFinite(value));
  return {
    loss: meanOver(shares, ({ evaluation }) => evaluation.total.item()),
    lossTokens: sumOver(shares, ({ tokens }) => tokens.count),
    ...(shares[0].evaluation.kl !== undefined && { kl: meanOver(shares, ({ evaluation }) => evaluation.kl) }),
    ...(reports.length > 0 && { algorithm: Object.fromEntries(reports) }),
  };
}
