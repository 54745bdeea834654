import type { EpisodeResult } from "../episodes/index.js";
import { usageOf } from "../proxy/record.js";
import { sum } from "./means.js";

/** The tokens that the model generated in an episode, leaving out the frozen turns. */
export function responseTokensOf({ turns }: EpisodeResult): number {
  const own = turns.filter(({ frozen, records }) => !frozen && records.length > 0);
  return sum(own.map(({ records }) => usageOf(records).completion_tokens ?? 0));
}

/** Whether an episode ran out of context, or one of its replies out of tokens. */
export function isCutShort({ truncated, hitTokenLimit }: EpisodeResult): boolean {
  return truncated || hitTokenLimit;
}

/** What each reward returned. A score per role is under `name.role`. */
export function scoresOf({ rewards }: Pick<EpisodeResult, "rewards">): Record<string, number | null> {
  const scores = Object.entries(rewards).flatMap(([name, score]): [string, number | null][] =>
    score === null || typeof score === "number"
      ? [[name, score]]
      : Object.entries(score).map(([role, value]) => [`${name}.${role}`, value]),
  );
  return Object.fromEntries(scores);
}

/** In a run that needs no reward and has none, an episode's total of 0 is only a stand-in. */
export function isJudged({ rewards, turns, error, failed }: EpisodeResult): boolean {
  const hasFailedReward = error !== undefined && !failed;
  return (
    hasFailedReward || Object.keys(rewards).length > 0 || turns.some(({ reward }) => reward !== undefined)
  );
}

/** Whether a reward reaches the threshold. Weights such as 0.7, 0.2 and 0.1 add up to a hair less than 1. */
export function isPass(reward: number, threshold: number): boolean {
  return reward >= threshold - 1e-12 * Math.abs(threshold);
}
