import type {
  ChatCompletionContentPartImage,
  ChatCompletionContentPartText,
} from "openai/resources/chat/completions";
import { z } from "zod";
import type { Message } from "../../contracts/chat.js";
import { isJsonObject } from "../../json-text.js";
import type { Reply } from "../record.js";
import { CACHE_HINTS, IMAGE_DETAIL } from "../request.js";
import { check, neutral, only, unsupported } from "../request-body.js";
import type { ResponseHistory } from "./history.js";

/** One item of a conversation, reduced to what reaches the model. */
export type Item =
  | { type: "message"; role: "system" | "developer" | "user" | "assistant"; text: string; parts?: Part[] }
  | { type: "reasoning"; text: string }
  | { type: "function_call"; call_id: string; name: string; arguments: string }
  | { type: "function_call_output"; call_id: string; text: string; parts?: Part[] };

/** An item has these only if one is an image. They then stand for its text too. */
type Part = ChatCompletionContentPartText | ChatCompletionContentPartImage;

const passed = z.unknown().optional();
/** What an item has because a response or a client's parser put it there. */
const echoed = { type: passed, id: passed, status: passed };
const textPart = z.discriminatedUnion("type", [
  only({
    type: z.enum(["input_text", "output_text", "text"]),
    text: z.string(),
    annotations: passed,
    logprobs: passed,
    parsed: passed,
    ...CACHE_HINTS,
  }),
  only({ type: z.literal("refusal"), refusal: z.string() }),
]);
const imagePart = only({
  type: passed,
  file_id: neutral(),
  image_url: z.string().min(1),
  detail: IMAGE_DETAIL,
  ...CACHE_HINTS,
});
const TEXT_PARTS = new Set<unknown>(["input_text", "output_text", "text", "refusal"]);
const content = z.union([z.string(), z.array(z.unknown())], "expected a string or a list of parts");
const thoughts = z.array(only({ type: passed, text: z.string() })).nullish();
const caller = neutral({ type: "direct" });
const schemas = {
  message: only({
    ...echoed,
    phase: passed,
    role: z.enum(["system", "developer", "user", "assistant"]),
    content,
  }),
  reasoning: only({
    ...echoed,
    id: z.string().nullish(),
    content: thoughts,
    summary: thoughts,
    encrypted_content: z.string().nullish(),
  }),
  call: only({
    ...echoed,
    caller,
    call_id: z.string(),
    name: z.string(),
    arguments: z.string(),
    parsed_arguments: passed,
  }),
  result: only({ ...echoed, caller, name: passed, call_id: z.string(), output: content }),
  reference: only({ type: passed, id: z.string() }),
};
const typed = z.looseObject({ type: z.string().nullish() });

/** Tells this server's `encrypted_content` from that of another, which it cannot read. */
const PACKED = "base64:";

/** Thinking as `encrypted_content`, the one form in which some clients send it back. It hides nothing. */
export function packThinking(text: string): string {
  return PACKED + Buffer.from(text).toString("base64");
}

/** Checks the item at `index` of a request's input, and looks up what it refers to. */
export function readItem(value: unknown, index: number, history: ResponseHistory): Item {
  const read = <Schema extends z.ZodType>(schema: Schema) => check(schema, value, "input", index);
  const given = read(typed);
  const type = given.type ?? ("id" in given && !("role" in given) ? "item_reference" : "message");
  switch (type) {
    case "message": {
      const { role, content } = read(schemas.message);
      const said = contentOf(content, index, "content");
      if (said.parts && role === "assistant")
        throw unsupported(`input[${index}].content`, "An assistant's image");
      return { type, role, ...said };
    }
    case "reasoning":
      return { type, text: thinkingOf(read(schemas.reasoning), history) };
    case "function_call": {
      const call = read(schemas.call);
      return { type, call_id: call.call_id, name: call.name, arguments: call.arguments };
    }
    case "function_call_output": {
      const { call_id, output } = read(schemas.result);
      return { type, call_id, ...contentOf(output, index, "output") };
    }
    case "item_reference":
      return history.item(read(schemas.reference).id, `input[${index}].id`);
    default:
      throw unsupported(`input[${index}].type`, `An item of type ${type}`);
  }
}

function contentOf(
  given: z.infer<typeof content>,
  index: number,
  field: string,
): { text: string; parts?: Part[] } {
  if (typeof given === "string") return { text: given };
  const parts = given.map((value, i): Part => {
    if (isJsonObject(value) && value.type === "input_image") {
      const { image_url: url, detail } = check(imagePart, value, "input", index, field, i);
      return { type: "image_url", image_url: detail === "low" ? { url, detail } : { url } };
    }
    if (isJsonObject(value) && typeof value.type === "string" && !TEXT_PARTS.has(value.type)) {
      const param = `input[${index}].${field}[${i}].type`;
      throw unsupported(param, `A part of type ${value.type}`, "Send text or an input_image");
    }
    const part = check(textPart, value, "input", index, field, i);
    return { type: "text", text: part.type === "refusal" ? part.refusal : part.text };
  });
  const text = parts.map((part) => (part.type === "text" ? part.text : "")).join("");
  return parts.some(({ type }) => type === "image_url") ? { text, parts } : { text };
}

/** Clients keep different parts of a reasoning item, and some only its id. */
function thinkingOf(item: z.infer<typeof schemas.reasoning>, history: ResponseHistory): string {
  const join = (parts: z.infer<typeof thoughts>) => parts?.map(({ text }) => text).join("");
  const packed = item.encrypted_content?.startsWith(PACKED) && item.encrypted_content.slice(PACKED.length);
  const stored = history.find(item.id ?? "");
  return (
    join(item.content) ||
    (packed && Buffer.from(packed, "base64").toString()) ||
    join(item.summary) ||
    (stored?.type === "reasoning" ? stored.text : "")
  );
}

/** The chat messages that some items stand for. A reply's thinking, text and calls become one message. */
export function messagesOf(items: readonly Item[]): Message[] {
  const messages: Message[] = [];
  let reply: Omit<Reply, "refusal"> | undefined;
  const begin = () => {
    const begun: NonNullable<typeof reply> = { role: "assistant", content: null };
    messages.push(begun);
    return begun;
  };
  for (const item of items) {
    if (item.type === "reasoning") {
      if (!item.text) continue;
      reply = begin();
      reply.reasoning_content = item.text;
    } else if (item.type === "function_call") {
      const called = { name: item.name, arguments: item.arguments };
      reply ??= begin();
      reply.tool_calls ??= [];
      reply.tool_calls.push({ id: item.call_id, type: "function", function: called });
    } else if (item.type === "function_call_output") {
      messages.push({
        role: "tool",
        tool_call_id: item.call_id,
        content: item.parts ?? item.text,
      } as Message);
      reply = undefined;
    } else if (item.role === "assistant") {
      if (!reply || reply.content !== null) reply = begin();
      reply.content = item.text;
    } else {
      messages.push({ role: item.role, content: item.parts ?? item.text } as Message);
      reply = undefined;
    }
  }
  return messages;
}
