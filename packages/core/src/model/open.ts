import { existsSync } from "node:fs";
import { stat } from "node:fs/promises";
import { isAbsolute, join } from "node:path";
import type { ChatFormat } from "../contracts/chat-format.js";
import type { AdapterSource, ModelFiles, ModelSource } from "../contracts/model.js";
import { InputError } from "../errors.js";
import type { PluginInfo, Registry } from "../registry/registry.js";
import { FolderFiles, isStored, type StoredFiles, subfolderOf } from "./folder.js";
import { GraphBuilder, type ModelGraph } from "./graph.js";
import type { DownloadOptions } from "./hub-files.js";
import {
  ADAPTER_CONFIG_FILE,
  COMPANION_FILES,
  CONFIG_FILE,
  holdsWholeModel,
  readJsonObject,
  TEMPLATE_FILES,
} from "./layout.js";
import { type AdapterConfig, readAdapterConfig } from "./lora/config.js";
import { openSavedAdapter } from "./lora/saved.js";
import { outlineGraph } from "./outline.js";
import { locationOf } from "./save.js";
import { withConfiguredHead } from "./value-head.js";
import { readQuantization } from "./weights/quantization-config.js";
import { checkStorage } from "./weights/stored-form.js";

/** The form of a model's id on the Hub. */
export const HUB_ID = /^\w[\w.-]*\/\w[\w.-]*$/;

/** How a model is found. */
export interface OpenOptions extends DownloadOptions {
  /** The base of an adapter, in the place of the one that it names. */
  readonly baseCkpt?: string;
  /** Gives only the sizes, of a model of any family. See `BackendCapabilities.ownModels`. */
  readonly outline?: boolean;
}

/**
 * Finds a built-in model, a folder or a Hub model, in that order, and builds its graph. For a PEFT adapter,
 * that is its base's. No weight of the model is read or downloaded until `files.openWeights`, so a model that
 * cannot be used is refused first.
 */
export async function openModel(
  nameOrPath: string,
  registry: Registry,
  options: OpenOptions = {},
): Promise<ModelSource> {
  options.signal?.throwIfAborted();
  const files = await findFiles(nameOrPath, registry, options);
  if (isStored(files) && files.has(ADAPTER_CONFIG_FILE)) return openAdapted(files, registry, options);
  const graph = await graphOf(files, await readConfig(files), registry, options);
  refuseBase(files, options);
  return { files: await withTexts(files, await readTexts(files), registry), graph };
}

/** Finds a model as `openModel` does, and reads only its config. For an adapter, the model is its base. */
export async function findConfig(
  nameOrPath: string,
  registry: Registry,
  options: OpenOptions = {},
): Promise<{ files: ModelFiles; config: Record<string, unknown>; adapter?: AdapterConfig }> {
  const files = await findFiles(nameOrPath, registry, options);
  if (!isStored(files) || !files.has(ADAPTER_CONFIG_FILE)) {
    const config = await readConfig(files);
    refuseBase(files, options);
    return { files, config };
  }
  const adapter = await readAdapterConfig(files);
  const name = options.baseCkpt ?? namedBase(files, adapter, registry);
  return { ...(await findBase(name, registry, options).catch(lacksBase(files, name, options))), adapter };
}

/** The adapter in the subfolder `role` of a saved adapter, where peft keeps named ones, if there is one. */
export async function openRoleAdapter(
  path: string,
  role: string,
  base: ModelSource,
  options: DownloadOptions = {},
): Promise<AdapterSource | undefined> {
  if (path === base.files.name && !base.adapter) return undefined;
  const parent = await findStored(path, options);
  const files = parent && subfolderOf(parent, role);
  if (!files?.has(ADAPTER_CONFIG_FILE)) return undefined;
  return openSavedAdapter(files, await readAdapterConfig(files), base);
}

async function openAdapted(
  files: StoredFiles,
  registry: Registry,
  options: OpenOptions,
): Promise<ModelSource> {
  const config = await readAdapterConfig(files);
  const name = options.baseCkpt ?? namedBase(files, config, registry);
  const explain = lacksBase(files, name, options);
  const { files: baseFiles, config: baseConfig } = await findBase(name, registry, options).catch(explain);
  const graph = await graphOf(baseFiles, baseConfig, registry, options).catch(explain);
  const base = {
    files: await withTexts(baseFiles, await readAdaptedTexts(files, baseFiles), registry),
    graph,
  };
  return { ...base, adapter: await openSavedAdapter(files, config, base) };
}

function refuseBase(files: ModelFiles, { baseCkpt }: OpenOptions): void {
  if (baseCkpt === undefined) return;
  throw new InputError(`--base-ckpt is for adapters, and ${files.name} is a whole model. Leave it out.`);
}

