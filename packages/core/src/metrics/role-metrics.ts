import { DEFAULT_ROLE, type EpisodeResult } from "../episodes/index.js";
import { groupBy } from "../group-by.js";
import type { CreditedEpisode } from "../loss/algorithm.js";
import { meanOrNull, sum } from "./means.js";

/** One role's part in a step. */
export interface RoleMetrics {
  /** Means over the episodes in which the role has one, or null if it has none. */
  readonly reward: number | null;
  readonly advantage: number | null;
  /** Totals over the step. */
  readonly turns: number;
  readonly lossTokens: number;
}

/** Whether any of an episode's turns names a role. */
export function hasNamedRole({ turns }: EpisodeResult): boolean {
  return turns.some(({ role }) => role !== DEFAULT_ROLE);
}

/** The metrics of each role that took a turn, in the order of their names. */
export function roleMetrics(episodes: readonly CreditedEpisode[]): Record<string, RoleMetrics> {
  const byRole = [...groupBy(episodes.flatMap(partsOf), ({ role }) => role)].sort(([a], [b]) =>
    a < b ? -1 : 1,
  );
  return Object.fromEntries(
    byRole.map(([role, parts]) => [
      role,
      {
        reward: meanOrNull(parts.flatMap(({ reward }) => reward ?? [])),
        advantage: meanOrNull(parts.flatMap(({ advantage }) => advantage ?? [])),
        turns: sum(parts.map(({ turns }) => turns)),
        lossTokens: sum(parts.map(({ lossTokens }) => lossTokens)),
      },
    ]),
  );
}

function partsOf(episode: CreditedEpisode): (RoleMetrics & { readonly role: string })[] {
  const { result, advantage } = episode;
  const counts = lossTokensByRole(episode);
  const rewards = new Map(Object.entries(result.roleRewards));
  // A single number belongs to the only role that was trained.
  const advantages = new Map(
    typeof advantage === "number"
      ? [...counts.keys()].map((role) => [role, advantage])
      : Object.entries(advantage ?? {}),
  );
  return [...groupBy(result.turns, ({ role }) => role)].map(([role, turns]) => ({
    role,
    reward: rewards.get(role) ?? null,
    advantage: advantages.get(role) ?? null,
    turns: turns.length,
    lossTokens: counts.get(role) ?? 0,
  }));
}

/** A sequence's own `role` names an adapter, and it can hold several roles' turns. So draws decide. */
function lossTokensByRole({ result, sequences }: CreditedEpisode): Map<string, number> {
  const roleOf = new Map(
    result.turns.flatMap(({ role, records }) =>
      records.flatMap(({ tokens }) => tokens.map((draw) => [draw, role] as const)),
    ),
  );
  const counts = new Map<string, number>();
  for (const { promptMask, sampled } of sequences) {
    let role = DEFAULT_ROLE;
    for (const [position, isMasked] of promptMask.entries()) {
      const draw = sampled?.draws[position];
      // A tool result has no draw, and counts for the role that called the tool.
      role = (draw && roleOf.get(draw)) ?? role;
      if (!isMasked) counts.set(role, (counts.get(role) ?? 0) + 1);
    }
  }
  return counts;
}
