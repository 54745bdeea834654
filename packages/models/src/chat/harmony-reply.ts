import {
  type ReplyParser,
  type ReplyPart,
  type ThinkingReader,
  unfinishedMarkerLength,
} from "../../../core/src/index.js";
import { CallText } from "./call-text.js";

const [START, CHANNEL, CONSTRAIN] = ["<|start|>", "<|channel|>", "<|constrain|>"];
const [MESSAGE, END] = ["<|message|>", "<|end|>"];

/** The tokens that a reply's messages are built of: `START role header MESSAGE body END`. */
export const MARKERS = [START, CHANNEL, CONSTRAIN, MESSAGE, END];

/** The reader passes a call on as this, its recipient, `MESSAGE` and its body, whatever its header was. */
const CALL = `${START}assistant to=`;
const BETWEEN_MESSAGES = "\n\n";

/**
 * Keeps the analysis channel as thinking, and lets the other channels through without their headers. A marker
 * counts only as a token of its own, so text that spells one stays text.
 */
export class HarmonyReader implements ThinkingReader {
  text = "";
  pushes = 0;
  /** The prompt ends inside the first header. */
  private state: "header" | "thinking" | "content" | "call" = "header";
  private header = "";
  private headerPushes = 0;
  /** The reply's first text without its leading space, until that shows whether it is a header. */
  private opening: string | undefined = "";
  private hasContent = false;
  /** What goes before the body's first text. */
  private due = "";

  push(text: string): string {
    // Bytes that were no character come out just before the token that follows them.
    const marker = MARKERS.find((candidate) => text.endsWith(candidate));
    if (this.state === "header") return this.readHeader(text, marker);
    if (this.state === "thinking") this.pushes++;
    const body = this.readBody(marker ? text.slice(0, -marker.length) : text);
    if (marker !== END && marker !== START && marker !== CHANNEL) return body;
    const closing = this.state === "call" ? END : "";
    this.state = "header";
    this.header = marker === END ? "" : marker;
    this.headerPushes = 0;
    return body + closing;
  }

  finish(cutOff: boolean): string {
    if (this.state !== "header" || cutOff) return "";
    // The turn ended with no body, so what is left of the header is all that the model said.
    return this.header.replace(/<\|start\|>(?:assistant)?|<\|channel\|>(?:analysis|commentary|final)?/g, "");
  }

  private readHeader(text: string, marker: string | undefined): string {
    this.headerPushes++;
    this.header += text;
    if (marker === MESSAGE) return this.openBody();
    if (this.opening === undefined) return "";
    const opening = (this.opening + text).trimStart();
    this.opening = "to".startsWith(opening) ? opening : undefined;
    if (this.opening !== undefined || /^(?:to=|<\|)/.test(opening)) return "";
    // A model that has not learned the format just answers.
    this.state = "content";
    return this.readBody(this.header);
  }

  private openBody(): string {
    this.opening = undefined;
    const recipient = /(?:^|\s)to=([^\s<]+)/.exec(this.header)?.[1];
    if (recipient && recipient !== "assistant") {
      this.state = "call";
      this.due = "";
      return CALL + recipient + MESSAGE;
    }
    const thinks = this.header.includes(`${CHANNEL}analysis`);
    this.state = thinks ? "thinking" : "content";
    this.due = (thinks ? this.text : this.hasContent) ? BETWEEN_MESSAGES : "";
    if (thinks) this.pushes += this.headerPushes;
    return "";
  }

  private readBody(text: string): string {
    if (!text) return "";
    const body = this.due + text;
    this.due = "";
    this.hasContent ||= this.state === "content";
    if (this.state !== "thinking") return body;
    this.text += body;
    return "";
  }
}

/** Finds the calls in what `HarmonyReader` lets through. */
export class HarmonyParser implements ReplyParser {
  private buffer = "";
  private inCall = false;
  private readonly call = new CallText(END);

  push(text: string): ReplyPart[] {
    this.buffer += text;
    const parts: ReplyPart[] = [];
    for (;;) {
      if (!this.inCall) {
        const start = this.buffer.indexOf(CALL);
        const certain = start < 0 ? this.buffer.length - unfinishedMarkerLength(this.buffer, CALL) : start;
        if (certain > 0) parts.push(this.buffer.slice(0, certain));
        this.buffer = this.buffer.slice(certain);
        if (start < 0) return parts;
        this.inCall = true;
      }
      const ended = this.call.push(this.buffer);
      this.buffer = ended?.rest ?? "";
      if (!ended) return parts;
      parts.push(readCall(ended.body));
      this.inCall = false;
    }
  }

  /** A call's own end, `<|call|>`, ends the reply, so that is when most calls are known to be whole. */
  finish(cutOff: boolean): ReplyPart[] {
    if (!this.inCall) return this.buffer ? [this.buffer] : [];
    return cutOff ? [] : [readCall(this.call.take())];
  }
}

function readCall(call: string): ReplyPart {
  const body = call.indexOf(MESSAGE);
  if (body < 0) return call;
  const name = call.slice(CALL.length, body).replace(/^functions\./, "");
  return { name, arguments: call.slice(body + MESSAGE.length).trim() || "{}" };
}
