import { randomUUID } from "node:crypto";
import {
  accessSync,
  closeSync,
  constants,
  openSync,
  readSync,
  statfsSync,
  unlinkSync,
  writeSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { InputError, messageOf } from "../errors.js";

const MEMORY_VARIABLE = "ESPALIER_DATA_MEMORY_MIB";
const DEFAULT_MEMORY_MIB = 16;
/** The least that is read from the file at once, so that a pass in order makes few system calls. */
const READ_BYTES = 2 ** 15;
const LINUX_TMPFILE = 0o20000000 | constants.O_DIRECTORY;
const TMPFS_TYPE = 0x01021994;

/**
 * Bytes that are appended and then read back in any order. They stay in memory while they are few, and else
 * go to a file that has no name, so that nothing can change it and the system frees it however we end.
 */
export class Spool {
  /** The bytes that follow the file's. Its pages cost nothing until they are written. */
  private readonly tail = Buffer.allocUnsafeSlow(memoryBytes());
  private tailLength = 0;
  private file?: { readonly descriptor: number; readonly folder: string };
  private fileLength = 0;
  private window = { start: 0, bytes: Buffer.alloc(0) };
  private isClosed = false;

  get length(): number {
    return this.fileLength + this.tailLength;
  }

  append(bytes: Buffer): void {
    if (this.tailLength + bytes.length > this.tail.length) {
      this.write(this.tail.subarray(0, this.tailLength));
      this.tailLength = 0;
    }
    if (bytes.length > this.tail.length) this.write(bytes);
    else this.tailLength += bytes.copy(this.tail, this.tailLength);
  }

  /** Bytes that were appended by one call. They are a view, to be used before the next `append`. */
  read(start: number, end: number): Buffer {
    if (this.isClosed) throw new InputError("The data cannot be read once its command has ended.");
    if (!this.file || start >= this.fileLength) {
      return this.tail.subarray(start - this.fileLength, end - this.fileLength);
    }
    if (start < this.window.start || end > this.window.start + this.window.bytes.length) {
      const bytes = Buffer.allocUnsafe(Math.min(Math.max(end - start, READ_BYTES), this.fileLength - start));
      for (let done = 0; done < bytes.length; ) {
        const count = readSync(this.file.descriptor, bytes, done, bytes.length - done, start + done);
        if (count === 0) throw new Error(`The copy of the data in ${this.file.folder} has been cut short.`);
        done += count;
      }
      this.window = { start, bytes };
    }
    return this.window.bytes.subarray(start - this.window.start, end - this.window.start);
  }

  /** Frees the file. It may be called twice. */
  close(): void {
    if (this.file && !this.isClosed) closeSync(this.file.descriptor);
    this.isClosed = true;
  }

  private write(bytes: Buffer): void {
    const folder = this.file?.folder ?? folderOnDisk();
    try {
      this.file ??= { descriptor: openNameless(folder), folder };
      for (let done = 0; done < bytes.length; ) done += writeSync(this.file.descriptor, bytes, done);
    } catch (cause) {
      throw new Error(
        `Cannot keep a working copy of the data in ${folder}: ${messageOf(cause)}. ` +
          "Set TMPDIR to a folder with room for the rows, uncompressed.",
        { cause },
      );
    }
    this.fileLength += bytes.length;
  }
}

function memoryBytes(): number {
  const mib = Number(process.env[MEMORY_VARIABLE] || DEFAULT_MEMORY_MIB);
  if (mib >= 0 && mib <= 4095) return Math.floor(mib * 2 ** 20);
  throw new InputError(`${MEMORY_VARIABLE} must be a number from 0 to 4095.`);
}

/** A folder for large temporary files. Many systems keep /tmp in memory. */
export function folderOnDisk(): string {
  try {
    if (process.env.TMPDIR || statfsSync(tmpdir()).type !== TMPFS_TYPE) return tmpdir();
    accessSync("/var/tmp", constants.W_OK);
    return "/var/tmp";
  } catch {
    return tmpdir();
  }
}

function openNameless(folder: string): number {
  try {
    if (process.platform === "linux") return openSync(folder, LINUX_TMPFILE | constants.O_RDWR, 0o600);
  } catch {
    // Not every file system has such files. If the folder is at fault, the other way says so too.
  }
  const path = join(folder, `espalier-${randomUUID()}`);
  const descriptor = openSync(path, "wx+", 0o600);
  unlinkSync(path);
  return descriptor;
}
