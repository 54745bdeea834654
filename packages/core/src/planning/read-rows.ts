import type { Task } from "../contracts/plugins.js";
import { checkTaskImages } from "../data/row-images.js";
import { NotCachedError } from "../data/source.js";
import { type StoredTasks, TaskStore } from "../data/task-store.js";
import { type LoadTasksOptions, streamTasks } from "../data/tasks.js";
import { messageOf } from "../errors.js";
import type { ImageLimits } from "../images/file.js";
import type { Checking } from "./checking.js";

const CHUNK_TASKS = 1024;
const CHUNK_BYTES = 4 * 2 ** 20;
const PROGRESS_ROWS = 2 ** 16;

/** Which rows to read, and within which limits. */
export interface RowSource
  extends Pick<LoadTasksOptions, "split" | "maxRowBytes" | "maxJsonDepth" | "loader">,
    ImageLimits {
  readonly path: string;
}

/**
 * Reads a path once, through the command's dataset loader, into a store that lasts as long as the command.
 * `check` is shown each chunk on the way. A row that cannot be read is a problem, and is left out.
 */
export async function readRows(
  { model, resources, hooks, problems, notes, offline }: Checking,
  { path, split, maxRowBytes, maxJsonDepth, loader, maxImageBytes, maxImagePixels }: RowSource,
  check: (chunk: readonly Task[]) => unknown,
): Promise<StoredTasks> {
  const { signal, onProgress, onWarning } = hooks;
  const store = new TaskStore(onWarning);
  resources.defer(async () => store.close());
  const batches = streamTasks(path, {
    ...{ registry: model.registry, split, maxRowBytes, maxJsonDepth, loader, signal, onWarning, offline },
    onProblem: (problem) => problems.add(problem),
    onTransfer: (transfer) => onProgress({ kind: "transfer", ...transfer }),
  });
  let chunk: Task[] = [];
  let [rows, bytes] = [0, 0];
  try {
    for await (const batch of batches) {
      for (const task of batch) {
        try {
          checkTaskImages(task, { maxImageBytes, maxImagePixels });
        } catch (error) {
          problems.addFor(task, messageOf(error));
          continue;
        }
        bytes += store.add(task);
        if (++rows % PROGRESS_ROWS === 0) onProgress({ kind: "rows", path, rows });
        if (chunk.push(task) < CHUNK_TASKS && bytes < CHUNK_BYTES) continue;
        await check(chunk);
        [chunk, bytes] = [[], 0];
      }
    }
  } catch (error) {
    if (!offline || !(error instanceof NotCachedError)) problems.addError(error);
    else
      notes.push(
        `${path} is taken for a Hub data set, which is not in the cache. Its rows were not checked.`,
      );
  }
  if (chunk.length > 0) await check(chunk);
  return store.finish();
}
