import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { errorCode, writeAtomically } from "../atomic-file.js";
import { InputError } from "../errors.js";
import { refuseNewerFormat } from "../format-version.js";

/** One version covers all that `saveCheckpoint` writes: the optimizers' state, the roles and the critic. */
const FORMAT_VERSION = 1;
const FILE = "checkpoint.json";

/** Says in a checkpoint's folder which format it has. */
export function writeCheckpointFormat(directory: string): Promise<void> {
  const text = `${JSON.stringify({ formatVersion: FORMAT_VERSION })}\n`;
  return writeAtomically(join(directory, FILE), [Buffer.from(text)]);
}

/** Refuses a newer checkpoint. A folder that does not say, such as a backend's own save, is of version 1. */
export async function checkCheckpointFormat(directory: string): Promise<void> {
  const path = join(directory, FILE);
  try {
    refuseNewerFormat(JSON.parse(await readFile(path, "utf8")), path, FORMAT_VERSION);
  } catch (error) {
    if (error instanceof SyntaxError) throw new InputError(`${path} is damaged. Use another checkpoint.`);
    if (errorCode(error) !== "ENOENT" && errorCode(error) !== "ENOTDIR") throw error;
  }
}
