import { type FileHandle, open } from "node:fs/promises";
import { BoundedCache } from "../../../core/src/index.js";

const NEWLINE = 0x0a;
const CHUNK_BYTES = 1 << 20;
/** Far longer than an episode of a million tokens. A longer line is taken for damage, and never held. */
const LONGEST_LINE_BYTES = 128 << 20;

/** By a file's path, size and time: where each of its lines ends. */
const lineEnds = new BoundedCache<readonly number[]>(1 << 21, (key, ends) => key.length + ends.length);

/** A step's file of episodes. A last line without its line break is torn, or still being written. */
export class StepFile {
  private knownEnds?: readonly number[];

  private constructor(
    private readonly handle: FileHandle,
    private readonly size: number,
    private readonly version: string,
  ) {}

  /** Opens a file for the length of `use`. */
  static async with<Result>(path: string, use: (file: StepFile) => Promise<Result>): Promise<Result> {
    const handle = await open(path);
    try {
      const { size, mtimeMs } = await handle.stat();
      return await use(new StepFile(handle, size, `${size} ${mtimeMs} ${path}`));
    } finally {
      await handle.close();
    }
  }

  /**
   * Calls `visit` with each line, or with undefined for one that is too long or that the file ends within.
   * `onChunk` is awaited after each read, and may throw to end the scan.
   */
  async scan(
    visit: (bytes: Buffer | undefined, line: number) => void,
    onChunk: () => Promise<void>,
  ): Promise<void> {
    let pieces: Buffer[] = [];
    let heldBytes = 0;
    let line = 0;
    for await (const chunk of this.chunks()) {
      let start = 0;
      for (let end = chunk.indexOf(NEWLINE); end >= 0; end = chunk.indexOf(NEWLINE, start)) {
        const last = chunk.subarray(start, end);
        if (heldBytes + last.length > LONGEST_LINE_BYTES) visit(undefined, ++line);
        else visit(heldBytes === 0 ? last : Buffer.concat([...pieces, last]), ++line);
        [pieces, heldBytes, start] = [[], 0, end + 1];
      }
      heldBytes += chunk.length - start;
      if (heldBytes <= LONGEST_LINE_BYTES) pieces.push(chunk.subarray(start));
      await onChunk();
    }
    if (heldBytes > 0) visit(undefined, ++line);
  }

  async lineCount(): Promise<number> {
    return (await this.ends()).length;
  }

  /** A line's bytes, counting from 1. Undefined if there is no such line, or it is too long. */
  async line(line: number): Promise<Buffer | undefined> {
    const ends = await this.ends();
    if (line < 1 || line > ends.length) return undefined;
    const start = line === 1 ? 0 : ends[line - 2] + 1;
    const length = ends[line - 1] - start;
    return length > LONGEST_LINE_BYTES ? undefined : this.read(start, length);
  }

  private async ends(): Promise<readonly number[]> {
    this.knownEnds ??= lineEnds.get(this.version) ?? (await this.findEnds());
    return this.knownEnds;
  }

  private async findEnds(): Promise<readonly number[]> {
    const ends: number[] = [];
    let offset = 0;
    for await (const chunk of this.chunks()) {
      for (let at = chunk.indexOf(NEWLINE); at >= 0; at = chunk.indexOf(NEWLINE, at + 1)) {
        ends.push(offset + at);
      }
      offset += chunk.length;
    }
    return lineEnds.get(this.version) ?? lineEnds.set(this.version, ends);
  }

  private async *chunks(): AsyncGenerator<Buffer> {
    for (let offset = 0; offset < this.size; offset += CHUNK_BYTES) {
      yield this.read(offset, Math.min(CHUNK_BYTES, this.size - offset));
    }
  }

  private async read(offset: number, length: number): Promise<Buffer> {
    const { buffer, bytesRead } = await this.handle.read(Buffer.allocUnsafe(length), 0, length, offset);
    return buffer.subarray(0, bytesRead);
  }
}
