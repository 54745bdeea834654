import { existsSync } from "node:fs";
import { mkdir, readdir, rmdir } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { errorCode, removeLeftovers, writeAtomically } from "../atomic-file.js";
import { InputError, messageOf } from "../errors.js";
import { type CheckpointState, Checkpoints } from "./checkpoints.js";
import { holderOf, isClaim, isStopRequest } from "./claim.js";
import { isScratch, publishFolder, removeScratch } from "./durable.js";
import { checkpointPathIn, LOG_FILE, MODEL_FOLDER, RECORD_FILE, TOKENIZER_FOLDER } from "./layout.js";
import { inUse, RunLock } from "./lock.js";
import { RunLogs } from "./logs.js";
import type { LoggedMetrics } from "./metrics-file.js";
import { replaceLastMetrics } from "./metrics-file.js";
import { makeRunFolder } from "./naming.js";
import { type BestCheckpoint, type RunRecord, type RunState, readRunRecord } from "./record.js";

/** How often `run.json` follows the step. Each write waits for the disk, and steps can be quick. */
const RECORD_INTERVAL_MS = 1000;

/** Writes a folder's files. */
type Fill = (directory: string) => Promise<void>;

/** A run folder that this process alone may write. Nothing in it changes until `begin`. */
export class RunFolder {
  private readonly logs: RunLogs;
  private record?: RunRecord;
  private recordedAt = -Infinity;

  private constructor(
    readonly path: string,
    private readonly lock: RunLock,
    private firstCreated: string | undefined,
    /** The run that the folder held when it was opened. */
    readonly previous: RunRecord | undefined,
    private readonly checkpoints: Checkpoints,
  ) {
    this.logs = new RunLogs(path);
  }

  /** Takes a folder that is new or empty or, with `resume`, one that holds a run. */
  static async open(directory: string, { resume }: { resume: boolean }): Promise<RunFolder> {
    const path = resolve(directory);
    let lock: RunLock | undefined;
    try {
      const firstCreated = await mkdir(path, { recursive: true });
      // Looked at twice: first so that a refused folder is not touched, then under the lock to be sure.
      const holder = resume ? undefined : await holderOf(path);
      if (holder && existsSync(join(path, RECORD_FILE))) throw inUse(path, holder);
      await inspect(path, resume);
      lock = await RunLock.acquire(path);
      const previous = await inspect(path, resume);
      return new RunFolder(path, lock, firstCreated, previous, await Checkpoints.read(path));
    } catch (error) {
      await lock?.release();
      throw error instanceof InputError ? error : cannotWrite(path, "--save-path", error);
    }
  }

  /** Takes a new folder among the runs. */
  static async create(options: { runsDir: string; runName?: string }): Promise<RunFolder> {
    const { path, firstCreated } = await makeRunFolder(options).catch((error: unknown) => {
      throw cannotWrite(resolve(options.runsDir), "--runs-dir", error);
    });
    const folder = await RunFolder.open(path, { resume: false });
    folder.firstCreated = firstCreated;
    return folder;
  }

  /** The step of the newest checkpoint, or 0. */
  get checkpointStep(): number {
    return this.checkpoints.newest;
  }

  /** How many checkpoints there are that the next one does not simply replace. */
  get lastingCheckpoints(): number {
    return this.checkpoints.lasting;
  }

  /** The best checkpoint so far, if evals have scored any. */
  get best(): BestCheckpoint | undefined {
    return this.checkpoints.best;
  }

  /** Where the final model goes. */
  get modelPath(): string {
    return join(this.path, MODEL_FOLDER);
  }

  /** Where a step's checkpoint goes. */
  checkpointPath(step: number): string {
    return checkpointPathIn(this.path, step);
  }

  /** Calls `stop` when `stopRun` asks for that, from any process or machine. */
  onStopRequest(stop: () => void): void {
    this.lock.onStopRequest(stop);
  }

  /** Marks the run as running from its newest checkpoint, and clears away all that came after that. */
  async begin(record: Omit<RunRecord, "state" | "step">): Promise<void> {
    await this.writing("the logs", () => removeScratch(this.path));
    // This comes before any other file, so that a folder with more in it is always known as a run.
    const { formatVersion, ...rest } = record;
    const step = this.checkpointStep;
    await this.writeRecord({ formatVersion, state: "running", step, ...rest, writer: this.lock.id });
    await this.writing("the logs", () => this.logs.cutAfter(step));
  }

  /** Saves `tokenizer/`, which `fill` writes, unless the run that is being resumed has it. */
  async saveTokenizer(fill: Fill): Promise<void> {
    const path = join(this.path, TOKENIZER_FOLDER);
    if (this.checkpointStep > 0 && existsSync(path)) return;
    await this.writing("the tokenizer", () => publishFolder(path, this.path, fill));
  }

  /** Has `write` put the recorded episodes that the run trains on in the folder, whose path it is given. */
  saveTraffic(write: Fill): Promise<void> {
    return this.writing("its copy of the traffic", async () => {
      await removeLeftovers(this.path);
      await write(this.path);
    });
  }

