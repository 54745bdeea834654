import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { z } from "zod";
import { errorCode } from "../atomic-file.js";
import { InputError } from "../errors.js";
import { refuseNewerFormat } from "../format-version.js";
import { RECORD_FILE } from "./layout.js";

/** The version of the run folder's layout that this code writes, and the newest that it reads. */
export const FORMAT_VERSION = 1;

/** The step whose evals scored best, and that score. */
export const bestSchema = z.object({
  step: z.int().min(1),
  metric: z.string(),
  value: z.number(),
  mode: z.enum(["max", "min"]).default("max"),
  /** A digest of how it was measured. Only scores of one basis compare. */
  basis: z.string().default(""),
});

/** A run's best checkpoint. */
export type BestCheckpoint = z.output<typeof bestSchema>;

const recordSchema = z.object({
  formatVersion: z.literal(FORMAT_VERSION),
  state: z.enum(["running", "finished", "stopped", "failed"]),
  step: z.int().min(0),
  totalSteps: z.int().min(1),
  /** Why the run failed. */
  error: z.string().optional(),
  best: bestSchema.optional(),
  /** The id of the claim that wrote this, which tells a run that is still loading from one under way. */
  writer: z.string().optional(),
  startedAt: z.iso.datetime(),
  /** What a chat template prints as today's date, so a run that spans midnight sees the same prompts. */
  templateDate: z.iso.date(),
  /** The backend's choices that affect rounding, in its own words. */
  tuning: z.string().optional(),
  options: z.record(z.string(), z.unknown()),
  /** The options that were left out and whose defaults depend on the model, such as the learning rate. */
  defaults: z.record(z.string(), z.unknown()).optional(),
  /** Each is a SHA-256. */
  digests: z.object({
    /** Of the tasks as they were read, and of those in `valPath`. */
    tasks: z.string(),
    validationTasks: z.string().optional(),
    /** By path: each plugin file, and what each option marked `inputPath` names. */
    files: z.record(z.string(), z.string()),
    /** By location: a sample of each frozen model's weights, which no checkpoint holds. */
    frozenModels: z.record(z.string(), z.string()).optional(),
  }),
});

/** The content of `run.json`. */
export type RunRecord = z.output<typeof recordSchema>;

/** Whether a run is under way, or how it ended. A run that was killed still says `running`. */
export type RunState = RunRecord["state"];

/** Reads a folder's `run.json`, if it has one. A damaged or too new one is an `InputError`. */
export async function readRunRecord(directory: string): Promise<RunRecord | undefined> {
  const path = join(directory, RECORD_FILE);
  let json: unknown;
  try {
    json = JSON.parse(await readFile(path, "utf8"));
  } catch (error) {
    if (errorCode(error) === "ENOENT") return undefined;
    if (!(error instanceof SyntaxError)) throw error;
  }
  refuseNewerFormat(json, path, FORMAT_VERSION);
  const record = recordSchema.safeParse(json).data;
  if (!record) throw new InputError(`${path} is damaged, or is not an Espalier run's. Use another folder.`);
  return record;
}
