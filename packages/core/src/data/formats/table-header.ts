import { type Info, type Options, parse } from "csv-parse/sync";
import { meaningOf } from "../field-names.js";

/** Where a table's header is, and how its cells are separated. */
export interface TableHeader {
  readonly delimiter: string;
  /** The byte at which it starts. */
  readonly offset: number;
  readonly cells: readonly string[];
  /** True if text other than a `sep=` line is above it. */
  readonly hasTitle: boolean;
}

/** As many as a spreadsheet has. */
export const MOST_COLUMNS = 2 ** 14;

/** How every table is cut into cells. Its reader judges stray quotes and the number of cells. */
export const TABLE_SYNTAX: Options = {
  record_delimiter: ["\r\n", "\n", "\r"],
  // Separators do not count against a record's size, so a row of them alone could fill the memory.
  ignore_last_delimiters: MOST_COLUMNS + 1,
  relax_column_count: true,
  relax_quotes: true,
};

const DELIMITERS = [",", "\t", ";", "|"];
const SAMPLE_LINES = 40;
const MOST_TITLE_LINES = 20;

interface Line {
  readonly offset: number;
  readonly cells: readonly string[];
  readonly filled: number;
  readonly afterBlank: boolean;
}

/**
 * Finds the header among a file's first bytes. Under each separator, the lines that could be one are ranked
 * by how many names with a meaning they have, and then by how well the lines below fit. The first wins ties.
 */
export function findHeader(head: Buffer, usualDelimiter: string): TableHeader | undefined {
  const declared = /^"?sep=(.)"?[,;\t]*(?:\r\n|\r|\n)/i.exec(head.toString("latin1", 0, 256));
  const delimiters = declared ? [declared[1]] : new Set([usualDelimiter, ...DELIMITERS]);
  let best: { header: TableHeader; rank: number } | undefined;
  for (const delimiter of delimiters) {
    const lines = sampleLines(head, declared?.[0].length ?? 0, delimiter);
    for (const [index, line] of lines.slice(0, MOST_TITLE_LINES).entries()) {
      const names = new Set(line.cells.flatMap((cell) => meaningOf(cell.replaceAll('"', "")) ?? [])).size;
      if (!couldBeHeader(line, names, lines.slice(0, index))) continue;
      const below = lines.slice(index + 1);
      const fitting = below.filter(({ cells }) => cells.length === line.cells.length).length;
      const fit = below.length === 0 ? 0.1 : 0.1 + (0.8 * fitting) / below.length;
      // Any file fits one column under a separator that it lacks.
      const rank = names + (line.filled > 1 ? fit : fit / 10);
      if (best && rank <= best.rank) continue;
      best = { rank, header: { delimiter, offset: line.offset, cells: line.cells, hasTitle: index > 0 } };
    }
  }
  return best?.header;
}

/** A row of data may hold the word "text" too, so the lines above must not look like a table themselves. */
function couldBeHeader(line: Line, names: number, above: readonly Line[]): boolean {
  if (above.length === 0 || names >= 2) return true;
  const widest = Math.max(...above.map(({ filled }) => filled));
  if (names === 1) return widest < line.filled || line.afterBlank;
  return widest < line.filled && (widest === 1 || line.afterBlank);
}

function sampleLines(head: Buffer, start: number, delimiter: string): Line[] {
  const options = { ...TABLE_SYNTAX, delimiter, info: true, to: SAMPLE_LINES, skip_records_with_error: true };
  const records = parse(head.subarray(start), options) as unknown as { record: string[]; info: Info }[];
  const hasText = (cell: string) => cell.trim() !== "";
  return records.flatMap(({ record: cells }, index) => {
    if (!cells.some(hasText)) return [];
    const previous = records[index - 1];
    // pandas gives its index column no name.
    const filled = 1 + cells.slice(1).filter(hasText).length;
    const afterBlank = previous !== undefined && !previous.record.some(hasText);
    return { offset: start + (previous?.info.bytes ?? 0), cells, filled, afterBlank };
  });
}
