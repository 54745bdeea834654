import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { z } from "zod";
import { InputError, type ModelFiles, writeAtomically } from "../../../core/src/index.js";
import { parseJson } from "./replies.js";

const FILE = "tinker.json";

const schema = z.object({
  /** Where the server keeps the weights and the optimizer's state. */
  path: z.string().startsWith("tinker://"),
  baseModel: z.string(),
  rank: z.int().positive(),
  step: z.int().nonnegative(),
});

/** What a saved folder says of its copy on the server, since the protocol takes no weights from us. */
export type Checkpoint = z.output<typeof schema>;

/** Adds a checkpoint's record to its folder. */
export function writeCheckpoint(directory: string, checkpoint: Checkpoint): Promise<void> {
  return writeAtomically(join(directory, FILE), [Buffer.from(`${JSON.stringify(checkpoint, null, 2)}\n`)]);
}

/** The record in a folder on this machine, or among an adapter's files. */
export async function readCheckpoint(
  from: string | Pick<ModelFiles, "name" | "readText">,
): Promise<Checkpoint> {
  const isFolder = typeof from === "string";
  const name = isFolder ? from : from.name;
  const text = await (isFolder
    ? readFile(join(from, FILE), "utf8").catch(() => undefined)
    : from.readText(FILE));
  if (text === undefined) {
    throw new InputError(
      `${name} has no ${FILE}, and the backend "tinker" cannot send weights to a server. Name a folder ` +
        "that it saved, such as a run's model, or use another backend.",
    );
  }
  const parsed = schema.safeParse(parseJson({ body: Buffer.from(text) }));
  if (!parsed.success) throw new InputError(`${FILE} of ${name} is damaged. Use another checkpoint.`);
  return parsed.data;
}
