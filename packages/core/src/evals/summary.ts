import { DEFAULT_ROLE, type EpisodeResult } from "../episodes/index.js";
import { isCutShort, isPass, responseTokensOf, scoresOf } from "../metrics/episode-measures.js";
import { Means } from "../metrics/means.js";
import { type Interval, TaskMean } from "./interval.js";

/** What `evaluate` found. Failed episodes count in `episodes` and `failedEpisodes`, and nowhere else. */
export interface EvalResult {
  readonly episodes: number;
  readonly failedEpisodes: number;
  /** Those that ran out of context, or in which a reply hit the token limit. */
  readonly truncatedEpisodes: number;
  /** The mean of the tokens generated in an episode. */
  readonly responseTokens: number;
  /** The mean total reward. */
  readonly reward: number;
  /** A 95% interval for that mean over tasks like these, or null if there was only one task. */
  readonly interval: Interval | null;
  /** Each reward's mean, before weighting, over the episodes that it applied to. */
  readonly rewards: Readonly<Record<string, number>>;
  /** Each role's mean total, if any turn names a role. */
  readonly roles?: Readonly<Record<string, number>>;
  /** The mean of each number and boolean in `episode.info`, over the episodes that have it. */
  readonly info: Readonly<Record<string, number>>;
  /** By k, the chance that at least one of k episodes of a task passes. */
  readonly passAtK: Readonly<Record<string, number>>;
  /** By k, a 95% interval for that chance, if at least two tasks have k episodes. */
  readonly passAtKIntervals: Readonly<Record<string, Interval>>;
  /** With `saveEpisodes`, the file that holds them. */
  readonly episodesPath?: string;
  /** With `saveSft`, the rows written and the tasks that they came from. With no rows there is no file. */
  readonly sft?: { readonly path: string; readonly rows: number; readonly tasks: number };
}

/** Sums up an evaluation one task at a time, in memory that does not grow with the tasks. */
export class EvalSummary {
  private episodes = 0;
  private failedEpisodes = 0;
  private truncatedEpisodes = 0;
  private responseTokens = 0;
  private readonly reward = new TaskMean();
  /** How many tasks had each number of scored episodes and of passes. */
  private readonly tallies = new Map<string, { tries: number; passes: number; tasks: number }>();
  private readonly rewards = new Means();
  private readonly roles = new Means();
  private readonly info = new Means();

  /** An episode passes if its reward is at least `passThreshold`. With no `ks`, the samples decide them. */
  constructor(
    private readonly passThreshold: number,
    private readonly ks: readonly number[] = [],
  ) {}

  /** Adds one task's episodes. */
  add(episodes: readonly EpisodeResult[]): void {
    const kept = episodes.filter((episode) => !episode.failed);
    this.episodes += episodes.length;
    this.failedEpisodes += episodes.length - kept.length;
    this.truncatedEpisodes += kept.filter(isCutShort).length;
    for (const episode of kept) {
      this.responseTokens += responseTokensOf(episode);
      this.roles.addAll(episode.roleRewards);
      this.info.addAll(episode.info);
      this.rewards.addAll(scoresOf(episode));
    }
    const totals = kept.flatMap(({ reward }) => reward ?? []);
    if (totals.length === 0) return;
    this.reward.add(totals);
    const tries = totals.length;
    const passes = totals.filter((reward) => isPass(reward, this.passThreshold)).length;
    const key = `${passes}/${tries}`;
    this.tallies.set(key, { tries, passes, tasks: (this.tallies.get(key)?.tasks ?? 0) + 1 });
  }

  /** The result, or undefined if no episode has a reward. */
  result(): EvalResult | undefined {
    const { episodes, failedEpisodes, truncatedEpisodes } = this;
    if (this.tallies.size === 0) return undefined;
    const roles = this.roles.byName();
    return {
      episodes,
      failedEpisodes,
      truncatedEpisodes,
      responseTokens: this.responseTokens / (episodes - failedEpisodes),
      reward: this.reward.mean,
      interval: this.reward.interval(),
      rewards: this.rewards.byName(),
      ...(Object.keys(roles).some((role) => role !== DEFAULT_ROLE) && { roles }),
      info: this.info.byName(),
      ...this.passRates(),
    };
  }

  private passRates(): Pick<EvalResult, "passAtK" | "passAtKIntervals"> {
    const tallies = [...this.tallies.values()];
    const most = tallies.reduce((size, { tries }) => Math.max(size, tries), 0);
    const rates: Record<string, number> = {};
    const intervals: Record<string, Interval> = {};
    for (const k of this.ks.length > 0 ? this.ks.filter((each) => each <= most) : usualKs(most)) {
      const rate = new TaskMean();
      for (const { tries, passes, tasks } of tallies) {
        if (tries >= k) rate.add([passAtK(tries, passes, k)], tasks);
      }
      rates[k] = rate.mean;
      const interval = rate.interval();
      if (interval) intervals[k] = interval;
    }
    return { passAtK: rates, passAtKIntervals: intervals };
  }
}

/** The k for which pass@k is reported unasked: up to 16, then the powers of 2, and all the samples. */
export function usualKs(samples: number): number[] {
  const all = Array.from({ length: samples }, (_, index) => index + 1);
  return all.filter((k) => k <= 16 || k === samples || Number.isInteger(Math.log2(k)));
}

/** The unbiased estimate 1 - C(n - c, k) / C(n, k) from `c` passes in `n` tries (Chen et al., 2021). */
export function passAtK(n: number, c: number, k: number): number {
  let allFail = 1;
  for (let drawn = 0; drawn < k; drawn++) allFail *= Math.max(0, n - c - drawn) / (n - drawn);
  return 1 - allFail;
}
