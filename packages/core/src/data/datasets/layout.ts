import { posix } from "node:path";
import { InputError } from "../../errors.js";
import { groupBy } from "../../group-by.js";

/** The names of each split's files, in the order in which they are read. */
export type Splits = ReadonlyMap<string, readonly string[]>;

/** A data set that has been found, on disk or on the Hub. */
export interface Dataset {
  readonly splits: Splits;
  /** One of its files: what to call it in a message, and where it is on disk, once it has been downloaded. */
  open(name: string): Promise<{ readonly file: string; readonly path: string }>;
}

/** The endings of the files that can be read. */
export const DATA_ENDING = /\.(jsonl?|ndjson|csv|tsv|parquet)(\.gz)?$/i;

const NOT_DATA = /^(config|dataset_infos?|dataset_dict|state|package(-lock)?|tsconfig|.*\.schema)\.json$/;
const SHARD = /^data\/(\w+(?:\.\w+)*)-\d{5}-of-\d{5}[^/]*$/;
const SPLIT_WORDS = {
  train: "train|training",
  validation: "validation|valid|dev|val",
  test: "test|testing|eval|evaluation",
};

/** Whether a file or folder holds no data, by convention. */
export function isHidden(name: string): boolean {
  return /^(\.|~\$|__.*__$|__MACOSX$|node_modules$)/.test(name);
}

/** The data files among some relative paths, in order. */
export function dataFilesAmong(names: readonly string[]): string[] {
  const isData = (name: string) =>
    DATA_ENDING.test(name) && !NOT_DATA.test(posix.basename(name)) && !name.split("/").some(isHidden);
  return names.filter(isData).sort();
}

/**
 * Sorts files into splits as the `datasets` library does: by the names of shards in `data/`, or else by a
 * word such as `test` in a folder's name, or else in the file's. If no file has one, all are `train`.
 */
export function splitsByName(files: readonly string[]): Splits {
  const shards = files.filter((name) => SHARD.test(name));
  if (shards.length > 0) return groupBy(shards, (name) => name.replace(SHARD, "$1"));
  for (const part of [posix.dirname, posix.basename]) {
    const splits = Object.entries(SPLIT_WORDS).flatMap(([split, words]) => {
      const word = new RegExp(`(^|[-._ \\d/])(${words})($|[-._ \\d/])`, "i");
      const own = files.filter((name) => word.test(part(name)));
      return own.length > 0 ? [[split, own] as const] : [];
    });
    if (splits.length > 0) return new Map(splits);
  }
  return new Map(files.length > 0 ? [["train", files]] : []);
}

/** The files of a split: the one named, or else `train` or the only one. `source` names the data set. */
export function filesOfSplit(
  splits: Splits,
  split: string | undefined,
  source: string,
  warn?: (text: string) => void,
): readonly string[] {
  const names = [...splits.keys()];
  const chosen = split ?? (names.length === 1 ? names[0] : "train");
  const files =
    splits.get(chosen) ?? (chosen === "all" ? [...new Set([...splits.values()].flat())] : undefined);
  if (!files) {
    const cure = split === undefined ? " Name one with --split." : "";
    throw new InputError(
      `${source} has no split ${JSON.stringify(chosen)}. It has ${names.join(", ")}.${cure}`,
    );
  }
  if (files.length === 0) throw new InputError(`${source} has no data file of the split ${chosen}.`);
  if (split === undefined && chosen !== "train")
    warn?.(`${source} has only the split ${chosen}, which is used.`);
  const copies = [...groupBy(files, (name) => name.replace(DATA_ENDING, "")).values()].find(
    (same) => new Set(same).size > 1,
  );
  if (copies) {
    throw new InputError(
      `${source} holds ${copies.join(" and ")}, which look like the same rows in two formats. Name one file.`,
    );
  }
  const shards = Number(/-\d{5}-of-(\d{5})/.exec(files[0])?.[1]);
  if (files.length < shards)
    warn?.(`${source} has only ${files.length} of the ${shards} files of ${chosen}.`);
  return files;
}
