import { existsSync } from "node:fs";
import { readFile, stat } from "node:fs/promises";
import { join, resolve } from "node:path";
import type { ModelFiles, WeightReader } from "../contracts/model.js";
import { InputError, messageOf } from "../errors.js";
import type { ModelGraph } from "./graph.js";
import { CONFIG_FILE, INDEX_FILE, readJsonObject, TOKENIZER_CONFIG_FILE, WEIGHTS_FILE } from "./layout.js";
import { ownFile } from "./own-file.js";
import { noWeights, openWeightFiles, readShardNames } from "./weights/files.js";
import { readQuantization } from "./weights/quantization-config.js";

const MOST_TEXT_MIB = 256;

/** Files on a disk or on the Hub, which may be a model's or an adapter's. */
export interface StoredFiles extends ModelFiles {
  has(file: string): boolean;
  /** Where a file is on this machine, once it has been downloaded. */
  localPath(file: string): Promise<string>;
}

/** What reading an adapter takes. */
export type AdapterFiles = Pick<StoredFiles, "name" | "readText" | "has" | "localPath">;

/** False for a built-in model. */
export function isStored(files: ModelFiles): files is StoredFiles {
  return "localPath" in files;
}

/** The files in one subfolder. */
export function subfolderOf(files: StoredFiles, folder: string): AdapterFiles {
  return {
    name: `${files.name}/${folder}`,
    readText: (file) => files.readText(`${folder}/${file}`),
    has: (file) => files.has(`${folder}/${file}`),
    localPath: (file) => files.localPath(`${folder}/${file}`),
  };
}

/** Whether an adapter may name this folder as its base. Many programs' folders have a `config.json`. */
export function isModelFolder(directory: string): boolean {
  const files = new FolderFiles(directory);
  // A remote backend's base needs no weights here.
  return (
    files.has(CONFIG_FILE) &&
    [WEIGHTS_FILE, INDEX_FILE, TOKENIZER_CONFIG_FILE].some((file) => files.has(file))
  );
}

/** A model in a folder on this machine. It reads only the folder's own files: see `ownFile`. */
export class FolderFiles implements StoredFiles {
  readonly name: string;
  readonly location: string;
  /** Absolute, since an agent may change the working folder. */
  private readonly directory: string;

  /** `name` stands for the folder in messages and adapters, as a Hub id does for its cached copy. */
  constructor(directory: string, name?: string) {
    this.directory = resolve(directory);
    this.name = name ?? directory;
    this.location = name ?? this.directory;
  }

  has(file: string): boolean {
    return existsSync(join(this.directory, file));
  }

  async localPath(file: string): Promise<string> {
    const path = await ownFile(this.directory, file);
    if (!path) throw new InputError(`${join(this.directory, file)} is missing.`);
    return path;
  }

  async readText(file: string): Promise<string | undefined> {
    const path = await ownFile(this.directory, file);
    if (!path) return undefined;
    try {
      if ((await stat(path)).size > MOST_TEXT_MIB * 2 ** 20) {
        throw new Error(`it is larger than the limit of ${MOST_TEXT_MIB} MiB.`);
      }
      const bytes = await readFile(path);
      // A byte order mark is no part of JSON, but to transformers it is part of a template.
      return new TextDecoder("utf-8", { ignoreBOM: !file.endsWith(".json") }).decode(bytes);
    } catch (error) {
      throw new InputError(`Cannot read ${path}: ${messageOf(error)}`);
    }
  }

  async openWeights(graph: ModelGraph): Promise<WeightReader> {
    // As in transformers, a single file wins over an index.
    const names = this.has(WEIGHTS_FILE) ? [WEIGHTS_FILE] : await readShardNames(this);
    if (!names) throw noWeights(this.name);
    const paths: string[] = [];
    for (const name of names) paths.push(await this.localPath(name));
    const config = (await readJsonObject(this, CONFIG_FILE)) ?? {};
    const quantization = readQuantization(config, `${CONFIG_FILE} of ${this.name}`);
    return openWeightFiles(this.name, paths, graph.weights, quantization);
  }
}
