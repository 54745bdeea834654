import { InputError } from "../../errors.js";
import { isJsonObject } from "../../json-text.js";
import { meaningOf } from "../field-names.js";
import { explainBadJson, parseJson } from "./json-values.js";
import { RowDecoder } from "./row-decoder.js";
import { type Found, type ReadOptions, tooDeep, tooLarge } from "./stored-row.js";

const [QUOTE, BACKSLASH, COMMA, COLON, CR, LF] = Buffer.from('"\\,:\r\n');
const [OPEN_OBJECT, CLOSE_OBJECT, OPEN_ARRAY, CLOSE_ARRAY] = Buffer.from("{}[]");
const SPACE = 0x20;
// Files joined with `cat` have a byte order mark wherever one of them began.
const BETWEEN_ROWS = new Set(Buffer.from(" \t\r\n,\uFEFF"));
const WRAPPER_KEY = /^(data|rows|tasks|examples|items|records|questions)$/i;
const NOT_ROWS: Record<string, string> = {
  "`": "this is a Markdown code fence. Take out the lines of ```.",
  "/": "JSON has no comments. Take this line out.",
  "#": "JSON has no comments. Take this line out.",
};

/** Streams the rows of JSON Lines, an array of objects, or one object around such an array. */
export async function* readJson(
  file: string,
  chunks: AsyncIterable<Buffer>,
  options: ReadOptions,
  decoder: RowDecoder,
): AsyncGenerator<Found[]> {
  const splitter = new JsonRowSplitter(file, options, decoder);
  // The first row waits for a second, since an object that is alone in its file may be a wrapper.
  let first: Found[] | undefined = [];
  for await (const chunk of chunks) {
    const found: Found[] = [...(first ?? []), ...splitter.push(chunk)];
    first = first && found.length < 2 ? found : undefined;
    if (!first) yield found;
  }
  yield [...(first ?? []).flatMap(unwrapped), ...splitter.finish()];
}

function unwrapped(found: Found): Found[] {
  if (!("fields" in found) || !/\.json(\.gz)?$/i.test(found.file)) return [found];
  const keys = Object.keys(found.fields);
  const [key, ...others] = keys.filter((name) => WRAPPER_KEY.test(name));
  const rows = found.fields[key];
  const isRow = others.length > 0 || keys.some((name) => meaningOf(name) && meaningOf(name) !== "metadata");
  if (isRow || !Array.isArray(rows) || !rows.every(isJsonObject)) return [found];
  return rows.map((fields) => ({ ...found, fields }));
}

/**
 * Cuts bytes into top-level JSON objects, so that JSON Lines, an array and indented objects are all read
 * in bounded memory, and every row knows its line. `JSON.parse` judges what is inside a row. After a row
 * whose end cannot be found, it goes on from the next brace that is indented no further than that row.
 */
export class JsonRowSplitter {
  private array: "unknown" | "none" | "open" | "closed" = "unknown";
  private found: Found[] = [];
  private line = 1;
  /** Where the line began, counted from the start of the present chunk. */
  private lineStart = 0;
  private afterCr = false;
  private rowLine = 1;
  private rowColumn = 0;
  private pieces: Buffer[] = [];
  private rowBytes = 0;
  private depth = 0;
  private inString = false;
  private escaped = false;
  private previousToken = 0;
  private skipping = false;

  constructor(
    private readonly file: string,
    private readonly limits: ReadOptions,
    private readonly decoder = new RowDecoder(file, Buffer.alloc(0), limits.onWarning),
  ) {}

  /** The rows and problems that end in this chunk. */
  push(chunk: Buffer): Found[] {
    let start = 0;
    for (let at = 0; at < chunk.length; at++) {
      const byte = chunk[at];
      if (this.inString && byte > QUOTE && byte !== BACKSLASH && !this.escaped) continue;
      if (this.depth > 0 && this.endsRow(byte)) this.parseRow(chunk.subarray(start, at + 1));
      else if (this.depth === 0) {
        start = at;
        this.betweenRows(byte, at - this.lineStart);
      }
      if (byte === CR || byte === LF) {
        if (byte === CR || !this.afterCr || at !== this.lineStart) this.line++;
        this.afterCr = byte === CR;
        this.lineStart = at + 1;
      }
    }
    this.lineStart -= chunk.length;
    if (this.depth > 0) this.keep(chunk.subarray(start));
    return this.found.splice(0);
  }

