import {
  type ReplyParser,
  type ReplyPart,
  type ToolSyntax,
  unfinishedMarkerLength,
} from "../../../core/src/index.js";
import { CallText } from "./call-text.js";

/** Calls that follow the content in one section: `begin (callBegin label separator JSON callEnd)+ end`. */
export interface CallSections {
  readonly begin: string;
  readonly callBegin: string;
  readonly separator: string;
  readonly callEnd: string;
  readonly end: string;
  /** An EBNF expression for the label of a call to this tool. */
  label(name: string): string;
  /** The tool that a label names. */
  nameIn(label: string): string;
}

/** The five tokens of a section. */
export function sectionMarkers({ begin, callBegin, separator, callEnd, end }: CallSections): string[] {
  return [begin, callBegin, separator, callEnd, end];
}

/** The grammar and the parser of such calls. */
export function sectionSyntax(sections: CallSections): ToolSyntax {
  const [begin, callBegin, separator, callEnd, end] = sectionMarkers(sections).map((text) =>
    JSON.stringify(text),
  );
  return {
    opening: { tag: sections.begin, text: sections.begin + sections.callBegin },
    parser: () => new SectionParser(sections),
    grammar(tools, { parallel }) {
      const choices = tools.map(({ name, rule }) => `${sections.label(name)} ${separator} ${rule}`);
      const call = `${callBegin} (${choices.join(" | ")}) ${callEnd}`;
      return `${begin} ${call} ${parallel ? `(${call})* ` : ""}${end}`;
    },
  };
}

/** Content keeps its whitespace, as the templates do. What is in a section and is no call is content too. */
class SectionParser implements ReplyParser {
  private state: "content" | "section" | "call" = "content";
  private buffer = "";
  /** What has come in a section since its last marker, and is not the start of another. */
  private between = "";
  private readonly call: CallText;

  constructor(private readonly sections: CallSections) {
    this.call = new CallText(sections.callEnd);
  }

  push(text: string): ReplyPart[] {
    this.buffer += text;
    const parts: ReplyPart[] = [];
    while (this.advance(parts));
    return parts.filter((part) => part !== "");
  }

  finish(cutOff: boolean): ReplyPart[] {
    if (cutOff) return [];
    const parts: ReplyPart[] = [];
    while (this.state === "call") {
      const { body, rest } = this.call.endAtAnyMarker() ?? { body: this.call.take(), rest: "" };
      this.buffer = rest;
      this.closeCall(parts, body);
      while (this.advance(parts));
    }
    parts.push(this.state === "content" ? this.buffer : (this.between + this.buffer).trim());
    return parts.filter((part) => part !== "");
  }

  /** Consumes what it can in the current state, and says whether the state changed. */
  private advance(parts: ReplyPart[]): boolean {
    const { buffer } = this;
    const { begin } = this.sections;
    if (this.state === "call") {
      const ended = this.call.push(buffer);
      this.buffer = ended?.rest ?? "";
      if (ended) this.closeCall(parts, ended.body);
      return ended !== undefined;
    }
    if (this.state === "content") {
      const found = buffer.indexOf(begin);
      const certain = found < 0 ? buffer.length - unfinishedMarkerLength(buffer, begin) : found;
      parts.push(buffer.slice(0, certain));
      this.buffer = buffer.slice(found < 0 ? certain : found + begin.length);
      if (found >= 0) this.state = "section";
      return found >= 0;
    }
    return this.advanceInSection(parts);
  }

  private advanceInSection(parts: ReplyPart[]): boolean {
    const { buffer } = this;
    const { callBegin, end } = this.sections;
    for (let at = 0; at < buffer.length; at++) {
      const calls = buffer.startsWith(callBegin, at);
      if (!calls && !buffer.startsWith(end, at)) continue;
      parts.push((this.between + buffer.slice(0, at)).trim());
      this.between = "";
      this.buffer = buffer.slice(at + (calls ? callBegin : end).length);
      this.state = calls ? "call" : "content";
      return true;
    }
    const certain =
      buffer.length -
      Math.max(unfinishedMarkerLength(buffer, callBegin), unfinishedMarkerLength(buffer, end));
    this.between += buffer.slice(0, certain);
    this.buffer = buffer.slice(certain);
    return false;
  }

  /** One with a name is a call even if its arguments are malformed, so that the agent can say so. */
  private closeCall(parts: ReplyPart[], body: string): void {
    const { separator, end } = this.sections;
    const split = body.indexOf(separator);
    const name = split < 0 ? "" : this.sections.nameIn(body.slice(0, split).trim());
    let written = body.slice(split + separator.length).trim();
    if (written.endsWith(end)) written = written.slice(0, -end.length);
    parts.push(name ? { name, arguments: written || "{}" } : body);
    this.state = "section";
  }
}
