import { existsSync } from "node:fs";
import { mkdir, readdir, rename } from "node:fs/promises";
import { dirname, join } from "node:path";
import { errorCode, flush } from "../../atomic-file.js";
import { InputError, messageOf } from "../../errors.js";
import { ADAPTER_CONFIG_FILE, CONFIG_FILE } from "../../model/layout.js";
import { flushFolder, isScratch, withScratch } from "../durable.js";

/** Refuses a path that is not a new or an empty folder. */
export async function requireUnused(path: string): Promise<void> {
  const names = await readdir(path).catch((error: unknown) => {
    if (errorCode(error) === "ENOENT") return [];
    throw cannotWrite(path, error);
  });
  if (names.every(isScratch)) return;
  throw new InputError(
    `${path} is not empty, and an export never overwrites. Give a new or an empty folder.`,
  );
}

/**
 * Has `fill` write a model's folder, with `scratch` for its own use, and only then gives that the name
 * `path`. It replaces nothing.
 */
export async function writeNewFolder(
  path: string,
  fill: (directory: string, scratch: string) => Promise<void>,
): Promise<void> {
  // An empty folder is filled and not replaced, since it may be a mount point or a shell's working folder.
  const isThere = existsSync(path);
  const parent = isThere ? path : dirname(path);
  try {
    await mkdir(parent, { recursive: true });
    await withScratch(parent, async (scratch) => {
      const directory = join(scratch, "export");
      await mkdir(directory);
      await fill(directory, scratch);
      await flushFolder(directory);
      await requireUnused(path);
      await (isThere ? moveFiles(directory, path) : rename(directory, path));
    });
    await flush(parent);
  } catch (error) {
    const code = errorCode(error) ?? "";
    if (["ENOSPC", "EDQUOT"].includes(code)) {
      throw new Error(`Could not write ${path}: the disk is full.`, { cause: error });
    }
    throw ["EACCES", "EROFS", "ENOTEMPTY", "ENOTDIR"].includes(code) ? cannotWrite(path, error) : error;
  }
}

/** The config goes last, so the folder is not taken for a model until it is whole. */
async function moveFiles(from: string, to: string): Promise<void> {
  const isConfig = (name: string) => Number(name === CONFIG_FILE || name === ADAPTER_CONFIG_FILE);
  const names = (await readdir(from)).sort((a, b) => isConfig(a) - isConfig(b));
  for (const name of names) await rename(join(from, name), join(to, name));
}

function cannotWrite(path: string, cause: unknown): InputError {
  const reason = errorCode(cause) === "ENOTDIR" ? "it is a file, or lies in one" : messageOf(cause);
  return new InputError(`Cannot export to ${path}: ${reason}. Give another folder.`, { cause });
}