  /** The problem, if the file ended early. */
  finish(): Found[] {
    if (this.depth > 0) this.abandon("the file ends before this row does. Was it cut short?");
    if (this.array === "open" && !this.skipping) {
      this.report("the array has no closing ]. Was the file cut short?");
    }
    return this.found.splice(0);
  }

  private betweenRows(byte: number, column: number): void {
    if (this.skipping && (byte !== OPEN_OBJECT || column > this.rowColumn)) return;
    this.skipping = false;
    if (BETWEEN_ROWS.has(byte)) return;
    this.rowLine = this.line;
    if (byte === OPEN_ARRAY && this.array === "unknown") {
      this.array = "open";
    } else if (byte === CLOSE_ARRAY && this.array === "open") {
      this.array = "closed";
    } else if (byte === OPEN_OBJECT && this.array !== "closed") {
      if (this.array === "unknown") this.array = "none";
      // Rows that share a line, as in an array without spaces, say nothing about indentation.
      this.rowColumn = Math.min(column, 8);
      this.depth = 1;
      this.previousToken = byte;
    } else {
      if (this.array === "closed") this.rowColumn = -1;
      this.abandon(
        NOT_ROWS[String.fromCharCode(byte)] ??
          'expected a row such as {"prompt": "..."}. Use JSON Lines, or one array of objects.',
      );
    }
  }

  private endsRow(byte: number): boolean {
    if (this.inString) {
      if (byte === LF || byte === CR) {
        return this.abandon(
          "a string runs past the end of its line. Close it, or write the line break as \\n.",
        );
      }
      this.inString = this.escaped || byte !== QUOTE;
      this.escaped = !this.escaped && byte === BACKSLASH;
      return false;
    }
    if (byte <= SPACE) return false;
    // Without this, a row that lacks its last brace would swallow the rest of the file.
    const before = this.previousToken;
    if (byte === OPEN_OBJECT && before !== COLON && before !== COMMA && before !== OPEN_ARRAY) {
      return this.abandon("the row is not valid JSON: a closing bracket or a comma is missing.");
    }
    this.previousToken = byte;
    if (byte === QUOTE) this.inString = true;
    if (byte === CLOSE_OBJECT || byte === CLOSE_ARRAY) this.depth--;
    if ((byte === OPEN_OBJECT || byte === OPEN_ARRAY) && ++this.depth > this.limits.maxJsonDepth) {
      return this.abandon(tooDeep(this.limits));
    }
    return this.depth === 0;
  }

  private keep(piece: Buffer): boolean {
    this.pieces.push(piece);
    this.rowBytes += piece.length;
    return this.rowBytes <= this.limits.maxRowBytes || this.abandon(tooLarge(this.limits));
  }

  private parseRow(lastPiece: Buffer): void {
    if (!this.keep(lastPiece)) return;
    const bytes = this.pieces.length === 1 ? lastPiece : Buffer.concat(this.pieces);
    this.pieces = [];
    this.rowBytes = 0;
    let text = "";
    try {
      text = this.decoder.decode(bytes, this.rowLine);
      const fields = parseJson(text) as Record<string, unknown>;
      this.found.push({ fields, file: this.file, line: this.rowLine });
    } catch (error) {
      if (error instanceof InputError) this.report(error.message);
      else this.report(`the row is not valid JSON: ${explainBadJson(text, error)}`);
    }
  }

  private abandon(text: string): false {
    this.report(text);
    this.pieces = [];
    this.rowBytes = this.depth = 0;
    this.inString = this.escaped = false;
    this.skipping = true;
    return false;
  }

  private report(text: string): void {
    this.found.push({ file: this.file, line: this.rowLine, text });
  }
}
