import { readdir, readFile, realpath, stat } from "node:fs/promises";
import { basename, join } from "node:path";
import { errorCode } from "../../atomic-file.js";
import { InputError, messageOf } from "../../errors.js";
import { CARD_FILE, cardConfigs, splitsOfConfig } from "./card.js";
import { type Dataset, dataFilesAmong, isHidden, splitsByName } from "./layout.js";

/** Opens a file, a folder, or `folder:config`. */
export async function openLocalDataset(path: string, warn?: (text: string) => void): Promise<Dataset> {
  try {
    const [, folder, config] = /^(.+):([^:/\\]+)$/.exec(path) ?? [];
    const stats = await stat(path).catch(async (error) => {
      if (folder && (await stat(folder)).isDirectory()) return undefined;
      throw error;
    });
    if (!stats) return await openFolder(folder, config, warn);
    return stats.isDirectory() ? await openFolder(path, undefined, warn) : openFile(path, stats.isFile());
  } catch (error) {
    const code = errorCode(error);
    if (code === undefined) throw error;
    const hint = /^[\w-]+$/.test(path) ? " A Hub data set is named owner/name, or id:config." : "";
    const reason = /^https?:\/\//.test(path)
      ? "addresses are not read. Download the file, or name a Hub data set as owner/name."
      : code === "ENOENT"
        ? `there is no such file or folder.${hint}`
        : `${messageOf(error)}.`;
    throw new InputError(`Cannot read the data ${path}: ${reason}`, { cause: error });
  }
}

/** A file is the split `train`, as in `datasets`, and also the split that its name says. */
function openFile(path: string, canRepeat: boolean): Dataset {
  const names = ["train", ...splitsByName([basename(path)]).keys()];
  let wasOpened = false;
  const open = async () => {
    if (wasOpened && !canRepeat) {
      throw new InputError(
        `${path} is a pipe, and this split reads it twice. Save the rows to a file first.`,
      );
    }
    wasOpened = true;
    return { file: path, path };
  };
  return { splits: new Map(names.map((split) => [split, [path]])), open };
}

async function openFolder(folder: string, config?: string, warn?: (text: string) => void): Promise<Dataset> {
  const names = await listFolder(folder);
  const files = dataFilesAmong(names);
  if (files.length === 0) {
    const hint = names.some((name) => name.endsWith(".arrow")) ? " Write Arrow files as Parquet first." : "";
    throw new InputError(`The folder ${folder} has no .jsonl, .json, .csv, .tsv or .parquet file.${hint}`);
  }
  const card = join(folder, CARD_FILE);
  const configs = await cardConfigs(
    names.includes(CARD_FILE) ? await readFile(card, "utf8") : undefined,
    card,
  );
  const splits = new Map(splitsOfConfig(files, configs, config, folder));
  const used = new Set([...splits.values()].flat());
  const unused = configs.length > 0 ? [] : files.filter((name) => !used.has(name));
  // `datasets` would leave out the tasks.jsonl beside a val.jsonl, which nobody means.
  const hasTraining = [...splits.keys()].some((split) => split.includes("train"));
  if (unused.length > 0 && !hasTraining) splits.set("train", unused);
  else if (unused.length > 0) {
    const which = unused.length > 1 ? `${unused[0]} and ${unused.length - 1} more are` : `${unused[0]} is`;
    warn?.(`In ${folder}, ${which} not read: other files are named for a split such as train.`);
  }
  return { splits, open: async (name) => ({ file: join(folder, name), path: join(folder, name) }) };
}

/** The files under a folder, as relative paths with `/`. Links are followed, but not in circles. */
export async function listFolder(folder: string, ancestors: readonly string[] = []): Promise<string[]> {
  const real = await realpath(folder);
  if (ancestors.includes(real)) return [];
  const lists: string[][] = [];
  for (const entry of await readdir(folder, { withFileTypes: true })) {
    if (isHidden(entry.name)) continue;
    const path = join(folder, entry.name);
    const target = entry.isSymbolicLink() ? await stat(path).catch(() => entry) : entry;
    const inside = target.isDirectory() ? await listFolder(path, [...ancestors, real]) : undefined;
    lists.push(inside?.map((name) => `${entry.name}/${name}`) ?? [entry.name]);
  }
  return lists.flat();
}
