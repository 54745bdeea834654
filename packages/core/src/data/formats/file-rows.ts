import { createReadStream } from "node:fs";
import { pipeline } from "node:stream";
import { createGunzip } from "node:zlib";
import { errorCode } from "../../atomic-file.js";
import { messageOf } from "../../errors.js";
import { utf16Decoder } from "../text.js";
import { readJson } from "./json-rows.js";
import { RowDecoder } from "./row-decoder.js";
import type { Found, ReadOptions } from "./stored-row.js";

const HEAD_BYTES = 2 ** 16;
const UTF8_MARK = Buffer.from("\uFEFF");

/** What is often given by mistake, by how its bytes begin. */
const FOREIGN: readonly (readonly [readonly string[], string])[] = [
  [
    ["PK\x03\x04", "\xd0\xcf\x11\xe0"],
    'is a spreadsheet or a zip archive. Save it as "CSV UTF-8", or unpack it.',
  ],
  [["ARROW1", "\xff\xff\xff\xff"], "is an Arrow file. Write it as Parquet, with to_parquet in datasets."],
  [["\x28\xb5\x2f\xfd", "\xfd7zXZ", "BZh9"], "is compressed, but not with gzip. Decompress it."],
  [["PAR1"], "is Parquet inside gzip. Decompress it."],
  [["\xff\xfe\0\0", "\0\0\xfe\xff"], "is UTF-32 text. Save it as UTF-8."],
  [["version https://git-lfs"], "is a Git LFS pointer, and not the data. Run git lfs pull."],
  [["<!DOCTYPE", "<!doctype", "<html"], "is a web page, and not the data. Download the raw file."],
];

/** A stream whose first bytes can be looked at. `chunks` still begins with them. */
interface Peeked {
  readonly head: Buffer;
  readonly chunks: AsyncIterable<Buffer>;
}

/** Streams the rows and problems of the file at `path`, in any format. `file` names it in them. */
export async function* readFileRows(
  file: string,
  path: string,
  options: ReadOptions,
): AsyncGenerator<Found[]> {
  const stream = createReadStream(path);
  try {
    let bytes = await peek(stream);
    if (startsWith(bytes, "PAR1")) {
      yield* (await import("./parquet-rows.js")).readParquet(file, path, options);
      return;
    }
    // An error reaches the reader through the last stream, so the callback has nothing to do.
    if (startsWith(bytes, "\x1f\x8b")) bytes = await peek(pipeline(bytes.chunks, createGunzip(), () => {}));
    const foreign = FOREIGN.find(([starts]) => starts.some((start) => startsWith(bytes, start)));
    if (foreign) {
      yield [{ file, text: `this ${foreign[1]}` }];
      return;
    }
    const { head, chunks } = await peek(asUtf8(bytes));
    const decoder = new RowDecoder(file, bytes.head, options.onWarning);
    if (isJson(file, head)) yield* readJson(file, chunks, options, decoder);
    else yield* (await import("./table-rows.js")).readTable(file, head, chunks, options, decoder);
  } catch (error) {
    const code = errorCode(error);
    if (code === undefined) throw error;
    yield [{ file, text: explain(code, error) }];
  } finally {
    stream.destroy();
  }
}

/** The number of rows, if the format tells it without their being read. */
export async function knownRowCount(file: string, path: string): Promise<number | undefined> {
  return /\.parquet$/i.test(file) ? (await import("./parquet-rows.js")).countParquetRows(path) : undefined;
}

function isJson(file: string, head: Buffer): boolean {
  if (/\.(jsonl?|ndjson)(\.gz)?$/i.test(file)) return true;
  return /^\s*(\[\s*)?\{\s*["}]/.test(head.toString("latin1", 0, 1024));
}

async function peek(source: AsyncIterable<Buffer>): Promise<Peeked> {
  const iterator = source[Symbol.asyncIterator]();
  let head = Buffer.alloc(0);
  while (head.length < HEAD_BYTES) {
    const next = await iterator.next();
    if (next.done) break;
    head = Buffer.concat([head, next.value]);
  }
  async function* chunks() {
    yield head;
    yield* { [Symbol.asyncIterator]: () => iterator };
  }
  return { head, chunks: chunks() };
}

function startsWith({ head }: Peeked, start: string): boolean {
  return head.toString("latin1", 0, start.length) === start;
}

/** The text as UTF-8, without a byte order mark. */
async function* asUtf8({ head, chunks }: Peeked): AsyncGenerator<Buffer> {
  const decoder = utf16Decoder(head);
  let skip = head.subarray(0, UTF8_MARK.length).equals(UTF8_MARK) ? UTF8_MARK.length : 0;
  for await (const chunk of chunks) {
    yield decoder ? Buffer.from(decoder.decode(chunk, { stream: true })) : chunk.subarray(skip);
    skip = 0;
  }
  decoder?.decode();
}

function explain(code: string, error: unknown): string {
  if (code.startsWith("Z_")) return `its gzip data is damaged or cut short (${messageOf(error)}).`;
  if (code === "ERR_ENCODING_INVALID_ENCODED_DATA")
    return "it starts as UTF-16 text, but is not. Save it as UTF-8.";
  return `cannot be read: ${messageOf(error)}.`;
}
