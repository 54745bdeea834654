import { parseJsonObject } from "../../../core/src/index.js";
import type { Episode, Row, ShownMessage, ToolCall } from "../../wire/episodes.js";

const EXCERPT_CHARACTERS = 200;
const LEAD_CHARACTERS = 30;
const ARGUMENT_CHARACTERS = 24;
/** With more calls than this, a last reply would be pushed out of sight. */
const CALLS_BEFORE_REPLY = 2;

/** An episode's row. `found` is the text around what was searched for. */
export function rowOf(episode: Episode, found?: string): Row {
  const { step, line, taskId, sample, measures, flags, messages, error } = episode;
  const asked = messages.find(({ role }) => role === "user");
  const prompt = excerptOf(asked?.text ?? "");
  const image = asked?.images?.find(({ file }) => file)?.file;
  const excerpt = found ?? excerptOf(error ?? storyOf(messages));
  // Copied, since a slice of a text keeps all of it in memory.
  return { step, line, taskId, sample, measures, flags, ...structuredClone({ prompt, image, excerpt }) };
}

/** A short piece of a text, from a little before `at`, with no character cut in two. */
export function excerptOf(text: string, at = 0, length = EXCERPT_CHARACTERS): string {
  const start = Math.max(0, at - LEAD_CHARACTERS);
  const end = start + length;
  const piece = text.slice(start, end).replace(/^[\udc00-\udfff]|[\ud800-\udbff]$/g, "");
  return (start > 0 ? "…" : "") + piece + (end < text.length ? "…" : "");
}

/** What the model did, such as `search(Paris) → It is in France.` */
function storyOf(messages: readonly ShownMessage[]): string {
  const replies = messages.filter(({ role }) => role === "assistant");
  const calls = replies.flatMap(({ calls }) => calls);
  const last = replies.at(-1);
  const said = last?.text.trim() || (calls.length === 0 && last?.thinking) || "";
  const shown = calls.slice(0, said ? CALLS_BEFORE_REPLY : undefined).map(briefCall);
  const skipped = calls.length > shown.length ? `${calls.length - shown.length} more` : "";
  return [...shown, skipped, said].filter(Boolean).join(" → ");
}

function briefCall({ name, arguments: written }: ToolCall): string {
  const fields = parseJsonObject(written);
  const values = fields ? JSON.stringify(Object.values(fields)).slice(1, -1) : written;
  return `${name}(${excerptOf(values, 0, ARGUMENT_CHARACTERS)})`;
}
