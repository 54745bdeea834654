import { TextDecoder } from "node:util";
import type { ThinkingReader } from "../contracts/chat-format.js";
import type { Bytes } from "./vocabulary.js";

const NON_ASCII = /[\x80-\xff]/;

/**
 * Turns a reply's bytes into text as they come, holding back half characters and what may begin a stop
 * string. With `thinking`, that parser keeps the thinking, in which a stop string means nothing.
 */
export class TextStream {
  /** Whether a stop string has appeared. Neither it nor anything after it is given out. */
  stopped = false;
  private decoder?: TextDecoder;
  private held = "";
  /** How much of each stop string the held text ends in. Its next search need go back no further. */
  private overlaps: readonly number[] = [];

  constructor(
    private readonly stops: readonly string[],
    private dropsFirstSpace: boolean,
    private readonly thinking?: ThinkingReader,
  ) {}

  /** Takes one token's bytes, and returns the text that is now certain. */
  push(bytes: Bytes): string {
    let text = bytes;
    if (this.decoder || NON_ASCII.test(bytes)) {
      this.decoder ??= new TextDecoder("utf-8", { ignoreBOM: true });
      text = this.decoder.decode(Buffer.from(bytes, "latin1"), { stream: true });
    }
    if (this.dropsFirstSpace && text) {
      this.dropsFirstSpace = false;
      if (text[0] === " ") text = text.slice(1);
    }
    return this.beforeStop(this.thinking ? this.thinking.push(text) : text);
  }

  /** The text still held at the end. A character that the token limit cut in half is left out. */
  finish(cutOff: boolean): string {
    const rest = this.thinking?.finish(cutOff);
    return (rest ? this.beforeStop(rest) : "") + this.held;
  }

  private beforeStop(text: string): string {
    if (this.stops.length === 0) return text;

    const pending = this.held + text;
    const starts = this.stops.map((_, i) => this.held.length - (this.overlaps[i] ?? 0));
    const found = this.stops.map((stop, i) => pending.indexOf(stop, starts[i])).filter((index) => index >= 0);
    if (found.length > 0) {
      this.stopped = true;
      this.held = "";
      this.overlaps = [];
      return pending.slice(0, Math.min(...found));
    }
    this.overlaps = this.stops.map((stop, i) => unfinishedMarkerLength(pending.slice(starts[i]), stop));
    const certain = pending.length - Math.max(...this.overlaps);
    this.held = pending.slice(certain);
    return pending.slice(0, certain);
  }
}

/** The length of the longest end of `text` that is the start, and not the whole, of `marker`. */
export function unfinishedMarkerLength(text: string, marker: string): number {
  let start = text.indexOf(marker[0], Math.max(0, text.length - marker.length + 1));
  while (start >= 0 && !marker.startsWith(text.slice(start))) start = text.indexOf(marker[0], start + 1);
  return start < 0 ? 0 : text.length - start;
}
