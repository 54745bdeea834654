import { type Baseline, trafficBatch, trafficLoss } from "../from-traffic/index.js";
import { meanOrNull } from "../metrics/means.js";
import { droppedCounts } from "../metrics/step-report.js";
import type { TrafficEpisode } from "../traffic/index.js";
import type { Trainer } from "../training/trainer.js";
import type { LearnerMetrics } from "./journal.js";
import type { LearningPlan } from "./plan.js";
import type { Version } from "./versions/index.js";

/** What came of a batch. */
interface StepOutcome {
  readonly metrics: Omit<LearnerMetrics, "step">;
  readonly baseline: Baseline;
  /** What the first reward that failed threw. */
  readonly rewardError?: Error;
  /** Why the batch taught nothing, if the user can do something about it. */
  readonly warning?: string;
  /** True if the weights have moved too far from the live version to learn from most of its traffic. */
  readonly hasStrayed: boolean;
}

/** Takes one optimizer step on some traffic, if any of it is usable. If it throws, no weight has changed. */
export async function stepOn(
  episodes: readonly TrafficEpisode[],
  { options, workload, trafficRewards }: LearningPlan,
  from: { readonly trainer: Trainer; readonly baseline: Baseline; readonly live: Version },
  signal: AbortSignal,
): Promise<StepOutcome> {
  const { trainer, baseline, live } = from;
  const batch = await trafficBatch(episodes, {
    ...workload.episodeOptions,
    ...{ trainer, baseline, signal },
    options: { ...options, feedbackOnly: trafficRewards.length === 0 },
    rewards: trafficRewards,
    now: { time: Date.now(), weightVersion: live.weightVersion },
  });
  const { klLossCoef: klCoef, entropyCoef } = options;
  const stats =
    batch.sequences.length > 0
      ? await trainer.train(batch.sequences, trafficLoss, { klCoef, entropyCoef, signal })
      : undefined;

  const results = batch.episodes.map(({ result }) => result);
  const failed = results.filter((result) => result.failed);
  const ofLive = batch.episodes.filter((_, i) =>
    episodes[i].responses.every(({ fingerprint }) => fingerprint === live.fingerprint),
  );
  const metrics = {
    ...stats,
    ...batch.metrics,
    reward: meanOrNull(results.flatMap(({ reward }) => reward ?? [])) ?? undefined,
    episodes: episodes.length,
    failedEpisodes: failed.length,
    dropped: droppedCounts(batch),
  };
  return {
    metrics,
    baseline: batch.baseline,
    warning: warningOf(metrics.dropped, episodes.length),
    rewardError: failed.at(0)?.error,
    hasStrayed: 2 * ofLive.filter(({ dropped }) => dropped === "diverged").length > ofLive.length,
  };
}

function warningOf(dropped: Readonly<Record<string, number>>, episodes: number): string | undefined {
  const reason = Object.keys(dropped).find((each) => dropped[each] === episodes);
  // A whole batch diverges in the normal course of things, after a rollback or a rejection.
  if (reason === undefined || reason === "diverged") return undefined;
  return `A whole batch of traffic could not be learned from (${reason}). /metrics counts such episodes.`;
}
