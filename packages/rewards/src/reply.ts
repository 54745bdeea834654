import type { Episode } from "../../core/src/index.js";
import { outsideThinking } from "./thinking.js";

/** An episode's last reply, in the same form whether or not its model's template sets thinking apart. */
interface ReplyParts {
  readonly thinking: string;
  /** What lies outside the thinking. It is empty if that never ends. */
  readonly answer: string;
  /** Both, with the thinking in its tags. */
  readonly whole: string;
}

/** Splits an episode's last reply. */
export function replyParts({ messages, text }: Episode<unknown>): ReplyParts {
  const reply = messages.at(-1) ?? {};
  const apart = thinkingOf(reply);
  // Thinking that led to nothing was never closed, as far as can be told.
  const closing = text !== "" || "tool_calls" in reply ? `\n</think>\n\n${text}` : "";
  const whole = apart === "" ? text : `<think>\n${apart}${closing}`;
  const outside = outsideThinking(whole) ?? "";
  const thinking = whole.slice(0, Math.max(whole.indexOf("</think>"), 0)).replace("<think>", "");
  return { thinking, answer: outside === whole ? whole : outside.trimStart(), whole };
}

/** A message's `reasoning_content`, or `""`. */
export function thinkingOf(message: object): string {
  const thinking: unknown = Reflect.get(message, "reasoning_content");
  return typeof thinking === "string" ? thinking : "";
}
