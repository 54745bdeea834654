import type { ChatTokenizer, Message, ReplyPart } from "espalier-rl";
import type { ThinkingStart } from "../../packages/core/src/chat/thinking.js";
import { FAMILIES, familyTokenizer } from "./chat-formats.js";
import { thinkingTokenizer } from "./tokenizers.js";

/** Every built-in way of writing calls. */
export const FORMATS = [...FAMILIES, "hermes"] as const;

/** A small tokenizer with that format. */
export function formatTokenizer(format: (typeof FORMATS)[number]): Promise<ChatTokenizer> {
  return format === "hermes" ? thinkingTokenizer() : familyTokenizer(format);
}

/** The content and the calls of an answer that comes in these pushes. */
export function parse(tokenizer: ChatTokenizer, pushes: readonly string[], cutOff = false) {
  const parser = tokenizer.toolSyntax?.parser();
  if (!parser) throw new Error("The format has no tools.");
  const parts: ReplyPart[] = [...pushes.flatMap((text) => parser.push(text)), ...parser.finish(cutOff)];
  return {
    content: parts.filter((part) => typeof part === "string").join(""),
    calls: parts.filter((part) => typeof part !== "string"),
  };
}

/** What is left for the tool parser of a reply that comes in these pushes, and its thinking. */
export function read(
  tokenizer: ChatTokenizer,
  pushes: readonly string[],
  start: ThinkingStart,
  cutOff = false,
) {
  const reader = tokenizer.thinkingReader(start);
  const answer = [...pushes.map((text) => reader.push(text)), reader.finish(cutOff)];
  return { answer, thinking: reader.text };
}

/** The tokens that a model would sample to make this call, without the one that ends its turn. */
export function tokensOfCall(tokenizer: ChatTokenizer, name: string, written: string): number[] {
  const call = { id: "1", type: "function", function: { name, arguments: written } } as const;
  const messages: Message[] = [
    { role: "user", content: "Go" },
    { role: "assistant", content: "", tool_calls: [call] },
  ];
  const tools = [{ type: "function", function: { name } } as const];
  const [{ tokens, promptMask }] = tokenizer.encodeConversation(messages, { tools }).sequences;
  return tokens.filter((_, i) => !promptMask[i]).slice(0, -1);
}
