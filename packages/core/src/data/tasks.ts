import type { Message } from "../contracts/chat.js";
import type { DatasetLoader, Task } from "../contracts/plugins.js";
import { InputError, messageOf } from "../errors.js";
import { type Problem, ProblemsError } from "../problems/problems.js";
import { Registry } from "../registry/registry.js";
import { describeTask, setOrigin } from "./origin.js";
import { parseMessages, rowToTask } from "./row.js";
import { settleImages } from "./row-images.js";
import { readSource, type SourceOptions, type SourceRow } from "./source.js";

export { describeTask } from "./origin.js";

type LoadFunction = (row: Record<string, unknown>, index: number) => ReturnType<DatasetLoader["load"]>;

/** How to read tasks. */
export interface LoadTasksOptions {
  /** Rewrites each row first: a `@datasetLoader`'s name, an object with `load`, or that function. */
  readonly loader?: string | DatasetLoader | LoadFunction;
  /** Where a loader's name is looked up. With it, `loader` defaults to the one in the registry's files. */
  readonly registry?: Registry;
  /** A split, with a slice if wanted, such as `train[:100]`. */
  readonly split?: string;
  /** The largest row. The default is 32 MiB. */
  readonly maxRowBytes?: number;
  /** The deepest nesting in a row. The default is 64. */
  readonly maxJsonDepth?: number;
  readonly signal?: AbortSignal;
  readonly onWarning?: (text: string) => void;
}

/** How to stream tasks. With `onProblem`, a bad row is left out and reading goes on. */
type StreamTasksOptions = LoadTasksOptions & Pick<SourceOptions, "onProblem" | "onTransfer" | "offline">;

/** A field of a task's metadata that holds messages. Throws an `InputError` that names the row if not. */
export function messagesIn(task: Task, field: string): Message[] {
  return parseMessages(task.metadata[field], field, describeTask(task));
}

/** Reads all the tasks of a file, a folder or a Hub data set into memory. */
export async function loadTasks(path: string, options: LoadTasksOptions = {}): Promise<Task[]> {
  const batches: Task[][] = [];
  for await (const batch of streamTasks(path, options)) batches.push(batch);
  return batches.flat();
}

/** Reads tasks in batches, and keeps none. */
export async function* streamTasks(path: string, options: StreamTasksOptions = {}): AsyncGenerator<Task[]> {
  const registry = options.registry ?? new Registry();
  try {
    const given = options.loader ?? options.registry?.choose("datasetLoader");
    const loader = typeof given === "string" ? await registry.resolve("datasetLoader", given) : given;
    yield* readTasks(path, typeof loader === "function" ? { load: loader } : loader, options);
  } finally {
    if (!options.registry) await registry.dispose();
  }
}

/** A loader may make much of a small row, so a source's batch is passed on in parts. */
const BATCH_TASKS = 256;

async function* readTasks(path: string, loader: DatasetLoader | undefined, options: StreamTasksOptions) {
  const { split, maxRowBytes = 32 * 2 ** 20, maxJsonDepth = 64, signal, onWarning, onTransfer } = options;
  let [rows, skipped, faults] = [0, 0, 0];
  const onProblem = (problem: Problem) => {
    faults++;
    if (!options.onProblem) throw new ProblemsError([problem]);
    options.onProblem(problem);
  };
  const reading = {
    split,
    maxRowBytes,
    maxJsonDepth,
    signal,
    onWarning,
    onTransfer,
    offline: options.offline,
  };
  let tasks: Task[] = [];
  for await (const batch of readSource(path, options.onProblem ? { ...reading, onProblem } : reading)) {
    for (const row of batch) {
      signal?.throwIfAborted();
      const index = rows++;
      const fields = loader ? await rewrite(loader, row, index, onProblem) : row.fields;
      if (fields === null) skipped++;
      const task = fields && toTask({ ...row, fields }, index, loader !== undefined, onProblem);
      if (task && tasks.push(task) === BATCH_TASKS) {
        yield tasks;
        tasks = [];
      }
    }
    if (tasks.length > 0) yield tasks;
    tasks = [];
  }
  if (faults > 0) return;
  if (rows === 0) throw new InputError(`${path} has no rows.`);
  if (skipped === rows) throw new InputError(`The dataset loader skipped all ${rows} rows of ${path}.`);
}

function toTask(row: SourceRow, index: number, isLoaded: boolean, onProblem: (problem: Problem) => void) {
  const { fields, file, line } = row;
  try {
    const task = rowToTask(fields, index, "row");
    settleImages(task, file);
    setOrigin(task, { file, line });
    return task;
  } catch (error) {
    if (!(error instanceof InputError)) throw error;
    const text = error.message.replace(/^row: /, isLoaded ? "after the dataset loader, " : "");
    onProblem({ file, line, text });
    return undefined;
  }
}

async function rewrite(
  loader: DatasetLoader,
  { fields, file, line }: SourceRow,
  index: number,
  onProblem: (problem: Problem) => void,
): Promise<Record<string, unknown> | null> {
  let text = "the dataset loader must return a row object, or null to skip the row.";
  try {
    const row: unknown = await loader.load(fields, index);
    if (typeof row === "object" && !Array.isArray(row)) return row as Record<string, unknown> | null;
  } catch (error) {
    text = `the dataset loader failed: ${messageOf(error)}`;
  }
  onProblem({ file, line, text });
  return null;
}
