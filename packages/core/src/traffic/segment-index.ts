import { readRange, withFile } from "./file-access.js";
import { checksum, type Frame, type Key } from "./frame.js";

const SUMMARY_FIELDS = ["end", "records", "feedbacks", "lastFeedback", "oldest", "newest"] as const;
/** The summary, the number of buckets, and a checksum of these and the filter. */
const HEAD_BYTES = 8 * SUMMARY_FIELDS.length + 8;
const KEYS_PER_BUCKET = 16;
const FILTER_BYTES_PER_BUCKET = 32;
const FILTER_PROBES = 8;
const BUCKET_BYTES = 12;
const ENTRY_BYTES = 10;

/**
 * What a segment holds, erased records included: where the last ends, how many there are, how many of them
 * are feedback, the offset of the last of those or -1, and the times of the oldest and the newest.
 */
export type Summary = Record<(typeof SUMMARY_FIELDS)[number], number>;

/** The index of a segment that has no index file yet. */
export class MemoryIndex {
  readonly summary: Summary = {
    end: 0,
    records: 0,
    feedbacks: 0,
    lastFeedback: -1,
    oldest: Infinity,
    newest: 0,
  };
  /** Its size on disk. */
  readonly bytes = 0;
  private readonly offsets = new Map<number, number[]>();

  add(frame: Frame): void {
    const { summary } = this;
    for (const key of frame.kind === "response" ? [frame.episode, frame.response] : [frame.episode]) {
      const tag = tagOf(key);
      if (!this.offsets.get(tag)?.push(frame.offset)) this.offsets.set(tag, [frame.offset]);
    }
    summary.end = frame.end;
    summary.records++;
    summary.oldest = Math.min(summary.oldest, frame.time);
    summary.newest = Math.max(summary.newest, frame.time);
    if (frame.kind !== "feedback") return;
    summary.feedbacks++;
    summary.lastFeedback = frame.offset;
  }

  /** The offsets, in order, of the records that may have a key. */
  async find(key: Key): Promise<readonly number[]> {
    return this.offsets.get(tagOf(key))?.slice() ?? [];
  }

  /** The bytes of an index file: a head, a Bloom filter, and a hash table's buckets and entries. */
  encode(): Buffer[] {
    const count = Math.floor(this.offsets.size / KEYS_PER_BUCKET) + 1;
    const filter = Buffer.alloc(count * FILTER_BYTES_PER_BUCKET);
    const buckets = Array.from({ length: count }, (): [tag: number, offset: number][] => []);
    for (const [tag, offsets] of this.offsets) {
      for (const bit of filterBits(tag, filter)) filter[bit >> 3] |= 1 << (bit & 7);
      for (const offset of offsets) buckets[tag % count].push([tag, offset]);
    }
    const table = Buffer.alloc(count * BUCKET_BYTES);
    const entries = Buffer.alloc((2 * this.summary.records - this.summary.feedbacks) * ENTRY_BYTES);
    let end = 0;
    for (const [number, bucket] of buckets.entries()) {
      const start = end;
      for (const [tag, offset] of bucket)
        end = entries.writeUInt32LE(offset, entries.writeUIntLE(tag, end, 6));
      table.writeUInt32LE(start, number * BUCKET_BYTES);
      table.writeUInt32LE(end, number * BUCKET_BYTES + 4);
      table.writeUInt32LE(checksum(entries.subarray(start, end), number + 1), number * BUCKET_BYTES + 8);
    }
    const head = Buffer.alloc(HEAD_BYTES);
    for (const [index, field] of SUMMARY_FIELDS.entries()) head.writeDoubleLE(this.summary[field], 8 * index);
    head.writeUInt32LE(count, HEAD_BYTES - 8);
    head.writeUInt32LE(headChecksum(head, filter), HEAD_BYTES - 4);
    return [head, filter, table, entries];
  }
}

/** The index of a finished segment. Only its filter is in memory, at two bytes a key. */
export class FileIndex {
  private constructor(
    private readonly path: string,
    readonly summary: Summary,
    private readonly filter: Buffer,
    /** Its size on disk. */
    readonly bytes: number,
  ) {}

  /** Undefined if the file is missing or damaged. */
  static load(path: string): Promise<FileIndex | undefined> {
    return withFile(path, "r", async (file) => {
      const { size } = await file.stat();
      const head = await readRange(file, 0, HEAD_BYTES);
      if (head.length < HEAD_BYTES) return undefined;
      const filterEnd = HEAD_BYTES + head.readUInt32LE(HEAD_BYTES - 8) * FILTER_BYTES_PER_BUCKET;
      if (filterEnd === HEAD_BYTES || filterEnd > size) return undefined;
      const filter = await readRange(file, HEAD_BYTES, filterEnd);
      if (head.readUInt32LE(HEAD_BYTES - 4) !== headChecksum(head, filter)) return undefined;
      const fields = SUMMARY_FIELDS.map((field, index) => [field, head.readDoubleLE(8 * index)]);
      return new FileIndex(path, Object.fromEntries(fields) as Summary, filter, size);
    });
  }

  /** As `MemoryIndex.find`, but undefined if the file turns out to be missing or damaged. */
  async find(key: Key): Promise<readonly number[] | undefined> {
    const { filter } = this;
    const tag = tagOf(key);
    if (!filterBits(tag, filter).every((bit) => filter[bit >> 3] & (1 << (bit & 7)))) return [];
    const count = filter.length / FILTER_BYTES_PER_BUCKET;
    const number = tag % count;
    const bucketAt = HEAD_BYTES + filter.length + number * BUCKET_BYTES;
    const entriesAt = HEAD_BYTES + filter.length + count * BUCKET_BYTES;
    return withFile(this.path, "r", async (file) => {
      const bucket = await readRange(file, bucketAt, bucketAt + BUCKET_BYTES);
      if (bucket.length < BUCKET_BYTES) return undefined;
      const [start, end] = [0, 4].map((at) => entriesAt + bucket.readUInt32LE(at));
      if (start > end || end > this.bytes) return undefined;
      const entries = await readRange(file, start, end);
      if (bucket.readUInt32LE(8) !== checksum(entries, number + 1)) return undefined;
      const offsets: number[] = [];
      for (let at = 0; at < entries.length; at += ENTRY_BYTES) {
        if (entries.readUIntLE(at, 6) === tag) offsets.push(entries.readUInt32LE(at + 6));
      }
      return offsets;
    });
  }
}

/** A key's first 48 bits. */
function tagOf(key: Key): number {
  return Number.parseInt(key.slice(0, 12), 16);
}

function filterBits(tag: number, filter: Buffer): number[] {
  const step = Math.floor(tag / 2 ** 24) | 1;
  const bits: number[] = [];
  for (let probe = 0; probe < FILTER_PROBES; probe++) {
    bits.push(((tag % 2 ** 24) + probe * step) % (8 * filter.length));
  }
  return bits;
}

function headChecksum(head: Buffer, filter: Buffer): number {
  return checksum(filter, checksum(head.subarray(0, HEAD_BYTES - 4)));
}
