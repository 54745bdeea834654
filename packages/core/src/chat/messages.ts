import type { Message } from "../contracts/chat.js";
import { InputError } from "../errors.js";
import { outlineJson, parseJsonObject } from "../json-text.js";
import { loadJson, type TemplateValue, templateValue } from "./jinja/python-json.js";

/** A message in the plain form that chat templates expect. */
export interface PlainMessage {
  readonly role: string;
  readonly content: string;
  /** Where in `content` each of its images stands. */
  readonly imageOffsets?: readonly number[];
  readonly name?: string;
  readonly reasoning_content?: string;
  readonly tool_call_id?: string;
  readonly tool_calls?: readonly PlainCall[];
}

interface PlainCall {
  readonly id?: string;
  readonly name: string;
  /** JSON text, unless the model wrote something else. */
  readonly arguments: string;
}

const MAX_ARGUMENT_DEPTH = 64;
/** JSON can spend this many characters on one, and two without `\u`. */
const LONGEST_ESCAPE = 6;

/**
 * Reduces a message to what a template reads. Without `keepIds`, messages that differ only in ids are equal.
 */
export function plainMessage(message: Message, keepIds: boolean): PlainMessage {
  // Some data sets call it `thinking`.
  const reasoning =
    ("reasoning_content" in message ? message.reasoning_content : undefined) ??
    ("thinking" in message ? message.thinking : undefined);
  const calls = message.role === "assistant" && message.tool_calls?.length ? message.tool_calls : undefined;
  return {
    role: message.role === "developer" ? "system" : message.role,
    ...plainContent(message),
    name: ("name" in message && message.name) || undefined,
    reasoning_content: typeof reasoning === "string" ? reasoning : undefined,
    tool_call_id: (keepIds && message.role === "tool" && message.tool_call_id) || undefined,
    tool_calls: calls?.map((call) => {
      if (!("function" in call)) throw new InputError("Only function tool calls are supported.");
      // Data sets often hold the arguments as an object, where the API has a string.
      const given: unknown = call.function.arguments;
      const text = typeof given === "string" ? given : JSON.stringify(given ?? {});
      return { id: keepIds ? call.id : undefined, name: call.function.name, arguments: text.trim() || "{}" };
    }),
  };
}

/**
 * Whether a conversation has more than `maxTokens` tokens however it is rendered, so that it can be spared
 * that slow work. Of an earlier reply only the calls count, since a template may drop its thinking.
 */
export function cannotFit(
  messages: readonly PlainMessage[],
  toolsJson: string | undefined,
  maxTokens: number,
  longestToken: number,
): boolean {
  const least = (json = "") => json.length / (json.includes("\\u") ? LONGEST_ESCAPE : 2);
  let shown = least(toolsJson);
  for (const { role, content, tool_calls = [] } of messages) {
    if (role !== "assistant") shown += content.length;
    for (const call of tool_calls) shown += least(call.arguments);
  }
  return messages.length > maxTokens || shown > maxTokens * longestToken;
}

function plainContent({ role, content }: Message): Pick<PlainMessage, "content" | "imageOffsets"> {
  if (typeof content === "string") return { content };
  let text = "";
  const imageOffsets: number[] = [];
  for (const part of content ?? []) {
    if (part.type === "text") text += part.text;
    else if (part.type === "refusal") text += part.refusal;
    else if (part.type !== "image_url") {
      throw new InputError(`A content part of type ${part.type} is not supported. Use text or image_url.`);
    } else if (role === "assistant") throw new InputError("An assistant's message cannot hold an image.");
    else imageOffsets.push(text.length);
  }
  return imageOffsets.length > 0 ? { content: text, imageOffsets } : { content: text };
}

/** The `messages` variable of a template. Every string in it passes through `guard`. */
export function messagesValue(
  messages: readonly PlainMessage[],
  guard: (text: string) => string,
): TemplateValue {
  return templateValue.array(messages.map((message) => messageValue(message, guard)));
}

/** One entry of `messagesValue`. */
export function messageValue(message: PlainMessage, guard: (text: string) => string): TemplateValue {
  const object = (members: Record<string, string | TemplateValue | undefined>): TemplateValue => {
    const entries: [string, TemplateValue][] = [];
    for (const key in members) {
      const member = members[key];
      if (member === undefined) continue;
      entries.push([key, typeof member === "string" ? templateValue.string(guard(member)) : member]);
    }
    return templateValue.object(entries);
  };
  const call = ({ id, name, arguments: text }: PlainCall): TemplateValue => {
    const wellFormed = outlineJson(text).depth <= MAX_ARGUMENT_DEPTH && parseJsonObject(text);
    const called = object({ name, arguments: wellFormed ? loadJson(text, guard) : text });
    return object({ id, type: "function", function: called });
  };
  const { imageOffsets, ...members } = message;
  const parts = imageOffsets?.concat(Infinity).flatMap((end, index) => {
    const text = message.content.slice(imageOffsets[index - 1] ?? 0, end);
    const before = text ? [object({ type: "text", text })] : [];
    return end === Infinity ? before : [...before, object({ type: "image" })];
  });
  return object({
    ...members,
    ...(parts && { content: templateValue.array(parts) }),
    tool_calls: message.tool_calls && templateValue.array(message.tool_calls.map(call)),
  });
}
