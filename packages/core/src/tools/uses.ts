import type { ToolUse } from "../contracts/tools.js";
import type { EpisodeResult, RecordedTurn } from "../episodes/result.js";
import { commonest } from "../group-by.js";

/** A call to `ctx.tools`, with the arguments as they were written. */
export interface MadeCall extends ToolUse {
  readonly input?: unknown;
  arguments?: ToolUse["arguments"];
  result?: string;
  failed: boolean;
  thrownAt?: string;
}

/** Fewer calls than this say little. */
const FEWEST_CALLS = 4;
const SHOWN_CHARACTERS = 300;

/**
 * The calls in the order in which the turns' replies wrote them. Those that the agent made up follow, as it
 * made them; or by their content, if it had branches that raced.
 */
export function toolUsesOf(
  calls: readonly MadeCall[],
  turns: readonly RecordedTurn[],
  raced: boolean,
): ToolUse[] {
  const written = turns.flatMap(({ records }) => records.flatMap(({ reply }) => reply.tool_calls ?? []));
  const places = new Map(written.map(({ id }, place) => [id, place]));
  const placed = calls.map(({ input, ...use }) => ({
    use,
    place: places.get(use.id) ?? written.length,
    content: raced ? `${use.name} ${input} ${use.failed}` : "",
  }));
  placed.sort((a, b) => a.place - b.place || Number(a.content > b.content) - Number(a.content < b.content));
  return placed.map(({ use }) => use);
}

/** A warning, if most of these episodes' tool calls failed. */
export function failingCallsWarning(episodes: readonly EpisodeResult[]): string | undefined {
  const calls = episodes.reduce((count, { toolUses }) => count + toolUses.length, 0);
  const answers = episodes
    .flatMap(({ toolUses }) => toolUses.filter(({ failed }) => failed))
    .map(({ name, result }) => (result === undefined ? `a call to "${name}"` : `"${name}": ${result}`));
  if (calls < FEWEST_CALLS || answers.length <= calls / 2) return undefined;
  const alike = commonest(answers, String);
  const shown = alike[0].replace(/\s+/g, " ").slice(0, SHOWN_CHARACTERS);
  return `${answers.length} of ${calls} tool calls failed. The commonest failure (${alike.length}): ${shown}`;
}
