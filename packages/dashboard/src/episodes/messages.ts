import { isJsonObject } from "../../../core/src/host.js";
import type { ShownMessage, ToolCall } from "../../wire/episodes.js";
import { shownImage } from "../images.js";
import type { LoggedEpisode } from "./logged.js";

/** Thinking that an agent kept in a message's content. One that was cut off has no closing tag. */
const INLINE_THINKING = /^\s*<think>(.*?)(?:<\/think>|$)/s;

/** An episode's messages in one plain form, with each tool result tied to its call. */
export function shownMessages({ messages, toolUses = [] }: LoggedEpisode): ShownMessage[] {
  const failedIds = new Set<unknown>(toolUses.filter(({ failed }) => failed).map(({ id }) => id));
  const toolNames = new Map<unknown, string>();
  const callOf = (call: Record<string, unknown>): ToolCall => {
    const { name, arguments: given, input } = fieldsOf(call.function ?? call.custom);
    toolNames.set(call.id, textOf(name));
    return { name: textOf(name), arguments: textOf(given ?? input), failed: failedIds.has(call.id) };
  };
  return messages.map(fieldsOf).map((message) => {
    const role = textOf(message.role);
    const { content, images } = contentOf(message.content ?? message.refusal);
    const inline = role === "assistant" ? INLINE_THINKING.exec(content) : null;
    const text = inline ? content.slice(inline[0].length).trimStart() : content;
    const cut = content.length - text.length;
    const isResult = role === "tool";
    return {
      role,
      name: (isResult && toolNames.get(message.tool_call_id)) || textOf(message.name) || undefined,
      text,
      images: images?.map((image) => ({ ...image, at: Math.max(0, image.at - cut) })),
      thinking: textOf(message.reasoning_content) + (inline?.[1].trim() ?? "") || undefined,
      calls: Array.isArray(message.tool_calls) ? message.tool_calls.map(fieldsOf).map(callOf) : [],
      failed: (isResult && failedIds.has(message.tool_call_id)) || undefined,
    };
  });
}

/** All that a message says, on the lines of one text. */
export function wholeText({ thinking, text, calls }: ShownMessage): string {
  return [thinking, text, ...calls.map((call) => `${call.name}(${call.arguments})`)]
    .filter(Boolean)
    .join("\n");
}

function contentOf(given: unknown): { content: string; images?: ShownMessage["images"] } {
  if (!Array.isArray(given)) return { content: textOf(given) };
  let content = "";
  const images = [];
  for (const part of given.map(fieldsOf)) {
    if (part.type === "image_url") {
      images.push({
        ...shownImage(textOf(fieldsOf(part.image_url).url ?? part.image_url)),
        at: content.length,
      });
    } else content += textOf(part.text ?? part.refusal ?? `[${textOf(part.type)}]`);
  }
  return { content, images: images.length > 0 ? images : undefined };
}

function fieldsOf(value: unknown): Record<string, unknown> {
  return isJsonObject(value) ? value : {};
}

function textOf(value: unknown): string {
  if (value === undefined || value === null) return "";
  return typeof value === "string" ? value : JSON.stringify(value);
}
