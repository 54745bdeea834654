import { isUtf8 } from "node:buffer";
import { type FileHandle, open } from "node:fs/promises";
import { asyncBufferFromFile, parquetMetadataAsync, parquetSchema } from "hyparquet";
import { messageOf } from "../../errors.js";
import { exactInteger } from "./json-values.js";
import { ParquetColumn } from "./parquet-column.js";
import { type Found, type ReadOptions, tooLarge } from "./stored-row.js";

const BATCH_ROWS = 1024;
const BATCH_BYTES = 4 * 2 ** 20;

/** Streams the rows of the Parquet file at `path`, with one page of each column in memory at a time. */
export async function* readParquet(
  file: string,
  path: string,
  options: ReadOptions,
): AsyncGenerator<Found[]> {
  let handle: FileHandle | undefined;
  try {
    const metadata = await parquetMetadataAsync(await asyncBufferFromFile(path));
    const root = parquetSchema(metadata);
    if (root.children.length === 0) throw new Error("it has no columns");
    handle = await open(path);
    const opened = { handle, bytes: (await handle.stat()).size };
    let line = 0;
    for (const group of metadata.row_groups) {
      const readers = root.children.map((column) => new ParquetColumn(opened, root, column, group));
      const rows = Number(group.num_rows);
      const most = Math.min(BATCH_ROWS, Math.ceil((BATCH_BYTES * rows) / Number(group.total_byte_size)) || 1);
      for (let first = 0; first < rows; first += most) {
        const length = Math.min(most, rows - first);
        const columns: ArrayLike<unknown>[] = [];
        for (const reader of readers) columns.push(await reader.take(length));
        yield Array.from({ length }, (_, row) => {
          const size = { bytes: 0 };
          const stored = root.children.map(
            ({ element }, column) => [element.name, columns[column][row]] as const,
          );
          const fields = plainObject(stored, size);
          const place = { file, line: ++line };
          return size.bytes > options.maxRowBytes
            ? { ...place, text: tooLarge(options) }
            : { fields, ...place };
        });
      }
    }
  } catch (error) {
    yield [{ file, text: `cannot be read as Parquet (${messageOf(error)}). Is it damaged or cut short?` }];
  } finally {
    await handle?.close();
  }
}

/** The number of rows, from the file's footer alone. Undefined if that cannot be read. */
export async function countParquetRows(path: string): Promise<number | undefined> {
  try {
    return Number((await parquetMetadataAsync(await asyncBufferFromFile(path))).num_rows);
  } catch {
    return undefined;
  }
}

/** A column has a place in every row, so null is how Parquet says that a field is absent. */
function plainObject(entries: readonly (readonly [string, unknown])[], size: { bytes: number }) {
  const converted = entries.map(([key, value]) => [key, plain(value, size)] as const);
  return Object.fromEntries(converted.filter(([, value]) => value !== null));
}

/** The value as JSON would hold it. Adds to `size` the bytes of its text. */
function plain(value: unknown, size: { bytes: number }): unknown {
  if (value === null || value === undefined) return null;
  if (typeof value === "string") size.bytes += Buffer.byteLength(value);
  if (typeof value === "bigint") return exactInteger(value);
  if (typeof value === "number" && !Number.isFinite(value)) return Number.isNaN(value) ? null : String(value);
  if (typeof value !== "object") return value;
  if (value instanceof Date) return value.toJSON();
  if (value instanceof Uint8Array) {
    return plain(Buffer.from(value).toString(isUtf8(value) ? "utf8" : "base64"), size);
  }
  if (Symbol.iterator in value) return Array.from(value as Iterable<unknown>, (item) => plain(item, size));
  return plainObject(Object.entries(value), size);
}
