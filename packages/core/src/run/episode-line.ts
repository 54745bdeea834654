import type { TrainSequence } from "../batch/train-sequence.js";
import type { CreditedEpisode } from "../loss/algorithm.js";
import { responseTokensOf } from "../metrics/episode-measures.js";
import { hasNamedRole } from "../metrics/role-metrics.js";
import { withoutSecrets } from "./secrets.js";

/** In characters of JSON. A row can hold a whole test suite or document, which each step would repeat. */
const LONGEST_METADATA = 4000;
const TOO_LONG = "[too long to log]";

/** How episodes are written. */
export interface LineSettings {
  /** Takes secrets out of an error. */
  readonly scrub: (text: string) => string;
  readonly isAsynchronous?: boolean;
  /** How many episodes to keep. The default is all. */
  readonly most?: number | "all";
  /** The index of the first group. The default is 0. */
  readonly firstGroup?: number;
}

/** The lines of a file of episodes. A task's episodes must follow each other, ordered by sample. */
export function episodeLines(episodes: readonly CreditedEpisode[], settings: LineSettings): object[] {
  const { most = "all", firstGroup = 0 } = settings;
  const groups: CreditedEpisode[][] = [];
  for (const [index, episode] of episodes.entries()) {
    const before = episodes[index - 1]?.result;
    const continues = before?.task.id === episode.result.task.id && before.sample < episode.result.sample;
    if (continues) groups[groups.length - 1].push(episode);
    else groups.push([episode]);
  }
  return groups
    .flatMap((members, index) => members.map((episode) => ({ episode, members, group: firstGroup + index })))
    .slice(0, most === "all" ? undefined : most)
    .map(({ episode, members, group }) => lineOf(episode, members, group, settings));
}

function lineOf(episode: CreditedEpisode, members: CreditedEpisode[], group: number, settings: LineSettings) {
  const { result, advantage, sequences, dropped } = episode;
  const { task, sample, messages, reward, rewards, roleRewards, info, truncated, failed, error } = result;
  const showsMetadata = episode === members[0] && Object.keys(task.metadata).length > 0;
  return {
    taskId: task.id,
    sample,
    group,
    groupSize: members.length,
    ...(showsMetadata && { metadata: shownMetadata(task.metadata) }),
    messages,
    reward,
    rewards,
    ...(hasNamedRole(result) && { roleRewards }),
    advantage,
    info,
    // The messages have the arguments and the results.
    ...(result.toolUses.length > 0 && {
      toolUses: result.toolUses.map(({ id, name, failed, thrownAt }) => ({ id, name, failed, thrownAt })),
    }),
    turns: result.turns.length,
    responseTokens: responseTokensOf(result),
    truncated,
    ...(result.hitTokenLimit && { hitTokenLimit: true }),
    dropped,
    ...(failed && { failed }),
    error: error && settings.scrub(error.message),
    // Last, so that a reader of the other keys can stop before the bulk of the line.
    sequences: sequences.map((sequence) => storedSequence(sequence, settings)),
  };
}

function shownMetadata(metadata: Readonly<Record<string, unknown>>): object {
  const short = Object.entries(metadata).map(([key, value]) => [key, isShort(value) ? value : TOO_LONG]);
  return withoutSecrets(Object.fromEntries(short));
}

/** A reward may have put anything there, a cycle too. */
function isShort(value: unknown): boolean {
  try {
    return (JSON.stringify(value) ?? "").length <= LONGEST_METADATA;
  } catch {
    return false;
  }
}

function storedSequence(sequence: TrainSequence, { isAsynchronous }: LineSettings) {
  const { tokens, promptMask, role, sampled } = sequence;
  const ofLossTokens = (values?: readonly number[]) => values?.filter((_, at) => !promptMask[at]);
  const advantages = ofLossTokens(sequence.advantages);
  const varies = advantages?.some((value) => value !== advantages[0]);
  return {
    role,
    tokens,
    promptMask,
    images: sequence.images?.map(({ start, length, width, height, url }) => ({
      start,
      length,
      width,
      height,
      url,
    })),
    logprobs: ofLossTokens(sequence.logprobs)?.map((value) => Math.round(value * 1000) / 1000),
    ...(varies && { advantages: advantages?.map((value) => Number(value.toPrecision(4))) }),
    ...(isAsynchronous && { weightVersions: sampled?.draws.map((draw) => draw?.weightVersion ?? null) }),
  };
}