function lacksBase(files: StoredFiles, name: string, { baseCkpt }: OpenOptions): (error: unknown) => never {
  return (error) => {
    if (!(error instanceof InputError)) throw error;
    const advice = baseCkpt === undefined ? " If it is elsewhere now, name it with --base-ckpt." : "";
    throw new InputError(`The adapter ${files.name} needs its base, ${name}.${advice} ${error.message}`);
  };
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
  const isFromHub = !isAbsolute(locationOf(files));
  if (isFromHub && !HUB_ID.test(baseName) && !registry.has("builtinModel", baseName)) {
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

async function findBase(name: string, registry: Registry, options: DownloadOptions) {
  const baseFiles = await findFiles(name, registry, options);
  if (isStored(baseFiles) && baseFiles.has(ADAPTER_CONFIG_FILE) && !baseFiles.has(CONFIG_FILE)) {
    throw new InputError(`${name} is an adapter too. A base must be a whole model.`);
  }
  return { files: baseFiles, config: await readConfig(baseFiles) };
}

async function findFiles(name: string, registry: Registry, options: DownloadOptions): Promise<ModelFiles> {
  if (registry.has("builtinModel", name)) return (await registry.resolve("builtinModel", name)).files();
  const files = await findStored(name, options);
  if (files) return files;
  const builtIn = registry.list("builtinModel").map((plugin) => plugin.name);
  throw new InputError(
    `The model folder ${name} does not exist. Give a folder, a Hub id in the form owner/name, ` +
      `or a built-in model (${builtIn.join(", ")}).`,
  );
}

async function findStored(name: string, options: DownloadOptions): Promise<StoredFiles | undefined> {
  const stats = await stat(name).catch(() => undefined);
  if (stats?.isDirectory()) return new FolderFiles(name);
  if (stats)
    throw new InputError(`${name} is a file. Give the folder that holds the model's ${CONFIG_FILE}.`);
  return HUB_ID.test(name) ? (await import("./hub-files.js")).openHubModel(name, options) : undefined;
}

async function readConfig(files: ModelFiles): Promise<Record<string, unknown>> {
  const config = await readJsonObject(files, CONFIG_FILE);
  if (!config) {
    const inRun = join(files.name, "model");
    const advice = [CONFIG_FILE, ADAPTER_CONFIG_FILE].some((file) => existsSync(join(inRun, file)))
      ? `Did you mean ${inRun}?`
      : "Give a model's own folder.";
    throw new InputError(`${files.name} has no ${CONFIG_FILE}. ${advice}`);
  }
  return config;
}

async function graphOf(
  files: ModelFiles,
  config: Record<string, unknown>,
  registry: Registry,
  { outline }: OpenOptions,
): Promise<ModelGraph> {
  return outline ? outlineGraph(files, config) : buildGraph(files, config, registry);
}

/** Draws a model from its config. An `InputError` says why it is not supported. */
export async function buildGraph(
  files: ModelFiles,
  config: Record<string, unknown>,
  registry: Registry,
): Promise<ModelGraph> {
  const where = `${CONFIG_FILE} of ${files.name}`;
  const type = config.model_type;
  if (typeof type !== "string" || !registry.has("modelAdapter", type)) {
    const known = registry.list("modelAdapter").map((plugin) => plugin.name);
    const problem =
      type === undefined ? "no model_type" : `the unsupported model_type ${JSON.stringify(type)}`;
    throw new InputError(
      `${where} has ${problem}. Use one of ${known.join(", ")}, or add a @modelAdapter for it.`,
    );
  }
  // A format that cannot be decoded is refused before any weight is downloaded.
  readQuantization(config, where);
  const adapter = await registry.resolve("modelAdapter", type);
  try {
    const graph = adapter.build(config, new GraphBuilder());
    checkStorage(graph.weights);
    return withConfiguredHead(graph, config);
  } catch (error) {
    throw error instanceof InputError ? new InputError(`${where}: ${error.message}`) : error;
  }
}

type Texts = Map<string, string | undefined>;

async function readTexts(files: ModelFiles): Promise<Texts> {
  const texts: Texts = new Map();
  for (const file of [CONFIG_FILE, ...COMPANION_FILES]) texts.set(file, await files.readText(file));
  return texts;
}

/** An adapter was trained with the tokenizer and template beside it, so those win over its base's. */
async function readAdaptedTexts(adapter: ModelFiles, base: ModelFiles): Promise<Texts> {
  const [texts, own] = [await readTexts(base), await readTexts(adapter)];
  const inConfig = (await readJsonObject(adapter, "tokenizer_config.json"))?.chat_template;
  const hasTemplate = Boolean(inConfig) || TEMPLATE_FILES.some((file) => own.get(file) !== undefined);
  for (const file of COMPANION_FILES) {
    if (own.get(file) !== undefined || (hasTemplate && TEMPLATE_FILES.includes(file))) {
      texts.set(file, own.get(file));
    }
  }
  return texts;
}

/** The user's formats are asked before the built-in ones, and a default, which takes any model, last. */
function chatFormatsOf(registry: Registry): Promise<ChatFormat[]> {
  const turn = (plugin: PluginInfo) => 2 * Number(plugin.default) + Number(plugin.source === "builtin");
  const plugins = registry.list("chatFormat").sort((a, b) => turn(a) - turn(b));
  return Promise.all(plugins.map(({ name }) => registry.resolve("chatFormat", name)));
}

/** A save may come days later, when the network is down or the source folder is gone. */
async function withTexts(files: ModelFiles, texts: Texts, registry: Registry): Promise<ModelFiles> {
  return {
    name: files.name,
    location: locationOf(files),
    chatFormats: await chatFormatsOf(registry),
    readText: async (file) => (texts.has(file) ? texts.get(file) : files.readText(file)),
    openWeights: (graph) => files.openWeights(graph),
  };
}
