import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { z } from "zod";
import { writeAtomically } from "../atomic-file.js";
import { requireOwnFiles } from "../model/own-file.js";
import { checkCheckpointFormat } from "../training/checkpoint-format.js";
import { publishFolder, removeFolder } from "./durable.js";
import { CHECKPOINTS_FOLDER, checkpointPathIn } from "./layout.js";
import { stepsIn } from "./logs.js";
import { type BestCheckpoint, bestSchema } from "./record.js";

const STATE_FILE = "run_state.json";

const stateSchema = z.object({
  step: z.int(),
  /** True if it was saved only because time had passed or it was the best, so that another replaces it. */
  rolling: z.boolean(),
  /** True if it is never pruned: the best by a measure that the run has left, or the run's earlier end. */
  pinned: z.boolean().optional(),
  /** The best step so far. It appears with the checkpoint, so no kill can part the two. */
  best: bestSchema.optional(),
});

/** What a checkpoint holds beside the model and the optimizer. The step decides the data order. */
export type CheckpointState = z.output<typeof stateSchema>;

/** The checkpoints of a run folder whose lock this process holds. */
export class Checkpoints {
  private constructor(
    private readonly runPath: string,
    /** In the order of their steps. */
    private states: CheckpointState[],
  ) {}

  /** Reads which checkpoints there are, and refuses a newer format or a link out of one. */
  static async read(runPath: string): Promise<Checkpoints> {
    const states: CheckpointState[] = [];
    for (const step of await stepsIn(join(runPath, CHECKPOINTS_FOLDER))) {
      const path = checkpointPathIn(runPath, step);
      await requireOwnFiles(path);
      states.push({ ...(await readState(path)), step });
    }
    const newest = states.at(-1);
    if (newest) await checkCheckpointFormat(checkpointPathIn(runPath, newest.step));
    return new Checkpoints(runPath, states);
  }

  /** The step of the newest, or 0. */
  get newest(): number {
    return this.states.at(-1)?.step ?? 0;
  }

  /** The best up to the newest, unless someone has removed it. */
  get best(): BestCheckpoint | undefined {
    const best = this.states.at(-1)?.best;
    return this.states.some(({ step }) => step === best?.step) ? best : undefined;
  }

  /** How many there are that are not rolling. */
  get lasting(): number {
    return this.states.filter(({ rolling }) => !rolling).length;
  }

  /** Saves a newer one, whose model and optimizer `fill` writes. It appears whole or not at all. */
  async add(state: CheckpointState, fill: (directory: string) => Promise<void>): Promise<void> {
    await publishFolder(checkpointPathIn(this.runPath, state.step), this.runPath, async (directory) => {
      await fill(directory);
      await writeState(directory, state);
    });
    this.states.push(state);
  }

  /** Makes the newest the best, for evals that ended after it was saved. */
  makeNewestBest(best: BestCheckpoint): Promise<void> {
    return this.amend(this.newest, { best });
  }

  /** Keeps one from ever being pruned. */
  pin(step: number): Promise<void> {
    return this.amend(step, { pinned: true });
  }

  /** Removes all but the best, the pinned and the newest `keep`. A rolling one counts only as the newest. */
  async prune(keep: number): Promise<void> {
    const { newest, best } = this;
    const recent = new Set(
      this.states.filter(({ step, rolling }) => !rolling || step === newest).slice(-keep),
    );
    const isKept = (state: CheckpointState) => recent.has(state) || state.pinned || state.step === best?.step;
    for (const old of this.states.filter((state) => !isKept(state))) {
      await removeFolder(checkpointPathIn(this.runPath, old.step), this.runPath);
      this.states = this.states.filter((state) => state !== old);
    }
  }

  private async amend(step: number, change: Partial<CheckpointState>): Promise<void> {
    const index = this.states.findIndex((state) => state.step === step);
    const state = { ...this.states[index], ...change };
    await writeState(checkpointPathIn(this.runPath, step), state);
    this.states[index] = state;
  }
}

function writeState(directory: string, state: CheckpointState): Promise<void> {
  return writeAtomically(join(directory, STATE_FILE), [Buffer.from(`${JSON.stringify(state)}\n`)]);
}

async function readState(directory: string): Promise<Omit<CheckpointState, "step">> {
  try {
    return stateSchema.parse(JSON.parse(await readFile(join(directory, STATE_FILE), "utf8")));
  } catch {
    return { rolling: false };
  }
}
