import { type FileHandle, rm } from "node:fs/promises";
import { join } from "node:path";
import { writeAtomically } from "../atomic-file.js";
import { PRIVATE_FILE, readRange, withFile, zeroRange } from "./file-access.js";
import { bodyOf, decodeFrame, type Frame, HEADER_BYTES, type Key, PEEK_BYTES } from "./frame.js";
import { scanFrames } from "./scan.js";
import { FileIndex, MemoryIndex, type Summary } from "./segment-index.js";

/** A record's sequence number is its segment's number times this, plus its offset. */
export const SEGMENT_SPAN = 2 ** 32;
/** Each wait for a file costs a turn of the event loop, and a busy server's turns are long. */
const READS_AT_ONCE = 32;

/** One log file, and its index. A file that has been removed reads as empty. */
export class Segment {
  readonly path: string;
  /** The sequence number of its first record. */
  readonly base: number;
  private readonly indexPath: string;
  private index: MemoryIndex | FileIndex = new MemoryIndex();
  private distrustsIndexFile = false;
  private isDamaged = false;

  constructor(
    folder: string,
    readonly number: number,
    private readonly onWarning: (text: string) => void,
  ) {
    const stem = join(folder, String(number).padStart(8, "0"));
    this.path = `${stem}.log`;
    this.indexPath = `${stem}.index`;
    this.base = number * SEGMENT_SPAN;
  }

  get summary(): Readonly<Summary> {
    return this.index.summary;
  }

  /** The size of its files. */
  get bytes(): number {
    return this.summary.end + this.index.bytes;
  }

  /** Whether it has a sound index file, after which it gains no records. */
  get isSealed(): boolean {
    return this.index instanceof FileIndex;
  }

  /** Takes in what another process has written. */
  async refresh(): Promise<void> {
    const { index } = this;
    if (index instanceof FileIndex) return;
    const sealed = this.distrustsIndexFile ? undefined : await FileIndex.load(this.indexPath);
    this.index = sealed ?? (await this.extend(index));
  }

  /** Takes in a record that this process has written. */
  add(frame: Frame): void {
    if (this.index instanceof MemoryIndex) this.index.add(frame);
  }

  /** Visits the records that begin at `start` or later, and warns if any that the index has are missing. */
  async scan(start: number, visit: (frame: Frame) => void): Promise<void> {
    const { end } = this.summary;
    // Any other start may lie inside a record.
    let expected = start === 0 ? 0 : undefined;
    await withFile(this.path, "r", async (file) => {
      await scanFrames(file, start, end, (frame) => {
        if (expected !== undefined && frame.offset !== expected) this.reportDamage(expected);
        expected = frame.end;
        visit(frame);
      });
      if (expected !== undefined && expected !== end) this.reportDamage(expected);
    });
  }

  /** At least the number of an episode's records, from the index alone. */
  async mostRecordsOf(episode: Key): Promise<number> {
    return (await this.offsetsOf(episode)).length;
  }

  /** The headers of an episode's records that have not been erased, oldest first. */
  async framesOf(episode: Key): Promise<Frame[]> {
    const frames = await this.withOffsets(episode, "r", (file, offsets) =>
      Promise.all(offsets.map((offset) => peek(file, offset))),
    );
    return frames?.flatMap((frame) => (frame?.episode === episode && !frame.isErased ? frame : [])) ?? [];
  }

  /** A record's body, unless it is damaged or gone. */
  bodyAt(frame: Frame): Promise<Buffer | undefined> {
    return withFile(this.path, "r", (file) => this.readBody(file, frame));
  }

  /** The record at an offset, if there is one. */
  frameAt(offset: number): Promise<Frame | undefined> {
    return withFile(this.path, "r", (file) => peek(file, offset));
  }

  /** The newest response with a key, its own or its episode's, that has not been erased. */
  async findResponse(key: Key): Promise<Frame | undefined> {
    return this.withOffsets(key, "r", async (file, offsets) => {
      for (const offset of offsets.toReversed()) {
        const frame = await peek(file, offset);
        const matches = frame?.episode === key || frame?.response === key;
        if (matches && frame.kind === "response" && !frame.isErased) return frame;
      }
      return undefined;
    });
  }

