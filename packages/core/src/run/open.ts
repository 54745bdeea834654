import type { TrainConfig, TrainOptions } from "../options/commands.js";
import type { Trainer } from "../training/trainer.js";
import { RunFolder } from "./folder.js";
import type { RunIdentity } from "./identity.js";
import { FORMAT_VERSION, type RunRecord } from "./record.js";
import {
  changesBackend,
  changeWarnings,
  checkResumable,
  editedFiles,
  findResumable,
  type KeptOptions,
  keptOptions,
  rememberedOptions,
} from "./resume.js";

/** The options that say where a run goes. */
export type RunPlace = Pick<TrainOptions, "savePath" | "runsDir" | "runName" | "resume">;

/** How a run begins in its folder. */
export interface Beginning {
  readonly record: Omit<RunRecord, "state" | "step">;
  /** What a resumed run goes on with, in place of the defaults. */
  readonly kept: KeptOptions;
}

/** Takes the run's folder, unless that is to be found by the run's options and data. */
export async function takeNamedFolder(place: RunPlace): Promise<RunFolder | undefined> {
  if (place.savePath !== undefined) return RunFolder.open(place.savePath, place);
  return place.resume ? undefined : RunFolder.create(place);
}

/** Takes the folder of the run that `identity` continues, or else a new one. */
export async function takeResumableFolder(
  place: RunPlace,
  identity: RunIdentity,
  onWarning: (text: string) => void,
): Promise<RunFolder> {
  const found = await findResumable(place.runsDir, identity);
  if (found && !found.obstacles) return RunFolder.open(found.path, place);
  const nearest = found?.obstacles ? ` In the nearest, ${found.path}, ${found.obstacles}.` : "";
  onWarning(`No run under ${place.runsDir} has these options and this data, so a new one starts.${nearest}`);
  return RunFolder.create(place);
}

/** Checks that a run already in the folder is this one, and says how to begin. */
export function planBeginning(
  { path, previous, checkpointStep }: RunFolder,
  identity: RunIdentity,
  given: TrainConfig,
  onWarning: (text: string) => void,
): Beginning {
  const now = new Date().toISOString();
  const { totalSteps, options, digests } = identity;
  const fresh = {
    formatVersion: FORMAT_VERSION,
    startedAt: now,
    templateDate: now.slice(0, 10),
    totalSteps,
    options,
    digests,
  } as const;
  // A run that never took a step has nothing to lose, and its options may be why.
  if (!previous || Math.max(previous.step, checkpointStep) === 0) return { record: fresh, kept: {} };
  checkResumable({ path, record: previous, savedStep: checkpointStep }, identity);
  for (const file of editedFiles(previous, identity)) {
    onWarning(`${file} has changed, so the run may not end as it would have.`);
  }
  for (const warning of changeWarnings(previous, given)) onWarning(warning);
  const { startedAt, templateDate, defaults } = previous;
  const tuning = changesBackend(previous, given) ? undefined : previous.tuning;
  const remembered = { ...options, ...rememberedOptions(previous, given) };
  const record = { ...fresh, startedAt, templateDate, defaults, tuning, options: remembered };
  return { record, kept: keptOptions(previous, given) };
}

/** The record with what only the loaded model settles: the backend's choices and the default rate. */
export function settledRecord(
  { record, kept }: Beginning,
  options: TrainOptions,
  trainer: Trainer,
  onWarning: (text: string) => void,
): Beginning["record"] {
  const { maxBatchTokens, tuning } = trainer.model;
  if (record.tuning !== undefined && record.tuning !== tuning) {
    onWarning(
      "The backend cannot use the kernels that this run began with, so rounding will differ from here on.",
    );
  }
  const defaults =
    options.learningRate === undefined ? { learningRate: trainer.options.learningRate } : record.defaults;
  const chosen = {
    ...defaults,
    ...kept.trainer,
    ...kept.limits,
    backend: trainer.backendName,
    maxBatchTokens,
  };
  return { ...record, tuning, defaults, options: { ...record.options, ...chosen } };
}

/** A finished run that is made longer will replace `model/`, whose weights must not go with it. */
export async function keepEarlierEnd(
  folder: RunFolder,
  totalSteps: number,
  onWarning: (text: string) => void,
): Promise<void> {
  const { previous, checkpointStep } = folder;
  if (previous?.state !== "finished" || checkpointStep === 0 || totalSteps <= checkpointStep) return;
  await folder.pinCheckpoint(checkpointStep);
  onWarning(
    `The run had finished at step ${checkpointStep}, and its new end will replace ${folder.modelPath}. ` +
      `The weights of that step stay in ${folder.checkpointPath(checkpointStep)}, which is never pruned.`,
  );
}
