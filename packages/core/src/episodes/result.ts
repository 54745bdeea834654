import type { Episode, EpisodeTurn, Score, Task } from "../contracts/plugins.js";
import type { Sandbox } from "../contracts/sandbox.js";
import type { CompletionRecord } from "../proxy/record.js";

export { DEFAULT_ROLE } from "../proxy/model-names.js";

/** A checked turn, with the tokens that it stands for. */
export interface RecordedTurn extends EpisodeTurn {
  role: string;
  /** Never true of a frozen turn. */
  train: boolean;
  frozen: boolean;
  /** One for each choice of the response that the agent returned: usually one. */
  readonly records: readonly CompletionRecord[];
}

/** An episode after it has been run and scored. */
export interface EpisodeResult extends Episode {
  readonly sample: number;
  readonly turns: readonly RecordedTurn[];
  sandbox: Sandbox;
  /** The total of each role that has one. A role that is absent here, as a frozen one is, learns nothing. */
  roleRewards: Record<string, number>;
  /** The mean of those totals, or null if there are none: the episode failed, or no reward applied. */
  reward: number | null;
  /** What each reward returned, before weighting. One that a precondition cut off is absent. */
  rewards: Record<string, Score>;
  /** True if a precondition scored 0 for a role, whose total and whose turns' rewards are then 0. */
  missedPrecondition: boolean;
  /** True if a trained reply was cut off by the token limit. */
  readonly hitTokenLimit: boolean;
  /** @internal Set if the order of the turns is the proxy's, and a role made calls in parallel. */
  orderFollowsTiming?: true;
  /** A failed episode has no reward, and is left out of its group. */
  failed: boolean;
  /** Why it failed. An agent's error is also kept when `failedReward` scored the episode. */
  error?: Error;
}

/** One task's episodes, in the order of their samples. */
export interface EpisodeGroup {
  readonly task: Task;
  readonly episodes: readonly EpisodeResult[];
}

/** Where in `episode.turns` a role's turns are, in time order. Frozen turns are not the role's own. */
export function turnIndicesOf({ turns }: EpisodeResult, role: string): number[] {
  return [...turns.keys()].filter((i) => turns[i].role === role && !turns[i].frozen);
}

/** The sum of the rewards on a role's turns, or null if none has one. Their order has no effect on it. */
export function ownRewardOf(episode: EpisodeResult, role: string): number | null {
  const rewards = turnIndicesOf(episode, role).flatMap((i) => episode.turns[i].reward ?? []);
  return rewards.length > 0 ? rewards.sort((a, b) => a - b).reduce((sum, reward) => sum + reward) : null;
}

/** Marks an episode as failed, unless it has failed already. */
export function fail(episode: EpisodeResult, error: Error): void {
  if (!episode.failed) Object.assign(episode, { failed: true, error, reward: null, roleRewards: {} });
}

/** Throws the first episode's error if every episode failed. */
export function throwIfAllFailed(groups: readonly EpisodeGroup[]): void {
  const episodes = groups.flatMap((group) => group.episodes);
  if (episodes.length > 0 && episodes.every((episode) => episode.failed)) throw episodes[0].error;
}
