import type { Task } from "../contracts/plugins.js";
import { streamTasks } from "../data/tasks.js";
import type { OptionGroups } from "../options/commands.js";
import { dataOptions } from "../options/data-groups.js";
import { count, infoOf, option } from "../options/define.js";
import { limitOptions, pluginOptions } from "../options/groups.js";
import { type OptionsInput, parseOptions } from "../options/parse.js";
import { type Problem, ProblemsError } from "../problems/problems.js";
import { Registry } from "../registry/index.js";
import type { Hooks } from "./hooks.js";

const MOST_PROBLEMS = 50;

const rowOptions = {
  split: option(dataOptions.split, {
    ...infoOf(dataOptions.split),
    help: "Which rows to read, such as test, train[:100] or train[-10%:]",
  }),
  limit: option(count().optional(), {
    value: "N",
    help: "Stop after this many tasks, and show them all",
    unset: "read all, and without --json show 10",
  }),
  datasetLoaderFn: pluginOptions.datasetLoaderFn,
};
const rowLimits = { maxRowBytes: limitOptions.maxRowBytes, maxJsonDepth: limitOptions.maxJsonDepth };
const options = { ...rowOptions, ...rowLimits };

/** The argument and flags of `espalier data`, by their keys. */
export type DataConfig = OptionsInput<typeof options> & { readonly path: string };

/** The first tasks of some data. */
export interface DataSample {
  readonly tasks: readonly Task[];
  /** How many tasks were read. */
  readonly count: number;
  /** False if `limit` ended the reading. */
  readonly isWhole: boolean;
}

/** The options of `espalier data`. */
export function dataOptionGroups(): OptionGroups {
  return { Data: rowOptions, Limits: rowLimits };
}

/** Reads tasks as a run would, and keeps the first `keep`. Throws the bad rows together. */
export async function sampleData(
  { path, ...config }: DataConfig,
  keep: number,
  hooks: Hooks,
): Promise<DataSample> {
  const { limit = Infinity, datasetLoaderFn, ...reading } = parseOptions(options, config);
  const tasks: Task[] = [];
  const problems: Problem[] = [];
  let count = 0;
  let hasPrompts = false;
  const onProblem = (problem: Problem) => {
    if (problems.push(problem) < MOST_PROBLEMS) return;
    throw new ProblemsError([...problems, { text: `Reading stopped after ${MOST_PROBLEMS} problems.` }]);
  };
  const registry = new Registry();
  try {
    if (datasetLoaderFn) await registry.loadFile(datasetLoaderFn, "datasetLoader");
    const batches = streamTasks(path, {
      ...reading,
      registry,
      onProblem,
      signal: hooks.signal,
      onWarning: hooks.onWarning,
      onTransfer: (progress) => hooks.onProgress?.({ kind: "transfer", ...progress }),
    });
    for await (const batch of batches) {
      for (const task of batch.slice(0, limit - count)) {
        if (count++ < keep) tasks.push(task);
        hasPrompts ||= task.messages.length > 0 || "text" in task.metadata || "chosen" in task.metadata;
      }
      if (count >= limit) break;
    }
  } finally {
    await registry.dispose();
  }
  if (problems.length > 0) throw new ProblemsError(problems);
  if (!hasPrompts) {
    hooks.onWarning?.(
      'No row has "messages", "prompt" or "question", so only an agent that builds its own prompt can use ' +
        "them. Rename a field, or reshape the rows with --dataset-loader-fn.",
    );
  }
  return { tasks, count, isWhole: count < limit };
}
