import type { EpisodeGroup, EpisodeResult } from "../episodes/result.js";
import type { AlgorithmMetrics, CreditSettings, StepContext } from "./algorithm.js";

/** A group of episodes, after the run's filters. */
export interface FilteredGroup extends EpisodeGroup {
  /** The episodes that a filter left out, and why. Absent if no filter is on. */
  readonly dropped?: ReadonlyMap<EpisodeResult, string>;
}

const TRUNCATED = "truncated";
const EQUAL_REWARDS = "equal rewards";

/** An episode that is trained on, and so has a reward. */
export interface KeptEpisode extends EpisodeResult {
  reward: number;
}

/** The episodes of a group that are trained on: those that have a reward, and that no filter dropped. */
export function keptEpisodes({ episodes, dropped }: FilteredGroup): KeptEpisode[] {
  return episodes.filter(
    (episode): episode is KeptEpisode => episode.reward !== null && !dropped?.has(episode),
  );
}

/** Samples a group per task and filters it. Refills follow the step's own groups, dropped ones included. */
export async function sampleFiltered(context: StepContext): Promise<FilteredGroup[]> {
  const { settings } = context;
  const groups: FilteredGroup[] = [];
  let { tasks } = context;
  for (let round = 0; tasks.length > 0; round++) {
    for (const group of await context.rollout(tasks)) groups.push(filter(group, settings));
    const missing = context.tasks.length - groups.filter((group) => keptEpisodes(group).length > 0).length;
    tasks = missing > 0 && round < (settings.refillRounds ?? 0) ? context.moreTasks(missing) : [];
  }
  return groups;
}

/** What the filters did in a step that asked for `taskCount` groups, if any is on. */
export function filterMetrics(
  groups: readonly FilteredGroup[],
  taskCount: number,
): AlgorithmMetrics | undefined {
  if (!groups.some((group) => group.dropped)) return undefined;
  const reasons = groups.flatMap(({ dropped }) => [...(dropped?.values() ?? [])]);
  return {
    droppedTruncated: reasons.filter((reason) => reason === TRUNCATED).length,
    droppedEqual: reasons.filter((reason) => reason === EQUAL_REWARDS).length,
    refillGroups: Math.max(groups.length - taskCount, 0),
    trainedGroups: groups.filter((group) => keptEpisodes(group).length > 0).length,
  };
}

function filter(group: EpisodeGroup, { dropTruncated, refillRounds }: CreditSettings): FilteredGroup {
  if (!dropTruncated && refillRounds === undefined) return group;
  const dropped = new Map<EpisodeResult, string>();
  const filtered = { ...group, dropped };
  for (const episode of keptEpisodes(filtered)) {
    if (dropTruncated && (episode.truncated || episode.hitTokenLimit)) dropped.set(episode, TRUNCATED);
  }
  const rest = keptEpisodes(filtered);
  if (refillRounds !== undefined && !rewardsDiffer(rest)) {
    for (const episode of rest) dropped.set(episode, EQUAL_REWARDS);
  }
  return filtered;
}

/** Whether some role's totals differ by more than rounding, which is all that parts 0.1 + 0.2 from 0.3. */
function rewardsDiffer(episodes: readonly EpisodeResult[]): boolean {
  const firsts = new Map<string, number>();
  for (const [role, total] of episodes.flatMap((episode) => Object.entries(episode.roleRewards))) {
    const first = firsts.get(role) ?? total;
    if (Math.abs(total - first) > 8 * Number.EPSILON * Math.abs(first)) return true;
    firsts.set(role, first);
  }
  return false;
}
