import type { Message } from "../contracts/chat.js";
import type { SequenceImage } from "../images/sequence-image.js";
import type { PlainMessage } from "./messages.js";
import { commonLength, replyText, splitThinking } from "./reply-text.js";
import type { ChatTokenizer } from "./tokenizer.js";

/** A conversation to learn from. */
export interface EncodedConversation {
  /** Each has a loss token, and no token of a reply carries loss twice. They are `TrainSequence`s. */
  readonly sequences: { tokens: number[]; promptMask: boolean[]; images?: readonly SequenceImage[] }[];
  /** Whether `maxTokens` cut a reply short, or left one out. */
  readonly truncated: boolean;
  /** Whether a reply has thinking for which the template has no place. */
  readonly lostThinking: boolean;
}

/** One conversation, and the parts of the tokenizer that work on guarded text. */
interface ConversationText {
  readonly messages: readonly PlainMessage[];
  /** The first `count` messages, and then `last` or else the generation prompt. */
  render(count: number, last?: PlainMessage): string;
  encode(text: string): number[];
  guard(text: string): string;
}

/** The places of the messages to learn from. One that opens the conversation has no prompt to follow. */
export function trainedTurns(messages: readonly Message[]): number[] {
  return messages.flatMap((message, index) => {
    const leftOut = "weight" in message && message.weight === 0;
    return message.role === "assistant" && index > 0 && !leftOut ? [index] : [];
  });
}

/**
 * Puts each of `turns` after the prompt that a server would make of the messages before it. A turn joins the
 * last sequence if its prompt begins with all of that sequence's ids, and otherwise starts another.
 */
export function maskTurns(
  tokenizer: ChatTokenizer,
  { messages, render, encode, guard }: ConversationText,
  turns: readonly number[],
  maxTokens: number,
): EncodedConversation {
  const sequences: EncodedConversation["sequences"] = [];
  let truncated = false;
  let lostThinking = false;
  for (const turn of turns) {
    const promptText = render(turn);
    const prompt = encode(promptText);
    if (prompt.length >= maxTokens) {
      truncated = true;
      // After a tool result, a later prompt may fit again: a user's message can clear the earlier thinking.
      if (messages[turn - 1].role === "user") break;
      continue;
    }
    if (prompt.length === 0) continue;

    const text = replyText(promptText, messages[turn], (last) => render(turn, last), guard, tokenizer.layout);
    lostThinking ||= !text.includes(guard(splitThinking(messages[turn]).thinking));
    const reply = throughEndOfTurn(
      tokenizer,
      idsAfter(tokenizer, prompt, encode(promptText + text.trimEnd())),
    );
    truncated ||= prompt.length + reply.length > maxTokens;
    const tokens = prompt.concat(reply).slice(0, maxTokens);

    const last = sequences.at(-1);
    const joins = last && commonLength(last.tokens, prompt) === last.tokens.length;
    const promptMask = (joins && sequences.pop()?.promptMask) || [];
    while (promptMask.length < tokens.length) promptMask.push(promptMask.length < prompt.length);
    sequences.push({ tokens, promptMask });
  }
  return { sequences, truncated, lostThinking };
}

/** The ids that spell the rest of `whole`. A token that straddles the prompt's end is split there. */
function idsAfter(tokenizer: ChatTokenizer, prompt: readonly number[], whole: readonly number[]): number[] {
  const bytes = (id: number) => tokenizer.vocabulary.bytes[id] ?? "";
  let next = commonLength(prompt, whole);
  const inPrompt = prompt.slice(next).map(bytes).join("").length;
  let straddling = "";
  while (straddling.length < inPrompt && next < whole.length) straddling += bytes(whole[next++]);
  const inReply = straddling.slice(inPrompt);
  return ((inReply && tokenizer.spell("", inReply)) || []).concat(whole.slice(next));
}

/** Sampling stops at the first end token, so what follows one is the template's, and a reply needs one. */
function throughEndOfTurn({ endTokenIds, endOfTurnId }: ChatTokenizer, reply: number[]): number[] {
  const end = reply.findIndex((id) => endTokenIds.includes(id));
  return end < 0 ? reply.concat(endOfTurnId) : reply.slice(0, end + 1);
}
