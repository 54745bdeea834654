import type { SampledSequence } from "../batch/train-sequence.js";
import { type Layout, layOutTurns, type TokenPlace } from "../batch/turn-sequences.js";
import { type EpisodeResult, turnIndicesOf } from "../episodes/result.js";
import { findToolResults } from "../episodes/tool-results.js";
import { byContent } from "../proxy/turn-order.js";
import type { CreditedEpisode, StepBatch, StepContext } from "./algorithm.js";
import { type FilteredGroup, keptEpisodes } from "./filters.js";
import { turnRewards } from "./turn-returns.js";
import { warnIfOrderFollowsTiming } from "./turn-timing.js";

/** One advantage for each turn of an episode. Null leaves a turn out of the loss. */
export type TurnAdvantages = readonly (number | null)[];

/** The loss tokens of one role in one episode, in time order. */
export interface Track {
  /** The index of the episode's group. */
  readonly group: number;
  readonly episode: EpisodeResult;
  readonly role: string;
  /** Never empty. A turn's reward is on its last sampled token, or if it has none, on the step before. */
  readonly steps: readonly { sequence: SampledSequence; position: number; reward: number }[];
}

/** A batch whose advantages are all 0, for the caller to write at each step of each track. */
export interface TokenCredit extends StepBatch {
  readonly sequences: readonly SampledSequence[];
  readonly tracks: readonly Track[];
}

type CreditContext = Pick<StepContext, "settings" | "tokenizer" | "warn">;

/** The batch in which every token of a turn has the turn's advantage. Episodes with none are left out. */
export function creditTurns(
  groups: readonly FilteredGroup[],
  advantagesByEpisode: ReadonlyMap<EpisodeResult, TurnAdvantages>,
  context: CreditContext,
): StepBatch {
  const episodes = groups.flatMap((group, index) =>
    group.episodes.map((result, member): CreditedEpisode => {
      const advantages = advantagesByEpisode.get(result);
      if (!advantages) return leftOut(result, group);
      const byRole = result.turns.flatMap(({ role, frozen }, i) => {
        const advantage = advantages[i];
        return frozen || advantage === null ? [] : [[role, advantage] as const];
      });
      const { sequences } = layOut(result, advantages, `${index}/${member}`, context);
      return { result, advantage: meanByRole(byRole), sequences };
    }),
  );
  return { episodes, sequences: episodes.flatMap((episode) => episode.sequences) };
}

/** For a method that gives each token its own advantage. The episodes report the mean of what is written. */
export function creditTokens(groups: readonly FilteredGroup[], context: CreditContext): TokenCredit {
  warnIfOrderFollowsTiming(groups, context);
  const sequences: SampledSequence[] = [];
  const tracks: Track[] = [];
  const episodes = groups.flatMap((group, index) => {
    const kept = new Set<EpisodeResult>(keptEpisodes(group));
    return group.episodes.map((result, member): CreditedEpisode => {
      if (!kept.has(result)) return leftOut(result, group);
      const rewards = turnRewards(result);
      const zeros = rewards.map((reward) => (reward === null ? null : 0));
      const layout = layOut(result, zeros, `${index}/${member}`, context);
      const own = Object.keys(result.roleRewards)
        .map((role) => ({
          group: index,
          episode: result,
          role,
          steps: stepsOf(result, role, rewards, layout),
        }))
        .filter(({ steps }) => steps.length > 0);
      sequences.push(...layout.sequences);
      tracks.push(...own);
      return {
        result,
        sequences: layout.sequences,
        get advantage() {
          return meanByRole(
            own.flatMap(({ role, steps }) =>
              steps.map(({ sequence, position }) => [role, sequence.advantages[position]] as const),
            ),
          );
        },
      };
    });
  });
  return { episodes, sequences, tracks };
}

function leftOut(result: EpisodeResult, group: FilteredGroup): CreditedEpisode {
  const dropped = group.dropped?.get(result);
  return { result, advantage: null, sequences: [], ...(dropped && { dropped }) };
}

function layOut(
  { turns, reward }: EpisodeResult,
  advantages: TurnAdvantages,
  placeInStep: string,
  { settings, tokenizer }: CreditContext,
): Layout {
  // The order of calls made in parallel can follow timing, and the order of a sum decides its rounding.
  const order = [...turns.keys()].sort((a, b) => byContent(turns[a].records[0], turns[b].records[0]));
  const ordered = order.map((i) => turns[i]);
  const all = turns.flatMap(({ records }) => records);
  const trained = turns.flatMap(({ train, records }, i) => (train && advantages[i] !== null ? records : []));
  const { sequences, places } = layOutTurns(
    ordered,
    order.map((i) => advantages[i]),
    // The response's id keeps episodes apart if an algorithm collects twice and joins the batches.
    { episodeId: `${ordered.at(0)?.records[0].id}/${placeInStep}`, reward: reward ?? undefined },
    settings.trainToolResults ? findToolResults(all, new Set(trained), tokenizer) : [],
  );
  return { sequences, places: turns.map((_, i) => places[order.indexOf(i)]) };
}

function stepsOf(episode: EpisodeResult, role: string, rewards: TurnAdvantages, { places }: Layout) {
  const steps: (TokenPlace & { reward: number })[] = [];
  for (const i of turnIndicesOf(episode, role)) {
    for (const place of places[i].sampled) steps.push({ ...place, reward: 0 });
    // A reward that comes before the role's first loss token is part of no token's return.
    if (steps.length > 0) steps[steps.length - 1].reward += rewards[i] ?? 0;
    for (const place of places[i].toolResults) steps.push({ ...place, reward: 0 });
  }
  return steps;
}

function meanByRole(advantages: readonly (readonly [string, number])[]): CreditedEpisode["advantage"] {
  const roles = new Map<string, { mean: number; count: number }>();
  for (const [role, advantage] of advantages) {
    const { mean, count } = roles.get(role) ?? { mean: 0, count: 0 };
    // A running mean is exact when the turns agree.
    roles.set(role, { mean: mean + (advantage - mean) / (count + 1), count: count + 1 });
  }
  const means = [...roles].map(([role, { mean }]) => [role, mean] as const);
  return means.length > 1 ? Object.fromEntries(means) : (means.at(0)?.[1] ?? null);
}
