import { CsvError, Parser } from "csv-parse";
import { InputError, messageOf } from "../../errors.js";
import { describeProblem } from "../../problems/problems.js";
import { meaningOf, TAUGHT_FIELDS } from "../field-names.js";
import type { RowDecoder } from "./row-decoder.js";
import { type Found, type ReadOptions, tooLarge } from "./stored-row.js";
import { TableColumns } from "./table-columns.js";
import { findHeader, MOST_COLUMNS, TABLE_SYNTAX, type TableHeader } from "./table-header.js";

const UNCLOSED = 'a cell opens with a double quote that is not closed. Write a quote inside a cell as "".';
const BACKSLASHED = 'a quoted cell has \\" for a quote. Write a quote inside a cell as "".';

/** Streams the rows of a CSV or TSV file. `head` is its first bytes, with which `chunks` also begins. */
export async function* readTable(
  file: string,
  head: Buffer,
  chunks: AsyncIterable<Buffer>,
  options: ReadOptions,
  decoder: RowDecoder,
): AsyncGenerator<Found[]> {
  const header = findHeader(head, /\.(tsv|tab|txt)(\.gz)?$/i.test(file) ? "\t" : ",");
  if (!header) {
    if (head.includes('"')) yield [{ file, line: 1, text: UNCLOSED }];
    return;
  }
  if (!/\.(csv|tsv|tab)(\.gz)?$/i.test(file) && !header.cells.some(meaningOf)) {
    const text =
      'this is not JSON Lines, JSON or Parquet, and no header names a column such as "prompt". ' +
      "If it is a table, end its name in .csv or .tsv.";
    yield [{ file, text }];
    return;
  }
  const line = 1 + countLineEnds(head.toString("latin1", 0, header.offset));
  if (header.hasTitle) {
    options.onWarning?.(
      `${file}:${line}: This line is taken for the header, and the text above it is left out.`,
    );
  }
  const reader = new TableReader(file, header, line, options, decoder);
  let skip = header.offset;
  for await (const chunk of chunks) {
    yield await reader.push(chunk.subarray(skip));
    if (reader.hasFailed) return;
    skip = Math.max(0, skip - chunk.length);
  }
  yield await reader.push();
}

/** Feeds the parser a chunk at a time, and keeps count of lines, which it miscounts under CRLF. */
class TableReader {
  /** True after a fault that leaves the rest of the file unreadable. */
  hasFailed = false;
  private readonly parser: Parser;
  private readonly found: Found[] = [];
  private readonly noticed = new Set<string>();
  private columns?: TableColumns;

  constructor(
    private readonly file: string,
    { delimiter, cells }: TableHeader,
    private line: number,
    private readonly options: ReadOptions,
    private readonly decoder: RowDecoder,
  ) {
    // Spaces are part of what a supervised row teaches, and programs do not quote a cell for their sake.
    const teaches = cells.some((name) => TAUGHT_FIELDS.includes(meaningOf(name) ?? ""));
    const isPadded = cells.slice(1).some((name) => name.startsWith(" "));
    this.parser = new Parser({
      ...TABLE_SYNTAX,
      delimiter,
      // One character for each byte, so that a row's bytes can be checked before they are decoded.
      encoding: "latin1",
      ltrim: isPadded,
      max_record_size: options.maxRowBytes,
      raw: true,
      on_record: (parsed: unknown) => {
        const { record, raw } = parsed as { record: string[]; raw: string };
        if (!this.hasFailed) this.take(record, raw, isPadded || !teaches);
        this.line += countLineEnds(raw);
        return null;
      },
    });
    // The callbacks of `write` and `end` are given the same error.
    this.parser.on("error", () => {});
  }

  /** The rows and problems that end in this chunk, or without one, at the end of the file. */
  async push(chunk?: Buffer): Promise<Found[]> {
    const error = await new Promise((done) =>
      chunk ? this.parser.write(chunk, done) : this.parser.end(done),
    );
    if (error && !this.hasFailed) {
      const code = error instanceof CsvError ? error.code : undefined;
      if (code === "CSV_QUOTE_NOT_CLOSED") this.report(UNCLOSED);
      else if (code === "CSV_MAX_RECORD_SIZE") this.report(`${tooLarge(this.options)} Is a quote left open?`);
      else this.report(messageOf(error));
      this.hasFailed = true;
    }
    return this.found.splice(0);
  }

  private take(record: readonly string[], raw: string, trims: boolean): void {
    try {
      if (record.length > MOST_COLUMNS) throw new InputError(`the row has more than ${MOST_COLUMNS} cells.`);
      const isAscii = !/[\x80-\xff]/.test(raw);
      const cells = record.map((parsed) => {
        const cell = parsed.startsWith('"') ? judgeQuotes(parsed, raw) : parsed;
        const text = isAscii ? cell : this.decoder.decode(Buffer.from(cell, "latin1"), this.line);
        return trims && text.trim() !== text && !isQuoted(cell, raw) ? text.trim() : text;
      });
      if (!this.columns) {
        this.columns = new TableColumns(cells, this.options.maxJsonDepth, (...what) => this.notice(...what));
        return;
      }
      const fields = this.columns.read(cells);
      if (fields) this.found.push({ fields, file: this.file, line: this.line });
    } catch (error) {
      if (!(error instanceof InputError)) throw error;
      this.report(error.message);
      this.hasFailed = !this.columns;
    }
  }

  private notice(kind: string, text: string): void {
    if (this.noticed.has(kind)) return;
    this.noticed.add(kind);
    this.options.onWarning?.(describeProblem({ file: this.file, line: this.line, text }));
  }

  private report(text: string): void {
    this.found.push({ file: this.file, line: this.line, text });
  }
}

function isQuoted(cell: string, raw: string): boolean {
  return raw.includes(`"${cell.replaceAll('"', '""')}"`);
}

/** The parser leaves a cell its opening quote if the cell does not end at the quote that closes it. */
function judgeQuotes(cell: string, raw: string): string {
  if (isQuoted(cell, raw)) return cell;
  const trimmed = cell.trimEnd();
  const inside = trimmed.slice(1, -1);
  if (trimmed !== cell && trimmed.endsWith('"') && isQuoted(inside, raw)) return inside;
  // The quote is never closed, and several rows have been run together.
  if (/[\r\n]/.test(cell)) throw new InputError(UNCLOSED);
  if (cell.endsWith('"') && cell.includes('\\"')) throw new InputError(BACKSLASHED);
  return cell;
}

function countLineEnds(text: string): number {
  return text.match(/\r\n|\r|\n/g)?.length ?? 0;
}
