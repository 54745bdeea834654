import { type FileHandle, open } from "node:fs/promises";
import { errorCode, writeAll } from "../atomic-file.js";

/** The mode of the store's files. */
export const PRIVATE_FILE = 0o600;
/** The mode of the store's folders. */
export const PRIVATE_FOLDER = 0o700;
const ZEROS = Buffer.alloc(2 ** 16);

/** Whether an error says that the disk, or the user's share of it, is full. */
export function isDiskFull(error: unknown): boolean {
  return errorCode(error) === "ENOSPC" || errorCode(error) === "EDQUOT";
}

/** Gives `work` an open file. Undefined if there is none, since retention may remove one at any time. */
export async function withFile<T>(
  path: string,
  flags: "r" | "r+",
  work: (file: FileHandle) => Promise<T>,
): Promise<T | undefined> {
  let file: FileHandle;
  try {
    file = await open(path, flags);
  } catch (error) {
    if (errorCode(error) === "ENOENT") return undefined;
    throw error;
  }
  try {
    return await work(file);
  } finally {
    await file.close();
  }
}

/** The bytes from `start` to `end`, or fewer if the file ends first. */
export async function readRange(file: FileHandle, start: number, end: number): Promise<Buffer> {
  const bytes = Buffer.allocUnsafe(end - start);
  let done = 0;
  while (done < bytes.length) {
    const { bytesRead } = await file.read(bytes, done, bytes.length - done, start + done);
    if (bytesRead === 0) break;
    done += bytesRead;
  }
  return bytes.subarray(0, done);
}

/** Overwrites part of a file in place. It goes backwards, so that nothing looks erased before it all is. */
export async function zeroRange(file: FileHandle, start: number, end: number): Promise<void> {
  for (let rest = end - start; rest > 0; rest -= ZEROS.length) {
    const zeros = ZEROS.subarray(0, rest);
    await writeAll(file, zeros, start + rest - zeros.length);
  }
}
