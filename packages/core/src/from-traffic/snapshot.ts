import { createHash } from "node:crypto";
import { type FileHandle, open } from "node:fs/promises";
import { deserialize, serialize } from "node:v8";
import { brotliCompressSync, brotliDecompressSync, constants } from "node:zlib";
import { z } from "zod";
import { writeAtomically } from "../atomic-file.js";
import { Column } from "../data/column.js";
import { Spool } from "../data/spool.js";
import { lazyTasks } from "../data/task-list.js";
import type { StoredTasks } from "../data/task-store.js";
import { InputError } from "../errors.js";
import { refuseNewerFormat } from "../format-version.js";
import { parseJsonObject } from "../json-text.js";
import type { TrafficEpisode } from "../traffic/index.js";
import { hasFeedback } from "./choose.js";

const FORMAT_VERSION = 1;

/** The file is frames, each after its length: this header as JSON, then each episode, compressed. */
const headerSchema = z.object({
  formatVersion: z.literal(FORMAT_VERSION),
  /** A digest of the options that chose the episodes. */
  choice: z.string(),
  /** The digests of their tokenizers. */
  tokenizers: z.array(z.string()),
  episodes: z.int(),
  /** SHA-256 of the episodes' frames. */
  digest: z.string(),
});
const LENGTH_BYTES = 4;
const WRITE_BYTES = 2 ** 20;
/** Each turn repeats the turns before it, and a grammar's masks are as long as the vocabulary. */
const COMPRESSION = { params: { [constants.BROTLI_PARAM_QUALITY]: 2 } };

type Header = z.output<typeof headerSchema>;

/** A run's own copy of the episodes that it trains on, which no server can change. Memory holds its index. */
export class Snapshot {
  private readonly spool = new Spool();
  private readonly ends = new Column();
  private readonly hash = createHash("sha256");
  private readonly tokenizerSet = new Set<string>();

  /** How many of the episodes that were given to `add` have no feedback. */
  unrated = 0;

  /** See `Header.choice`. */
  constructor(public choice = "") {}

  /** The digests of the episodes' tokenizers. */
  get tokenizers(): string[] {
    return [...this.tokenizerSet].sort();
  }

  /** A stand-in for each episode, whose id is its index, for what counts and orders a run's rows. */
  get tasks(): StoredTasks {
    const tasks = lazyTasks(this.ends.length, (row) => ({ id: String(row), messages: [], metadata: {} }));
    return { ...tasks, digest: this.hash.copy().digest("hex"), marks: new Float64Array() };
  }

  /** Copies an episode in. */
  add(episode: TrafficEpisode): void {
    for (const { tokenizer } of episode.responses) this.tokenizerSet.add(tokenizer);
    if (!hasFeedback(episode)) this.unrated++;
    this.addFrame(brotliCompressSync(serialize(episode), COMPRESSION));
  }

  /** A new copy of an episode. */
  at(row: number): TrafficEpisode {
    return deserialize(brotliDecompressSync(this.frameAt(row)));
  }

  /** Writes the file, which appears whole or not at all. */
  save(path: string): Promise<void> {
    return writeAtomically(path, this.chunks());
  }

  /** Fills an empty snapshot from a file, and refuses one that has changed since it was written. */
  async load(path: string, signal: AbortSignal): Promise<void> {
    const file = await open(path, "r");
    let header: Header | undefined;
    try {
      for await (const frame of framesOf(file)) {
        signal.throwIfAborted();
        if (header) this.addFrame(frame);
        else header = parseHeader(frame, path);
        if (!header) break;
      }
    } finally {
      await file.close();
    }
    if (header?.digest !== this.tasks.digest) {
      throw new InputError(`${path} is damaged, so its run cannot be resumed.`);
    }
    this.choice = header.choice;
    for (const tokenizer of header.tokenizers) this.tokenizerSet.add(tokenizer);
  }

  /** Frees the copy. */
  close(): void {
    this.spool.close();
  }

  private addFrame(bytes: Buffer): void {
    this.hash.update(bytes);
    this.spool.append(bytes);
    this.ends.push(this.spool.length);
  }

  private frameAt(row: number): Buffer {
    return this.spool.read(row === 0 ? 0 : this.ends.get(row - 1), this.ends.get(row));
  }

  private *chunks(): Generator<Buffer> {
    const { choice, tokenizers } = this;
    const { length: episodes, digest } = this.tasks;
    const header: Header = { formatVersion: FORMAT_VERSION, choice, tokenizers, episodes, digest };
    let [parts, bytes] = [framed(Buffer.from(JSON.stringify(header))), 0];
    for (let row = 0; row < episodes; row++) {
      const frame = this.frameAt(row);
      parts.push(...framed(frame));
      bytes += frame.length;
      if (bytes < WRITE_BYTES) continue;
      yield Buffer.concat(parts);
      [parts, bytes] = [[], 0];
    }
    yield Buffer.concat(parts);
  }
}

function framed(bytes: Buffer): Buffer[] {
  const length = Buffer.alloc(LENGTH_BYTES);
  length.writeUInt32LE(bytes.length);
  return [length, bytes];
}

/** It ends at the first frame that is cut short. */
async function* framesOf(file: FileHandle): AsyncGenerator<Buffer> {
  const { size } = await file.stat();
  const read = async (start: number, length: number) =>
    (await file.read(Buffer.alloc(length), 0, length, start)).buffer;
  for (let start = LENGTH_BYTES; start <= size; ) {
    const length = (await read(start - LENGTH_BYTES, LENGTH_BYTES)).readUInt32LE();
    if (start + length > size) return;
    yield await read(start, length);
    start += length + LENGTH_BYTES;
  }
}

function parseHeader(frame: Buffer, path: string): Header | undefined {
  const json = parseJsonObject(frame.toString());
  refuseNewerFormat(json, path, FORMAT_VERSION);
  return headerSchema.safeParse(json).data;
}