  /** Logs a whole step. */
  async logStep(metrics: { readonly step: number }, episodes: readonly object[]): Promise<void> {
    await this.writing(`the logs of step ${metrics.step}`, () => this.logs.append(metrics, episodes));
    this.record = { ...this.begun(), step: metrics.step };
    if (performance.now() - this.recordedAt < RECORD_INTERVAL_MS) return;
    await this.writeRecord(this.record);
    this.recordedAt = performance.now();
  }

  /** Saves a checkpoint, whose model and optimizer `fill` writes. It appears whole or not at all. */
  async saveCheckpoint(state: CheckpointState, fill: Fill): Promise<void> {
    await this.writing(`the checkpoint of step ${state.step}`, async () => {
      await this.logs.flush();
      await this.checkpoints.add(state, async (directory) => {
        await fill(directory);
        // A save can take minutes.
        await this.lock.confirm();
      });
    });
    if (this.best?.step !== this.begun().best?.step) await this.writeRecord(this.begun());
  }

  /** Logs the newest checkpoint's step again. `best` is given if that has turned out to be the best. */
  async amendStep(metrics: LoggedMetrics, best: BestCheckpoint | undefined): Promise<void> {
    await this.writing(`the evals of step ${metrics.step}`, async () => {
      // First, since the line is what says that there is something left to do.
      if (best) await this.checkpoints.makeNewestBest(best);
      await replaceLastMetrics(this.path, metrics);
    });
    await this.writeRecord(this.begun());
  }

  /** Keeps a step's checkpoint from ever being pruned. */
  pinCheckpoint(step: number): Promise<void> {
    return this.writing(`the checkpoint of step ${step}`, () => this.checkpoints.pin(step));
  }

  /** Removes the checkpoints that the run's `keepCheckpoints` does not cover, but for the best. */
  async prune(): Promise<void> {
    const { keepCheckpoints } = this.begun().options;
    await this.lock.confirm();
    await this.checkpoints.prune(typeof keepCheckpoints === "number" ? keepCheckpoints : Infinity);
  }

  /** Saves `model/`, which `fill` writes. It appears whole or not at all. */
  saveModel(fill: Fill): Promise<void> {
    return this.writing("the model", () => publishFolder(this.modelPath, this.path, fill));
  }

  /** Records how the run ended, and the error if it failed. */
  async end(state: Exclude<RunState, "running">, error?: string): Promise<void> {
    await this.lock.spendReserve();
    await this.writeRecord({ ...this.begun(), state, error });
  }

  /** The run's record. It throws before `begin`. */
  begun(): RunRecord {
    if (!this.record) throw new Error("The run has not begun.");
    return this.record;
  }

  /** Lets the folder go. If `open` made it and no run began, it is removed again. */
  async close(): Promise<void> {
    await this.lock.release();
    if (this.record || this.firstCreated === undefined) return;
    for (let path = this.path; path.startsWith(this.firstCreated); path = dirname(path)) {
      // This fails, as it should, if something else has been put there meanwhile.
      await rmdir(path).catch(() => {});
    }
  }

  private async writeRecord(changed: RunRecord): Promise<void> {
    const record = { ...changed, best: this.best };
    const text = `${JSON.stringify(record, null, 2)}\n`;
    await this.writing(RECORD_FILE, () => writeAtomically(join(this.path, RECORD_FILE), [Buffer.from(text)]));
    this.record = record;
  }

  /** Says what could not be written. The result is no `InputError`, whatever the writer threw. */
  private async writing(what: string, write: () => Promise<void>): Promise<void> {
    try {
      await this.lock.confirm();
      await write();
    } catch (cause) {
      const isFull = /ENOSPC|EDQUOT/.test(`${errorCode(cause)} ${messageOf(cause)}`);
      const reason = isFull ? "the disk is full. Free some space, then add --resume." : messageOf(cause);
      throw new Error(`Could not write ${what} in ${this.path}: ${reason}`, { cause });
    }
  }
}

function cannotWrite(path: string, flag: string, cause: unknown): InputError {
  const reason = errorCode(cause) === "EEXIST" ? "it is a file" : messageOf(cause);
  return new InputError(`Cannot write a run to ${path}: ${reason}. Use another ${flag}.`, { cause });
}

/** The run in a folder, if any. Throws if going on would overwrite something. */
async function inspect(path: string, resume: boolean): Promise<RunRecord | undefined> {
  if (existsSync(join(path, RECORD_FILE))) {
    const record = await readRunRecord(path);
    if (resume) return record;
    throw new InputError(
      `${path} already holds a run. Add --resume to continue it, or use another --save-path.`,
    );
  }
  const isOurs = (name: string) =>
    name === LOG_FILE || isScratch(name) || isClaim(name) || isStopRequest(name);
  const other = (await readdir(path)).find((name) => !isOurs(name));
  if (other === undefined) return undefined;
  throw new InputError(
    `${path} holds files that are not a run's, such as ${other}. Use another --save-path.`,
  );
}
