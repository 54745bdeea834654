import { meanOrNull, scoresOf } from "../../../core/src/host.js";
import type { Episode, Flag, Measures, Place, Score, ShownMessage } from "../../wire/episodes.js";
import type { LoggedEpisode } from "./logged.js";
import { shownMessages } from "./messages.js";

/** What the page shows of an episode. */
export function episodeOf(logged: LoggedEpisode, place: Place): Episode {
  const { taskId, sample, rewards, roleRewards, advantage, info, error, dropped } = logged;
  const messages = shownMessages(logged);
  return {
    ...place,
    taskId,
    sample,
    measures: measuresOf(logged, messages),
    flags: flagsOf(logged),
    messages,
    rewards,
    roleRewards,
    advantage,
    info,
    error,
    dropped,
  };
}

function flagsOf({ error, truncated, hitTokenLimit, dropped, toolUses }: LoggedEpisode): Flag[] {
  const flags: Flag[] = [];
  // An error that `--failed-reward` scored is still one that a reader looks for.
  if (error !== undefined) flags.push("failed");
  if (truncated || hitTokenLimit) flags.push("truncated");
  if (dropped !== undefined) flags.push("dropped");
  if (toolUses?.some((use) => use.failed)) flags.push("toolFailed");
  return flags;
}

function measuresOf(logged: LoggedEpisode, messages: readonly ShownMessage[]): Measures {
  const measures: Record<string, number> = {};
  const add = (name: string, value: unknown) => {
    if (typeof value === "number" || typeof value === "boolean") measures[name] = Number(value);
  };
  add("reward", logged.reward);
  add("advantage", meanOverRoles(logged.advantage));
  add("tokens", logged.responseTokens);
  add("turns", logged.turns ?? messages.filter(({ role }) => role === "assistant").length);
  add("calls", logged.toolUses?.length ?? messages.reduce((count, { calls }) => count + calls.length, 0));
  for (const [name, score] of Object.entries(scoresOf(logged))) add(`rewards.${name}`, score);
  for (const [key, value] of Object.entries(logged.info)) add(`info.${key}`, value);
  return measures;
}

function meanOverRoles(score: Score): number | null {
  if (typeof score === "number" || score === null) return score;
  return meanOrNull(Object.values(score));
}
