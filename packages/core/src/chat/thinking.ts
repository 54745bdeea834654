import type { ThinkingMarkers, ThinkingReader } from "../contracts/chat-format.js";
import { unfinishedMarkerLength } from "./text-stream.js";

/** The tag that opens a reply's thinking. */
export const THINK = "<think>";
/** The tag that closes it. */
export const END_THINK = "</think>";

/** The usual markers, and those that rows and hosted models use whatever the model's own are. */
export const THINK_TAGS: ThinkingMarkers = { open: THINK, close: END_THINK, padding: "\n", gap: "\n\n" };

/** Whether a reply starts inside a thinking block that its prompt opened, may open one, or has none. */
export type ThinkingStart = "open" | "optional" | "none";

/** How the reply to a prompt starts, for a template that knows of thinking. */
export function thinkingAfter(prompt: string, { open, close }: ThinkingMarkers): ThinkingStart {
  const end = prompt.trimEnd();
  return end.endsWith(open) ? "open" : end.endsWith(close) ? "none" : "optional";
}

/**
 * Takes the thinking off the start of one reply. Line breaks beside the tags are the template's, and belong
 * to neither part. The result does not depend on how the text is cut into pushes.
 */
export class ThinkingParser implements ThinkingReader {
  /** The thinking that is certain so far. */
  text = "";
  /** How many pushes the block took, with its tags. */
  pushes = 0;
  private state: "start" | "thinking" | "gap" | "answer";
  /** Space that counts only if text follows. It is apart from `held`, so that no push reads it again. */
  private blank = "";
  private held = "";
  private seen = 0;

  constructor(
    start: ThinkingStart,
    private readonly markers: Pick<ThinkingMarkers, "open" | "close"> = THINK_TAGS,
  ) {
    this.state = start === "open" ? "thinking" : start === "optional" ? "start" : "answer";
  }

  /** Takes the reply's next text, and returns the part that is now certain to be the answer's. */
  push(text: string): string {
    if (this.state === "answer") return text;
    this.seen++;
    this.held += text;
    if (this.state === "start") this.open();
    if (this.state === "thinking") this.think();
    if (this.state === "gap") {
      this.held = this.held.replace(/^\n+/, "");
      if (this.held) this.state = "answer";
    }
    return this.state === "answer" ? this.held : "";
  }

  /** The rest of the answer. `cutOff` says that the token limit ended the reply, which drops half a tag. */
  finish(cutOff: boolean): string {
    const { blank, held } = this;
    if (this.state === "thinking" && !cutOff && held && !held.endsWith("\n")) this.text += blank + held;
    return this.state === "start" && !(cutOff && held) ? blank + held : "";
  }

  private open(): void {
    const start = this.held.trimStart();
    this.blank += this.held.slice(0, this.held.length - start.length);
    this.held = start;
    const { open } = this.markers;
    if (start.startsWith(open)) {
      this.held = start.slice(open.length);
      this.blank = "";
      this.state = "thinking";
    } else if (!open.startsWith(start)) {
      this.held = this.blank + start;
      this.state = "answer";
    }
  }

  private think(): void {
    this.pushes = this.seen;
    const held = this.text ? this.held : this.held.replace(/^\n+/, "");
    const { close } = this.markers;
    const end = held.indexOf(close);
    const untagged = end < 0 ? held.length - unfinishedMarkerLength(held, close) : end;
    let certain = untagged;
    while (held[certain - 1] === "\n") certain--;
    if (certain > 0) {
      this.text += this.blank + held.slice(0, certain);
      this.blank = "";
    }
    this.blank += held.slice(certain, untagged);
    this.held = held.slice(end < 0 ? untagged : end + close.length);
    if (end >= 0) this.state = "gap";
  }
}
