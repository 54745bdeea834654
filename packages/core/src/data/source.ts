import type { TransferProgress } from "../contracts/model.js";
import { InputError } from "../errors.js";
import { type Problem, ProblemsError } from "../problems/problems.js";
import { parseHubId } from "./datasets/hub-id.js";
import { type Dataset, filesOfSplit } from "./datasets/layout.js";
import { openLocalDataset } from "./datasets/local-dataset.js";
import { needsRowCount, parseSplit, rowRange } from "./datasets/split.js";
import { knownRowCount, readFileRows } from "./formats/file-rows.js";
import type { ReadOptions, SourceRow } from "./formats/stored-row.js";

export { NotCachedError } from "./datasets/hub-id.js";
export type { SourceRow } from "./formats/stored-row.js";

/** Which rows to read, and who is told what on the way. */
export interface SourceOptions extends ReadOptions {
  /** A split, with a slice if wanted, such as `train[:100]`. */
  readonly split?: string;
  /** Reads a Hub data set only from the cache, and throws a `NotCachedError` if it is not there. */
  readonly offline?: boolean;
  readonly signal?: AbortSignal;
  /** Told of each bad row or file, after which reading goes on where it can. Without it, the first throws. */
  readonly onProblem?: (problem: Problem) => void;
  /** Told of a download's progress. */
  readonly onTransfer?: (progress: TransferProgress) => void;
}

/** Whether a path names a Hub data set: it has the form of an id, and nothing under `from` has that name. */
export function isHubDataset(path: string, from?: string): boolean {
  return parseHubId(path, from) !== undefined;
}

/** Streams the rows of a file, a folder or a Hub data set, in batches and in bounded memory. */
export async function* readSource(path: string, options: SourceOptions): AsyncGenerator<SourceRow[]> {
  const parts = parseSplit(options.split);
  const id = parseHubId(path);
  const dataset = id
    ? await (await import("./datasets/hub-dataset.js")).openHubDataset(id, options)
    : await openLocalDataset(path, options.onWarning);
  const splits = parts.map(({ name }) => filesOfSplit(dataset.splits, name, path, options.onWarning));

  for (const [index, part] of parts.entries()) {
    const reader = new SplitReader(dataset, splits[index], options);
    const total = needsRowCount(part) ? await reader.count() : Infinity;
    const [from, to] = rowRange(part, total);
    if (from < to) yield* reader.read(from, to);
    const rows = Number.isFinite(total) ? total : reader.position;
    if (from >= to || (rows > 0 && from >= rows)) {
      const size = rows > 0 ? `, which has ${rows}` : "";
      throw new InputError(`The split ${JSON.stringify(options.split)} takes no rows of ${path}${size}.`);
    }
  }
}

/** Walks the files of one split. A file is opened, and so downloaded, only when it is reached. */
class SplitReader {
  /** The number of rows that the last walk passed. */
  position = 0;
  /** The files whose problems and warnings have all been told. */
  private readonly told = new Set<string>();

  constructor(
    private readonly dataset: Dataset,
    private readonly names: readonly string[],
    private readonly options: SourceOptions,
  ) {}

  async count(): Promise<number> {
    for await (const _ of this.read(Infinity, Infinity));
    return this.position;
  }

  /** The rows from `from` up to `to`. A bad row before them is a problem too, as it shifts them. */
  async *read(from: number, to: number): AsyncGenerator<SourceRow[]> {
    this.position = 0;
    for (const name of this.names) {
      const { file, path } = await this.dataset.open(name);
      const known = this.position < from ? await knownRowCount(file, path) : undefined;
      if (known !== undefined && this.position + known <= from) this.position += known;
      else yield* this.readFile(file, path, from, to);
      if (this.position >= to) return;
    }
  }

  private async *readFile(file: string, path: string, from: number, to: number): AsyncGenerator<SourceRow[]> {
    const quiet = { ...this.options, onProblem: () => {}, onWarning: undefined };
    const options = this.told.has(file) ? quiet : this.options;
    for await (const batch of readFileRows(file, path, options)) {
      options.signal?.throwIfAborted();
      let rows: SourceRow[] = [];
      for (const found of batch) {
        if (this.position >= to) break;
        if ("fields" in found) {
          if (this.position++ >= from) rows.push(found);
          continue;
        }
        // The rows above go first, so that the caller's problems and these come in the order of the file.
        if (rows.length > 0) yield rows;
        rows = [];
        if (!options.onProblem) throw new ProblemsError([found]);
        options.onProblem(found);
      }
      if (rows.length > 0) yield rows;
      if (this.position >= to) return;
    }
    this.told.add(file);
  }
}
