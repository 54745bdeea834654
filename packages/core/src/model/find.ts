import { existsSync } from "node:fs";
import { stat } from "node:fs/promises";
import { isAbsolute, join } from "node:path";
import type { ModelFiles } from "../contracts/model.js";
import { InputError } from "../errors.js";
import type { DownloadOptions } from "../hub/download.js";
import type { Registry } from "../registry/registry.js";
import { FolderFiles, isModelFolder, isStored, type StoredFiles } from "./folder.js";
import { ADAPTER_CONFIG_FILE, CONFIG_FILE, HUB_ID, holdsWholeModel, readJsonObject } from "./layout.js";
import type { AdapterConfig } from "./lora/config.js";
import { locationOf } from "./save.js";

/** Finds a built-in model, a folder or a Hub model, in that order. */
export async function findFiles(
  name: string,
  registry: Registry,
  options: DownloadOptions,
): Promise<ModelFiles> {
  if (registry.has("builtinModel", name)) return (await registry.resolve("builtinModel", name)).files();
  const files = await findStored(name, options);
  if (files) return files;
  const builtIn = registry.list("builtinModel").map((plugin) => plugin.name);
  throw new InputError(
    `The model folder ${name} does not exist. Give a folder, a Hub id in the form owner/name, ` +
      `or a built-in model (${builtIn.join(", ")}).`,
  );
}

/** Finds a folder or a Hub model. Undefined if the name is neither's. */
export async function findStored(name: string, options: DownloadOptions): Promise<StoredFiles | undefined> {
  const stats = await stat(name).catch(() => undefined);
  if (stats?.isDirectory()) return new FolderFiles(name);
  if (stats) {
    throw new InputError(`${name} is a file. Give the folder that holds the model's ${CONFIG_FILE}.`);
  }
  return HUB_ID.test(name) ? findOnHub(name, options) : undefined;
}

/** A model's `config.json`. */
export async function readConfig(files: ModelFiles): Promise<Record<string, unknown>> {
  const config = await readJsonObject(files, CONFIG_FILE);
  if (config) return config;
  const inRun = join(files.name, "model");
  const advice = [CONFIG_FILE, ADAPTER_CONFIG_FILE].some((file) => existsSync(join(inRun, file)))
    ? `Did you mean ${inRun}?`
    : "Give a model's own folder.";
  throw new InputError(`${files.name} has no ${CONFIG_FILE}. ${advice}`);
}

/** Finds an adapter's base, or `baseCkpt` in its place, and has `use` open it. A refusal names both. */
export async function withBase<Result>(
  adapter: { readonly files: StoredFiles; readonly config: AdapterConfig },
  registry: Registry,
  options: DownloadOptions & { readonly baseCkpt?: string },
  use: (files: ModelFiles, config: Record<string, unknown>) => Promise<Result>,
): Promise<Result> {
  const isGiven = options.baseCkpt !== undefined;
  const name = options.baseCkpt ?? namedBase(adapter.files, adapter.config, registry);
  try {
    // `owner/name` is also a relative path, and an adapter from the Hub may name nothing on this machine.
    const isOnHub = !isGiven && !isLocal(adapter.files) && !registry.has("builtinModel", name);
    const files = await (isOnHub ? findOnHub(name, options) : findFiles(name, registry, options));
    if (isStored(files) && files.has(ADAPTER_CONFIG_FILE) && !files.has(CONFIG_FILE)) {
      throw new InputError(`${name} is an adapter too. A base must be a whole model.`);
    }
    if (!isGiven && isLocal(files) && !isModelFolder(name)) {
      throw new InputError(`${name} is not a model's folder, so nothing in it is read.`);
    }
    return await use(files, await readConfig(files));
  } catch (error) {
    if (!(error instanceof InputError)) throw error;
    const advice = isGiven ? "" : " If it is elsewhere now, name it with --base-ckpt.";
    throw new InputError(
      `The adapter ${adapter.files.name} needs its base, ${name}.${advice} ${error.message}`,
    );
  }
}

async function findOnHub(repository: string, options: DownloadOptions): Promise<StoredFiles> {
  return (await import("./hub-files.js")).openHubModel(repository, options);
}

function isLocal(files: ModelFiles): boolean {
  return isStored(files) && isAbsolute(locationOf(files));
}

function namedBase(
  files: StoredFiles,
  { baseName, baseRevision }: AdapterConfig,
  registry: Registry,
): string {
  if (holdsWholeModel((file) => files.has(file))) {
    throw new InputError(
      `${files.name} holds both a whole model and an adapter, which may be merged into it already. ` +
        `Name its base with --base-ckpt, or move ${ADAPTER_CONFIG_FILE} away to use the model alone.`,
    );
  }
  const where = `${ADAPTER_CONFIG_FILE} of ${files.name}`;
  if (baseName === undefined) {
    throw new InputError(`${where} has no base_model_name_or_path. Name the base with --base-ckpt.`);
  }
  if (!isLocal(files) && !HUB_ID.test(baseName) && !registry.has("builtinModel", baseName)) {
    throw new InputError(
      `${where} names the base ${baseName}, which is a folder on its author's machine. ` +
        "Name the base with --base-ckpt.",
    );
  }
  if (baseRevision !== undefined) {
    throw new InputError(
      `${where} asks for revision ${baseRevision} of ${baseName}, and only main is downloaded. ` +
        "Download that revision, and name its folder with --base-ckpt.",
    );
  }
  return baseName;
}
