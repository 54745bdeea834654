import type { Task } from "../contracts/plugins.js";
import { Column } from "../data/column.js";
import { contentRank, holdOut, rankSet } from "../data/hold-out.js";
import { filterTasks, type TaskList, taskAt } from "../data/task-list.js";
import type { StoredTasks } from "../data/task-store.js";
import { describeTask } from "../data/tasks.js";
import { type EvalOptions, evalOptions, type TrainOptions, trainOptions } from "../options/commands.js";
import { OptionError } from "../options/parse.js";
import type { Checking } from "./checking.js";
import { readRows } from "./read-rows.js";

/** A run's rows. */
export interface RunData {
  /** All of `datasetPath`. */
  readonly dataset: StoredTasks;
  /** All of `valPath`, if there is one. */
  readonly valRows?: StoredTasks;
  readonly training: TaskList;
  /** Empty if the run has no validation. */
  readonly validation: TaskList;
  readonly evalSets: ReadonlyMap<string, StoredTasks>;
}

/** Checks a chunk of the rows to train and validate on, or of an eval set. */
export type ChunkCheck = (chunk: readonly Task[], use: "training" | "eval") => Promise<void>;

const tooFewToSplit = (name: (key: "valSplit" | "datasetPath") => string): string =>
  `${name("valSplit")} needs at least 2 different rows, and ${name("datasetPath")} has 1.`;

/** Reads the rows of an evaluation. With `valSplit`, it keeps those that `loadRunData` would hold out. */
export async function loadEvalData(
  checking: Checking,
  options: EvalOptions,
  check: (chunk: readonly Task[]) => Promise<void>,
): Promise<TaskList> {
  const { datasetPath: path, valSplit, seed } = options;
  const ranks = new Column();
  const tasks = await readRows(checking, { ...options, path }, (chunk) => {
    if (valSplit !== undefined) for (const task of chunk) ranks.push(contentRank(task, seed));
    return check(chunk);
  });
  if (valSplit === undefined || checking.problems.count > 0) return tasks;
  const { values } = ranks;
  const isHeld = holdOut(values, valSplit);
  if (!isHeld) throw new OptionError(evalOptions, tooFewToSplit);
  return filterTasks(tasks, (row) => isHeld(values[row]));
}

/**
 * Reads the rows to train on and the eval sets, and reads or holds out the rows to validate on. `recorded`
 * stands for the episodes of a run on traffic, which has no rows to train on.
 */
export async function loadRunData(
  checking: Checking,
  options: TrainOptions,
  check: ChunkCheck,
  recorded?: StoredTasks,
): Promise<RunData> {
  const {
    datasetPath = "",
    valPath,
    seed,
    maxRowBytes,
    maxJsonDepth,
    maxImageBytes,
    maxImagePixels,
  } = options;
  const limits = { maxRowBytes, maxJsonDepth, maxImageBytes, maxImagePixels };
  const valSplit = recorded ? undefined : options.valSplit;
  const isCompared = valSplit !== undefined || valPath !== undefined || options.evals.length > 0;
  const read = async (path: string, split: string | undefined, use: Parameters<ChunkCheck>[1]) => {
    const ranks = new Column();
    const tasks = await readRows(checking, { path, split, ...limits }, (chunk) => {
      if (isCompared) for (const task of chunk) ranks.push(contentRank(task, seed));
      return check(chunk, use);
    });
    return { tasks, ranks: ranks.values };
  };
  const before = checking.problems.count;
  const { tasks: dataset, ranks } = recorded
    ? // Not a number, so that none is equal to a row's.
      { tasks: recorded, ranks: new Float64Array(isCompared ? recorded.length : 0).fill(Number.NaN) }
    : await read(datasetPath, options.split, "training");
  const val = valPath === undefined ? undefined : await read(valPath, options.valPathSplit, "training");
  const refuse = (say: ConstructorParameters<typeof OptionError>[1]) => {
    // Rows that could not be read may be all that is missing.
    if (checking.problems.count > before || dataset.length === 0) return;
    checking.problems.addError(new OptionError(trainOptions, say));
  };

  let isHeld: ((rank: number) => boolean) | undefined = val && rankSet(val.ranks);
  if (valSplit !== undefined) {
    isHeld = holdOut(ranks, valSplit);
    if (!isHeld) refuse(tooFewToSplit);
  }
  const where = (test: (rank: number) => boolean) => filterTasks(dataset, (row) => test(ranks[row]));
  const held: TaskList = isHeld ? where(isHeld) : [];
  const training = isHeld ? where((rank) => !isHeld(rank)) : dataset;
  const warnOf = (copies: TaskList, text: string) => {
    if (copies.length === 0) return;
    checking.warn(`${describeTask(taskAt(copies, 0))} (${copies.length} of ${dataset.length} rows): ${text}`);
  };
  // A folder of data often holds the validation file too.
  if (val && training.length > 0) warnOf(held, "It is in --val-path too, so it is not trained on.");
  if (val && training.length === 0) {
    refuse(
      (name) =>
        `Every row of ${name("datasetPath")} is in ${name("valPath")} too, which leaves none to train on. ` +
        `Give other rows, or use ${name("valSplit")}.`,
    );
  }

  const evalSets = new Map<string, StoredTasks>();
  for (const { name, path, split } of options.evals) {
    const set = await read(path, split, "eval");
    evalSets.set(name, set.tasks);
    const isInSet = rankSet(set.ranks);
    const copies = where((rank) => isInSet(rank) && !isHeld?.(rank));
    warnOf(copies, `It is trained on, and is in the eval set "${name}" too, whose scores it will flatter.`);
  }
  return { dataset, valRows: val?.tasks, training, validation: val?.tasks ?? held, evalSets };
}
