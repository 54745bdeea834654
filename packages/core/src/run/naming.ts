import { randomBytes } from "node:crypto";
import { mkdir } from "node:fs/promises";
import { join, resolve } from "node:path";
import { errorCode } from "../atomic-file.js";
import { RUNS_FOLDER } from "../options/output-groups.js";

/** At 4 bytes each, these fit any file system's limit on a name. */
const MOST_CHARACTERS = 60;

/** A folder that was made for a run, and the outermost of the folders that had to be made for it. */
export interface NewFolder {
  readonly path: string;
  readonly firstCreated: string;
}

/** Makes an empty folder for a new run, under a name that no other run has, even one that starts with it. */
export async function makeRunFolder(options: { runsDir?: string; runName?: string }): Promise<NewFolder> {
  const parent = resolve(options.runsDir ?? RUNS_FOLDER);
  const name = folderName(options.runName ?? "") || datedName();
  for (let number = 1; ; number++) {
    const path = join(parent, number === 1 ? name : `${name}-${number}`);
    const firstCreated = (await mkdir(parent, { recursive: true })) ?? path;
    try {
      await mkdir(path);
      return { path, firstCreated };
    } catch (error) {
      if (errorCode(error) !== "EEXIST") throw error;
    }
  }
}

/** A name that is one folder's, is not hidden, and needs no quotes in a shell. */
function folderName(runName: string): string {
  const plain = runName.normalize().replace(/[^\p{L}\p{M}\p{N}._-]+/gu, "-");
  return [...plain.replace(/^[.-]+/, "")]
    .slice(0, MOST_CHARACTERS)
    .join("")
    .replace(/[.-]+$/, "");
}

function datedName(): string {
  const stamp = new Date().toISOString().slice(0, 19).replaceAll(":", "").replace("T", "-");
  return `${stamp}-${randomBytes(2).toString("hex")}`;
}
