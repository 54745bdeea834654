import type { ChatFormat } from "../contracts/chat-format.js";
import type { AdapterSource, ModelFiles, ModelSource } from "../contracts/model.js";
import { InputError } from "../errors.js";
import type { DownloadOptions } from "../hub/download.js";
import type { PluginInfo, Registry } from "../registry/registry.js";
import { findFiles, findStored, readConfig, withBase } from "./find.js";
import { isStored, type StoredFiles, subfolderOf } from "./folder.js";
import { GraphBuilder, type ModelGraph } from "./graph.js";
import {
  ADAPTER_CONFIG_FILE,
  COMPANION_FILES,
  CONFIG_FILE,
  readJsonObject,
  TEMPLATE_FILES,
  TOKENIZER_CONFIG_FILE,
} from "./layout.js";
import { type AdapterConfig, readAdapterConfig } from "./lora/config.js";
import { openSavedAdapter } from "./lora/saved.js";
import { outlineGraph } from "./outline.js";
import { locationOf } from "./save.js";
import { withConfiguredHead } from "./value-head.js";
import { readQuantization } from "./weights/quantization-config.js";
import { checkStorage } from "./weights/stored-form.js";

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
  return withBase({ files, config: adapter }, registry, options, async (base, config) => ({
    files: base,
    config,
    adapter,
  }));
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
  const base = await withBase({ files, config }, registry, options, async (baseFiles, baseConfig) => ({
    graph: await graphOf(baseFiles, baseConfig, registry, options),
    files: baseFiles,
  }));
  base.files = await withTexts(base.files, await readAdaptedTexts(files, base.files), registry);
  return { ...base, adapter: await openSavedAdapter(files, config, base) };
}

function refuseBase(files: ModelFiles, { baseCkpt }: OpenOptions): void {
  if (baseCkpt === undefined) return;
  throw new InputError(`--base-ckpt is for adapters, and ${files.name} is a whole model. Leave it out.`);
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
  const inConfig = (await readJsonObject(adapter, TOKENIZER_CONFIG_FILE))?.chat_template;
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
