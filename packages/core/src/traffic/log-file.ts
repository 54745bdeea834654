import { access, type FileHandle, open, rm } from "node:fs/promises";
import { dirname } from "node:path";
import { flush, writeAll } from "../atomic-file.js";
import { PRIVATE_FILE } from "./file-access.js";
import { encodeFrame, type Frame, type Label } from "./frame.js";
import { SEGMENT_SPAN, type Segment } from "./segment.js";

/** The segment that is being written. */
export class LogFile {
  /** The records that a power cut could still take. */
  unflushed: Frame[] = [];
  private flushedBytes = 0;
  private flushing?: Promise<void>;
  private flushFailure?: unknown;
  private isTorn = false;

  private constructor(
    readonly segment: Segment,
    private readonly file: FileHandle,
  ) {}

  /** Makes a segment's file, and puts its name on disk. */
  static async create(segment: Segment): Promise<LogFile> {
    const file = await open(segment.path, "wx", PRIVATE_FILE);
    try {
      await flush(dirname(segment.path));
    } catch (error) {
      await file.close();
      await rm(segment.path, { force: true });
      throw error;
    }
    return new LogFile(segment, file);
  }

  /** True once nothing may be added. A reader may have seen a failed write, so its place is not reused. */
  get isBroken(): boolean {
    return this.isTorn || this.flushFailure !== undefined;
  }

  /** Hands records to the operating system, which a kill cannot undo. Calls must not overlap. */
  async append(records: readonly { label: Label; body: Buffer }[]): Promise<void> {
    const start = this.segment.summary.end;
    let end = start;
    const encoded = records.map(({ label, body }) => {
      const record = encodeFrame(label, body, end);
      end = record.frame.end;
      return record;
    });
    if (end >= SEGMENT_SPAN) throw new Error("The records are too large for one file.");
    try {
      await writeAll(this.file, Buffer.concat(encoded.map(({ bytes }) => bytes)), start);
    } catch (error) {
      this.isTorn = (await this.file.stat().catch(() => undefined))?.size !== start;
      throw error;
    }
    for (const { frame } of encoded) {
      this.segment.add(frame);
      this.unflushed.push(frame);
    }
  }

  /** Waits until all that has been appended is on disk. Callers that wait together share one flush. */
  async flush(): Promise<void> {
    const { end } = this.segment.summary;
    while (this.flushedBytes < end) {
      // After a failed flush, Linux drops the pages and lets the next one succeed.
      if (this.flushFailure !== undefined) throw this.flushFailure;
      this.flushing ??= this.flushOnce();
      await this.flushing;
    }
  }

  /** Flushes what it can. What it could not is left in `unflushed`. */
  async close(): Promise<void> {
    await this.flush().catch(() => {});
    await this.file.close().catch(() => {});
  }

  private async flushOnce(): Promise<void> {
    const { end } = this.segment.summary;
    try {
      await this.file.datasync();
      // A file that someone has removed still takes writes and flushes.
      await access(this.segment.path);
      this.flushedBytes = end;
      this.unflushed = this.unflushed.filter(({ offset }) => offset >= end);
    } catch (error) {
      this.flushFailure = error;
    } finally {
      this.flushing = undefined;
    }
  }
}
