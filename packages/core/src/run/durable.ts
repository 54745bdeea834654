import { randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import { mkdir, readdir, rename, rm } from "node:fs/promises";
import { dirname, join } from "node:path";
import { flush } from "../atomic-file.js";

const SCRATCH_PREFIX = ".espalier-partial-";
/** What `writeAtomically` calls `run.json` until it is whole. */
const PARTIAL_RECORD = /^run\.json\..+\.incomplete$/;

/** True for the name of something that was being written or deleted, which a kill may leave behind. */
export function isScratch(name: string): boolean {
  return name.startsWith(SCRATCH_PREFIX) || PARTIAL_RECORD.test(name);
}

/** Removes what kills have left in a folder, as far as it can. */
export async function removeScratch(directory: string): Promise<void> {
  for (const name of (await readdir(directory)).filter(isScratch)) await discard(join(directory, name));
}

/**
 * Makes a folder appear whole or not at all, in the place of any that is there. `fill` writes into a folder
 * under `scratchParent`, which is flushed to disk and only then given its name.
 */
export function publishFolder(
  path: string,
  scratchParent: string,
  fill: (directory: string) => Promise<void>,
): Promise<void> {
  return withScratch(scratchParent, async (scratch) => {
    await fill(scratch);
    await flushFolder(scratch);
    await mkdir(dirname(path), { recursive: true });
    await removeFolder(path, scratchParent);
    await rename(scratch, path);
    await flush(dirname(path));
    await flush(scratchParent);
  });
}

/** Gives `work` a new hidden folder under `parent`, and removes whatever is left of it afterwards. */
export async function withScratch<T>(parent: string, work: (scratch: string) => Promise<T>): Promise<T> {
  const scratch = scratchIn(parent);
  try {
    await mkdir(scratch);
    return await work(scratch);
  } finally {
    await discard(scratch);
  }
}

/** Waits until a folder and all that is in it are on disk. */
export async function flushFolder(directory: string): Promise<void> {
  for (const name of await readdir(directory, { recursive: true })) await flush(join(directory, name));
  await flush(directory);
}

/** Removes a folder, if it exists, so that no part of it is ever seen under its name. */
export async function removeFolder(path: string, scratchParent: string): Promise<void> {
  if (!existsSync(path)) return;
  const scratch = scratchIn(scratchParent);
  await rename(path, scratch);
  await discard(scratch);
}

/** A network file system keeps a file that is being read, as by an export. The next resume removes it. */
async function discard(scratch: string): Promise<void> {
  await rm(scratch, { recursive: true, force: true }).catch(() => {});
}

function scratchIn(parent: string): string {
  return join(parent, SCRATCH_PREFIX + randomUUID());
}
