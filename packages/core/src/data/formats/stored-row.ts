import type { Problem } from "../../problems/problems.js";

/** A row as it is stored, and where. */
export interface SourceRow {
  readonly fields: Record<string, unknown>;
  readonly file: string;
  /** The line that it starts on, from 1. In Parquet, the row's number. */
  readonly line: number;
}

/** What a format's reader finds, in the order of the file. */
export type Found = SourceRow | Problem;

/** What every format's reader is given. */
export interface ReadOptions {
  readonly maxRowBytes: number;
  readonly maxJsonDepth: number;
  readonly onWarning?: (text: string) => void;
}

/** The problem with a row past the limit of size. */
export function tooLarge({ maxRowBytes }: Pick<ReadOptions, "maxRowBytes">): string {
  return `the row is larger than the limit of ${maxRowBytes} bytes (--max-row-bytes).`;
}

/** The problem with a row past the limit of nesting. */
export function tooDeep({ maxJsonDepth }: Pick<ReadOptions, "maxJsonDepth">): string {
  return `the row nests deeper than the limit of ${maxJsonDepth} (--max-json-depth).`;
}