  /** Visits an episode's records up to a sequence number, in order, and warns of those that are damaged. */
  async read(episode: Key, until: number, visit: (frame: Frame, body: Buffer) => unknown): Promise<void> {
    await this.withOffsets(episode, "r", async (file, offsets) => {
      const load = async (offset: number) => {
        const frame = await peek(file, offset);
        if (frame && (frame.episode !== episode || frame.isErased)) return undefined;
        const body = frame && (await this.readBody(file, frame));
        if (frame && body) return { frame, body };
        // It may have been erased while it was being read.
        if (!frame || !(await peek(file, offset))?.isErased) this.reportDamage(offset);
        return undefined;
      };
      const wanted = offsets.filter((offset) => this.base + offset <= until);
      for (let start = 0; start < wanted.length; start += READS_AT_ONCE) {
        const records = await Promise.all(wanted.slice(start, start + READS_AT_ONCE).map(load));
        for (const record of records) if (record) await visit(record.frame, record.body);
      }
    });
  }

  /** Overwrites an episode's payloads on disk. Gives the number of responses that were left. */
  async erase(episode: Key): Promise<number> {
    const erased = await this.withOffsets(episode, "r+", async (file, offsets) => {
      const frames: (Frame | undefined)[] = [];
      for (const offset of offsets) frames.push(await peek(file, offset));
      if (frames.includes(undefined)) await this.eraseUnreadable(file);
      const own = frames.flatMap((frame) => (frame?.episode === episode ? frame : []));
      // Newest first, so that a kill leaves no response without the one that it builds on. What looks erased
      // is overwritten too, since a power cut may have left it half done.
      for (const frame of own.toReversed()) await zeroRange(file, frame.offset + HEADER_BYTES, frame.end);
      await file.datasync();
      return own.filter(({ kind, isErased }) => kind === "response" && !isErased).length;
    });
    return erased ?? 0;
  }

  /** Flushes the log, and removes what belongs to no record: no deletion could find the text in that. */
  async settle(): Promise<void> {
    await withFile(this.path, "r+", async (file) => {
      if (this.isDamaged) await this.eraseUnreadable(file);
      if ((await file.stat()).size > this.summary.end) await file.truncate(this.summary.end);
      await file.datasync();
    });
  }

  /** Writes the index file of a segment that has been settled. */
  async seal(): Promise<void> {
    if (this.index instanceof FileIndex) return;
    await writeAtomically(this.indexPath, this.index.encode(), PRIVATE_FILE);
    this.index = (await FileIndex.load(this.indexPath)) ?? this.index;
  }

  async remove(): Promise<void> {
    await rm(this.indexPath, { force: true });
    await rm(this.path, { force: true });
  }

  /** Warns of the first damage found in this file. */
  reportDamage(offset: number): void {
    if (this.isDamaged) return;
    this.isDamaged = true;
    this.onWarning(`${this.path} is damaged at byte ${offset}. Records that cannot be read are left out.`);
  }

  private async readBody(file: FileHandle, { offset, end }: Frame): Promise<Buffer | undefined> {
    return end > this.summary.end ? undefined : bodyOf(await readRange(file, offset + HEADER_BYTES, end));
  }

  private async offsetsOf(key: Key): Promise<readonly number[]> {
    const offsets = await this.index.find(key);
    if (offsets) return offsets;
    const rebuilt = await this.extend(new MemoryIndex());
    this.distrustsIndexFile = true;
    this.index = rebuilt;
    return rebuilt.find(key);
  }

  private async withOffsets<T>(
    key: Key,
    flags: "r" | "r+",
    work: (file: FileHandle, offsets: readonly number[]) => Promise<T>,
  ): Promise<T | undefined> {
    const offsets = await this.offsetsOf(key);
    return offsets.length === 0 ? undefined : withFile(this.path, flags, (file) => work(file, offsets));
  }

  private async extend(index: MemoryIndex): Promise<MemoryIndex> {
    const add = (frame: Frame) => {
      if (frame.offset !== index.summary.end) this.reportDamage(index.summary.end);
      index.add(frame);
    };
    await withFile(this.path, "r", (file) => scanFrames(file, index.summary.end, Infinity, add));
    return index;
  }

  private async eraseUnreadable(file: FileHandle): Promise<void> {
    const gaps: [start: number, end: number][] = [];
    let end = 0;
    await scanFrames(file, 0, this.summary.end, (frame) => {
      if (frame.offset > end) gaps.push([end, frame.offset]);
      end = frame.end;
    });
    for (const gap of gaps) await zeroRange(file, ...gap);
    await zeroRange(file, end, this.summary.end);
  }
}

async function peek(file: FileHandle, offset: number): Promise<Frame | undefined> {
  return decodeFrame(await readRange(file, offset, offset + PEEK_BYTES), offset);
}
