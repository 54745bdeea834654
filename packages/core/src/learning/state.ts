import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { z } from "zod";
import { messageOf } from "../errors.js";
import { refuseNewerFormat } from "../format-version.js";
import { baselineSchema } from "../from-traffic/index.js";
import { parseJsonObject } from "../json-text.js";
import { publishFolder, removeFolder, removeScratch } from "../run/durable.js";
import { stepName, stepsIn } from "../run/logs.js";
import { checkCheckpointFormat } from "../training/checkpoint-format.js";
import type { Trainer } from "../training/trainer.js";

const FORMAT_VERSION = 1;
const STATE_FOLDER = "candidate";
const STATE_FILE = "learner.json";

const natural = z.int().min(0);

/** How far a store's traffic has been trained on: that with feedback, and that which the rewards score. */
export const cursorsSchema = z.object({ store: z.string(), rated: natural, unrated: natural });

/** See `cursorsSchema`. */
export type Cursors = z.output<typeof cursorsSchema>;

const stateSchema = z.object({
  formatVersion: z.literal(FORMAT_VERSION),
  /** The batches that have ever been taken. Unlike a weight version, it never goes back. */
  step: natural,
  cursors: cursorsSchema,
  baseline: baselineSchema,
  /** The version that the weights descend from. Without one, they are to be replaced by the live one's. */
  parent: natural.optional(),
  /** How many rollbacks there had been by then. */
  rollbacks: natural,
  /** How many episodes the weights have learned from. */
  episodes: natural,
  stepsSinceGate: natural,
});

/** All that the learner knows beside its weights and optimizer. */
export type LearnerState = z.output<typeof stateSchema>;

/** The state of a learner that has seen nothing. */
export function firstState(store: string, rollbacks: number): LearnerState {
  const counts = { step: 0, episodes: 0, stepsSinceGate: 0, rollbacks };
  return { formatVersion: FORMAT_VERSION, cursors: { store, rated: 0, unrated: 0 }, baseline: [], ...counts };
}

/** The learner's last checkpoint. State, weights and optimizer are one folder, so a kill cannot part them. */
export class LearnerCheckpoint {
  private readonly folder: string;

  constructor(
    private readonly directory: string,
    private readonly trainer: Trainer,
  ) {
    this.folder = join(directory, STATE_FOLDER);
  }

  /**
   * Gives the Trainer the saved weights and optimizer, and returns the rest, if there is a sound checkpoint.
   * It refuses a newer one, which the next `save` would remove.
   */
  async restore(warn: (text: string) => void): Promise<LearnerState | undefined> {
    // Only unpublished work is at stake, which is no reason not to serve.
    const giveUp = (problem: string): undefined => {
      warn(`${problem} Learning goes on from the live version.`);
    };
    const steps = await removeScratch(this.directory)
      .then(() => stepsIn(this.folder))
      .catch((error: unknown) => giveUp(messageOf(error)));
    const last = steps?.at(-1);
    if (last === undefined) return undefined;
    const path = this.pathOf(last);
    const read = async (file: string) =>
      parseJsonObject(await readFile(join(path, file), "utf8").catch(() => ""));
    const json = await read(STATE_FILE);
    refuseNewerFormat(json, path, FORMAT_VERSION);
    if (await read("checkpoint.json")) await checkCheckpointFormat(path);
    try {
      const state = stateSchema.parse(json);
      await this.trainer.restoreCheckpoint(path);
      return state;
    } catch {
      return giveUp(`${path} is damaged.`);
    }
  }

  /** The older checkpoint goes only once this one is on disk. */
  async save(state: LearnerState): Promise<void> {
    const older = await stepsIn(this.folder);
    await publishFolder(this.pathOf((older.at(-1) ?? 0) + 1), this.directory, async (scratch) => {
      await this.trainer.saveCheckpoint(scratch);
      await writeFile(join(scratch, STATE_FILE), JSON.stringify(state));
    });
    for (const number of older) await removeFolder(this.pathOf(number), this.directory);
  }

  private pathOf(number: number): string {
    return join(this.folder, stepName(number));
  }
}
