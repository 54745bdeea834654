import type { Profile, ProfileEntry } from "../../core/src/index.js";

/** Ops that take less than this share of their phase are shown as one line. */
const SMALLEST_OP_SHARE = 0.005;
const OP_DEPTH = 2;
const COLUMN_WIDTH = 9;

/** A profile as a table for people. Each share is of the whole profile's time. */
export function formatProfile(profile: Profile, title = "Profile"): string {
  const { seconds, engineSeconds, prefilledTokens = 0, decodedTokens = 0 } = profile;
  const share = (part: number) => `${(seconds > 0 ? (100 * part) / seconds : 0).toFixed(1)}%`;
  const rowsOf = (entry: ProfileEntry, depth: number): string[][] => {
    const { name, calls = "", tokens = "", parts = [] } = entry;
    const shown = depth + 1 === OP_DEPTH ? foldSmallOps(parts, entry.seconds) : parts;
    return [
      ["  ".repeat(depth) + name, entry.seconds.toFixed(3), share(entry.seconds), `${calls}`, `${tokens}`],
      ...shown.flatMap((part) => rowsOf(part, depth + 1)),
    ];
  };
  const rows = [["", "seconds", "share", "calls", "tokens"], ...profile.phases.flatMap((p) => rowsOf(p, 0))];
  const width = Math.max(...rows.map(([name]) => name.length));
  const lines = rows.map(([name, ...numbers]) =>
    `  ${name.padEnd(width)}${numbers.map((cell) => ` ${cell}`.padStart(COLUMN_WIDTH)).join("")}`.trimEnd(),
  );
  const sampled =
    prefilledTokens + decodedTokens > 0
      ? `; ${prefilledTokens} tokens prefilled, ${decodedTokens} decoded`
      : "";
  return [
    `${title}: ${seconds.toFixed(3)} s, ${share(engineSeconds)} in the engine${sampled}`,
    ...lines,
  ].join("\n");
}

function foldSmallOps(ops: readonly ProfileEntry[], phaseSeconds: number): ProfileEntry[] {
  if (ops.length === 0) return [];
  const large = ops.filter(
    ({ name, seconds }) => name !== "other" && seconds >= SMALLEST_OP_SHARE * phaseSeconds,
  );
  const seconds = ops.reduce((sum, op) => (large.includes(op) ? sum : sum + op.seconds), 0);
  return [...large, { name: "other", seconds }];
}
