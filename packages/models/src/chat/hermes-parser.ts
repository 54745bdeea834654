import {
  outlineJson,
  parseJsonObject,
  type ReplyParser,
  type ReplyPart,
  unfinishedMarkerLength,
  type WrittenCall,
} from "../../../core/src/index.js";
import { CallText } from "./call-text.js";

const THINK = "<think>";
const END_THINK = "</think>";

/** The tag that opens a call. */
export const OPEN = "<tool_call>";
/** The tag that closes a call. */
export const CLOSE = "</tool_call>";

/**
 * Finds Hermes-style calls in a reply. Whitespace beside a call is the template's, and is not content.
 * A model whose template has no thinking may still write some, which stays content and holds no calls.
 */
export class HermesParser implements ReplyParser {
  private state: "start" | "thinking" | "content" | "call" = "start";
  private buffer = "";
  /** Whitespace that is content only if text follows it, or a call that cannot be read. */
  private gap = "";
  private afterCall = false;
  private readonly call = new CallText(CLOSE);

  push(text: string): ReplyPart[] {
    this.buffer += text;
    const parts: ReplyPart[] = [];
    while (this.advance(parts));
    return parts;
  }

  finish(cutOff: boolean): ReplyPart[] {
    const parts: ReplyPart[] = [];
    while (this.state === "call") {
      if (cutOff) return parts;
      const ended = this.call.endAtAnyMarker();
      const body = ended?.body ?? this.call.take();
      if (!ended && !parseJsonObject(body)) return [...parts, this.gap + OPEN + body];
      this.buffer = ended?.rest ?? "";
      this.closeCall(parts, body, ended ? CLOSE : "");
      while (this.advance(parts));
    }
    this.buffer = this.gap + this.buffer;
    this.gap = "";
    const rest = this.buffer.trim();
    const halfTag = cutOff && rest !== "" && this.state !== "thinking" && OPEN.startsWith(rest);
    if (!halfTag && (rest || !this.afterCall)) this.giveContent(parts, this.buffer.length);
    return parts;
  }

  /** Consumes what it can in the current state, and says whether the state changed. */
  private advance(parts: ReplyPart[]): boolean {
    const { buffer } = this;
    switch (this.state) {
      case "start": {
        const start = buffer.trimStart();
        this.gap += buffer.slice(0, buffer.length - start.length);
        this.buffer = start;
        if (start.length < THINK.length && THINK.startsWith(start)) return false;
        this.state = start.startsWith(THINK) ? "thinking" : "content";
        return true;
      }
      case "thinking": {
        const end = buffer.indexOf(END_THINK);
        this.giveContent(parts, end < 0 ? buffer.length - unfinishedMarkerLength(buffer, END_THINK) : end);
        if (end >= 0) this.state = "content";
        return end >= 0;
      }
      case "content": {
        const open = buffer.indexOf(OPEN);
        const before = buffer.slice(
          0,
          open < 0 ? buffer.length - unfinishedMarkerLength(buffer, OPEN) : open,
        );
        const certain = before.trimEnd().length;
        this.giveContent(parts, certain);
        this.gap += before.slice(certain);
        this.buffer = buffer.slice(open < 0 ? before.length : open + OPEN.length);
        if (open >= 0) this.state = "call";
        return open >= 0;
      }
      case "call": {
        const ended = this.call.push(buffer);
        this.buffer = ended?.rest ?? "";
        if (ended) this.closeCall(parts, ended.body, CLOSE);
        return ended !== undefined;
      }
    }
  }

  private giveContent(parts: ReplyPart[], length: number): void {
    if (length === 0) return;
    parts.push(this.gap + this.buffer.slice(0, length));
    this.gap = "";
    this.buffer = this.buffer.slice(length);
    this.afterCall = false;
  }

  private closeCall(parts: ReplyPart[], body: string, tag: string): void {
    const call = readCall(body.trim());
    parts.push(call ?? this.gap + OPEN + body + tag);
    this.gap = "";
    this.afterCall = call !== undefined;
    this.state = "content";
  }
}

/** Reads a call. One with a name is a call even if the rest is malformed, so that the agent can say so. */
function readCall(body: string): WrittenCall | undefined {
  const call = parseJsonObject(body);
  if (call) {
    if (typeof call.name !== "string") return undefined;
    if (typeof call.arguments === "string") return { name: call.name, arguments: call.arguments };
    return { name: call.name, arguments: outlineJson(body, "arguments").member ?? "{}" };
  }
  const start = /^\{\s*"name"\s*:\s*"([^"\\]+)"\s*,?\s*(?:"arguments"\s*:)?/.exec(body);
  return start
    ? { name: start[1], arguments: body.slice(start[0].length).replace(/\}$/, "").trim() }
    : undefined;
}
