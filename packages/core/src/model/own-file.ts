import { readdir, realpath, stat } from "node:fs/promises";
import { basename, dirname, join, sep } from "node:path";
import { errorCode } from "../atomic-file.js";
import { InputError, messageOf } from "../errors.js";

/** `.git` and `.env` may hold a token. `..data` is how Kubernetes mounts a volume's files. */
const HIDDEN = /^\.(?!\.)/;

/**
 * The path of one of a model folder's files, or undefined if it has none of that name. Whatever reads or
 * copies such a file asks here first, since a stranger may have made the folder. It refuses anything but a
 * plain file, and a link that leads anywhere but to the folder's visible files or its cache's blobs.
 */
export async function ownFile(folder: string, name: string): Promise<string | undefined> {
  const path = join(folder, name);
  const found = await Promise.all([realpath(folder), realpath(path), stat(path)]).catch((error: unknown) => {
    if (errorCode(error) === "ENOENT") return undefined;
    throw new InputError(`Cannot read ${path}: ${messageOf(error)}`);
  });
  if (!found) return undefined;
  const [root, target, stats] = found;
  if (![root, ...blobFolders(root)].some((allowed) => showsIn(allowed, target))) {
    throw new InputError(
      `${path} is a link to a file that is not the model's own, and is not followed. ` +
        "If you trust it, put a copy in its place.",
    );
  }
  if (!stats.isFile()) throw new InputError(`${path} is not a plain file. Copy or download the model again.`);
  return path;
}

/**
 * Holds all the files in a folder, or in its `subfolder`, to `ownFile`'s rule. It is for a checkpoint, of
 * which only the backend knows what it reads.
 */
export async function requireOwnFiles(folder: string, subfolder = ""): Promise<void> {
  // Whatever reads a folder that is missing says so in its own words.
  const entries = await readdir(join(folder, subfolder), { withFileTypes: true }).catch(() => []);
  for (const entry of entries) {
    if (!entry.isFile() && !entry.isDirectory()) await ownFile(folder, join(subfolder, entry.name));
  }
}

function showsIn(folder: string, path: string): boolean {
  const start = join(folder, sep);
  if (!path.startsWith(start)) return false;
  const names = path.slice(start.length).split(sep);
  return !names.some((name) => HIDDEN.test(name));
}

/** Where the Hugging Face cache keeps a snapshot's contents: with its repository, or shared among all. */
function blobFolders(folder: string): string[] {
  for (let inner = folder; inner !== dirname(inner); inner = dirname(inner)) {
    const repository = dirname(inner);
    if (basename(inner) === "snapshots" && basename(repository).startsWith("models--")) {
      return [join(repository, "blobs"), join(dirname(repository), "blobs")];
    }
  }
  return [];
}
