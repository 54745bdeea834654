import { existsSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import { errorCode } from "../atomic-file.js";
import type { ModelFiles, WeightReader } from "../contracts/model.js";
import { InputError, messageOf } from "../errors.js";
import type { ModelGraph } from "./graph.js";
import { CONFIG_FILE, readJsonObject, WEIGHTS_FILE } from "./layout.js";
import { noWeights, openWeightFiles, readShardNames } from "./weights/files.js";
import { readQuantization } from "./weights/quantization-config.js";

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

/** A model in a folder on this machine. */
export class FolderFiles implements StoredFiles {
  readonly name: string;
  readonly location: string;
  /** Absolute, since an agent may change the working folder. */
  private readonly directory: string;

  /** With `repository`, the folder is the cached copy of that Hub model. */
  constructor(directory: string, repository?: string) {
    this.directory = resolve(directory);
    this.name = repository ?? directory;
    this.location = repository ?? this.directory;
  }

  has(file: string): boolean {
    return existsSync(join(this.directory, file));
  }

  async localPath(file: string): Promise<string> {
    return join(this.directory, file);
  }

  async readText(file: string): Promise<string | undefined> {
    const path = join(this.directory, file);
    try {
      return await readFile(path, "utf8");
    } catch (error) {
      if (errorCode(error) === "ENOENT") return undefined;
      throw new InputError(`Cannot read ${path}: ${messageOf(error)}`);
    }
  }

  async openWeights(graph: ModelGraph): Promise<WeightReader> {
    // As in transformers, a single file wins over an index.
    const names = this.has(WEIGHTS_FILE) ? [WEIGHTS_FILE] : await readShardNames(this);
    if (!names) throw noWeights(this.name);
    const paths = names.map((name) => join(this.directory, name));
    const config = (await readJsonObject(this, CONFIG_FILE)) ?? {};
    const quantization = readQuantization(config, `${CONFIG_FILE} of ${this.name}`);
    return openWeightFiles(this.name, paths, graph.weights, quantization);
  }
}
