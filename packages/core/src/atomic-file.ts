import { randomBytes } from "node:crypto";
import { type FileHandle, open, readdir, rename, rm, stat, symlink } from "node:fs/promises";
import { dirname, join } from "node:path";

/**
 * Writes a file that appears whole or not at all, and is on the disk when this returns.
 * What was at `path` stays readable until then, and afterwards through any handle that is open on it.
 */
export async function writeAtomically(
  path: string,
  chunks: Iterable<Uint8Array> | AsyncIterable<Uint8Array>,
  mode?: number,
): Promise<void> {
  const partial = partialName(path);
  const file = await open(partial, "wx", mode);
  try {
    try {
      for await (const chunk of chunks) await writeAll(file, chunk);
      await file.sync();
    } finally {
      await file.close();
    }
    await rename(partial, path);
  } catch (error) {
    await rm(partial, { force: true });
    throw error;
  }
  await flush(dirname(path));
}

/** Makes `path` a symbolic link. If it is one already, there is no moment at which it is absent. */
export async function linkAtomically(target: string, path: string): Promise<void> {
  const partial = partialName(path);
  await symlink(target, partial);
  await rename(partial, path).finally(() => rm(partial, { force: true }));
}

function partialName(path: string): string {
  return `${path}.${process.pid}-${randomBytes(4).toString("hex")}.incomplete`;
}

/** Removes what killed processes left half written in a folder, unless it was written to this recently. */
export async function removeLeftovers(directory: string, idleSeconds = 0): Promise<void> {
  for (const name of await readdir(directory)) {
    if (!/\.\d+-[0-9a-f]{8}\.incomplete$/.test(name)) continue;
    const path = join(directory, name);
    const stats = await stat(path).catch(() => undefined);
    const recent = idleSeconds > 0 && stats && Date.now() - stats.mtimeMs < idleSeconds * 1000;
    if (!recent) await rm(path, { force: true });
  }
}

/** One `write` may take only part of its bytes, as it does just before a disk fills. */
export async function writeAll(file: FileHandle, bytes: Uint8Array, position?: number): Promise<void> {
  for (let done = 0; done < bytes.length; ) {
    const at = position === undefined ? null : position + done;
    const { bytesWritten } = await file.write(bytes, done, bytes.length - done, at);
    if (bytesWritten === 0) throw new Error("The disk accepts no more bytes. Check its free space.");
    done += bytesWritten;
  }
}

/** Waits until a file, or a folder's list of names, is on disk. Only then will a rename outlast a crash. */
export async function flush(path: string): Promise<void> {
  const file = await open(path, "r");
  try {
    await file.sync();
  } catch (error) {
    // Some network file systems cannot flush a folder.
    if (!["EINVAL", "ENOTSUP", "EISDIR", "EPERM"].includes(errorCode(error) ?? "")) throw error;
  } finally {
    await file.close();
  }
}

/** The `code` of a system error, such as `ENOENT`. */
export function errorCode(error: unknown): string | undefined {
  return error instanceof Error && "code" in error && typeof error.code === "string" ? error.code : undefined;
}
