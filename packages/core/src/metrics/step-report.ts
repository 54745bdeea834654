import type { TrainStats } from "../batch/stats.js";
import type { EvalMetrics } from "../evals/metrics.js";
import { groupBy } from "../group-by.js";
import type { AlgorithmMetrics, StepBatch } from "../loss/algorithm.js";
import type { Profile } from "../profile/profiler.js";
import { isCutShort, isJudged, responseTokensOf, scoresOf } from "./episode-measures.js";
import { Means, meanOrNull } from "./means.js";
import { hasNamedRole, type RoleMetrics, roleMetrics } from "./role-metrics.js";
import type { StalenessMetrics } from "./staleness.js";

/** What the loop measures itself. */
interface Measured extends StalenessMetrics, EvalMetrics {
  readonly rolloutSeconds: number;
  /** With the passes of the reference model, the teacher and the critic's updates. */
  readonly trainSeconds: number;
  /** Only in the first step: the evals before it. */
  readonly baseline?: EvalMetrics & { readonly time: string };
}

/** One line of `metrics.jsonl`. */
export interface StepMetrics extends Omit<TrainStats, "reward" | "trainSeconds">, Measured {
  readonly step: number;
  readonly epoch: number;
  /** The mean over the episodes that have a reward, or null if none has. */
  readonly reward: number | null;
  /** Each reward's mean, before weighting, over the episodes that it applied to. */
  readonly rewards: Readonly<Record<string, number>>;
  /** All of them, the failed and dropped ones too. */
  readonly episodes: number;
  readonly failedEpisodes: number;
  /** Those that ran out of context, or in which a reply hit the token limit. */
  readonly truncatedEpisodes: number;
  /** The mean of the tokens generated in an episode that did not fail, or null if there is none. */
  readonly responseTokens: number | null;
  /** If any episode called a tool through `ctx.tools`. */
  readonly toolCalls?: number;
  readonly failedToolCalls?: number;
  /** If a filter left episodes out, how many for each reason. */
  readonly dropped?: Readonly<Record<string, number>>;
  /** If any turn names a role. */
  readonly roles?: Readonly<Record<string, RoleMetrics>>;
  readonly rssBytes: number;
  /** When the step ended, in ISO 8601. */
  readonly time: string;
  /** Only with `profile`. */
  readonly profile?: Profile;
}

/** What happened in one step. */
export interface StepReport {
  readonly step: number;
  readonly batch: StepBatch;
  /** Empty if the policy had nothing to learn from. */
  readonly updates: readonly TrainStats[];
  /** What each call to the batch's `alsoTrain` returned. */
  readonly otherUpdates: readonly AlgorithmMetrics[];
  readonly measured: Measured;
}

/** A step's metrics, however many updates it took. */
export function metricsOf(report: StepReport, epoch: number): StepMetrics {
  const { step, batch, updates } = report;
  const results = batch.episodes.map(({ result }) => result);
  const unfailed = results.filter(({ failed }) => !failed);
  const rewards = new Means();
  for (const result of unfailed) rewards.addAll(scoresOf(result));
  const mean = (key: "loss" | "gradNorm" | "entropy" | "kl") =>
    meanOrNull(updates.flatMap((each) => each[key] ?? []));
  const kl = mean("kl");
  const algorithm = algorithmMetrics(report);
  const dropped = droppedCounts(batch);
  const uses = results.flatMap(({ toolUses }) => toolUses);
  // Only the first update sees the weights that sampled, and the sizes are the same in all.
  const first = updates.at(0);
  return {
    step,
    epoch,
    reward: results.some(isJudged) ? meanOrNull(results.flatMap(({ reward }) => reward ?? [])) : null,
    rewards: rewards.byName(),
    loss: mean("loss") ?? 0,
    gradNorm: mean("gradNorm") ?? 0,
    lr: first?.lr ?? 0,
    entropy: mean("entropy") ?? 0,
    ...(kl !== null && { kl }),
    ...(Object.keys(algorithm).length > 0 && { algorithm }),
    episodes: results.length,
    failedEpisodes: results.length - unfailed.length,
    truncatedEpisodes: unfailed.filter(isCutShort).length,
    responseTokens: meanOrNull(unfailed.map(responseTokensOf)),
    ...(uses.length > 0 && {
      toolCalls: uses.length,
      failedToolCalls: uses.filter(({ failed }) => failed).length,
    }),
    ...(Object.keys(dropped).length > 0 && { dropped }),
    ...(results.some(hasNamedRole) && { roles: roleMetrics(batch.episodes) }),
    lossTokens: first?.lossTokens ?? 0,
    sequenceTokens: first?.sequenceTokens ?? 0,
    computedTokens: first?.computedTokens ?? 0,
    logprobGap: first?.logprobGap ?? 0,
    ...report.measured,
    rssBytes: process.memoryUsage.rss(),
    time: new Date().toISOString(),
  };
}

/** How many episodes the filters left out, by reason. */
export function droppedCounts({ episodes }: StepBatch): Record<string, number> {
  const reasons = episodes.flatMap(({ dropped }) => dropped ?? []);
  return Object.fromEntries([...groupBy(reasons, String)].map(([reason, all]) => [reason, all.length]));
}

function algorithmMetrics({ batch, updates, otherUpdates }: StepReport): AlgorithmMetrics {
  const means = new Means();
  for (const { algorithm } of updates) means.addAll(algorithm);
  for (const metrics of otherUpdates) means.addAll(metrics);
  return { ...batch.metrics, ...means.byName() };
}
