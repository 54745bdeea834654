import { mkdir, realpath, rm, writeFile } from "node:fs/promises";
import { isAbsolute, join } from "node:path";
import { removeLeftovers, writeAtomically } from "../atomic-file.js";
import { convertTiktoken } from "../chat/files/tokenizer-files.js";
import { templateToSave } from "../chat/saved-template.js";
import type { Dtype } from "../contracts/backend.js";
import type { ModelFiles, ModelSource, WeightWriter } from "../contracts/model.js";
import { rewriteJson } from "../data/json-numbers.js";
import { InputError } from "../errors.js";
import { isJsonObject, parseJsonObject } from "../json-text.js";
import { FolderFiles } from "./folder.js";
import {
  ADAPTER_CONFIG_FILE,
  ADAPTER_WEIGHTS_FILE,
  CLASSIFIER_SUFFIX,
  COMPANION_FILES,
  CONFIG_FILE,
  INDEX_FILE,
  namesClassifier,
  readJsonObject,
  TEMPLATE_FILE,
  TOKENIZER_CONFIG_FILE,
  WEIGHTS_FILE,
} from "./layout.js";
import { readShardNames } from "./weights/files.js";
import { withoutQuantization } from "./weights/quantization-config.js";
import { type TensorToWrite, writeSafetensors } from "./weights/safetensors.js";
import { tensorsToSave } from "./weights/saved-tensors.js";

/** The keys by which a config names Python code, or weights of its own. A save copies neither. */
const NO_OTHER_FILES = { auto_map: undefined, transformers_weights: undefined };

/**
 * Writes a folder that `transformers` loads: the weights, the config, and the source's tokenizer, chat
 * template and generation settings. It replaces any model or adapter that is there, and leaves other files
 * alone. That may be the source itself, unless the source has an adapter, which still needs it. The same
 * weights give the same bytes.
 */
export async function writeModelFolder(
  directory: string,
  source: ModelSource,
  writer: WeightWriter,
): Promise<void> {
  if (source.adapter) await refuseOwnBase(directory, source.files);
  const tensors = tensorsToSave(source.graph.weights, writer);
  const config = await configToSave(source, writer.dtype);
  await writeFolder(directory, source.files, { config, tensors }, MODEL, ADAPTER);
}

/** Writes a PEFT folder, with the base's tokenizer. It replaces any adapter or model there but the base. */
export async function writeAdapterFolder(
  directory: string,
  base: ModelFiles,
  contents: FolderContents,
): Promise<void> {
  await refuseOwnBase(directory, base);
  await writeFolder(directory, base, contents, ADAPTER, MODEL);
}

/** Writes the files that a model's tokenizer and chat template are loaded from, and no weights. */
export async function writeTokenizerFolder(directory: string, files: ModelFiles): Promise<void> {
  await mkdir(directory, { recursive: true });
  for (const file of [CONFIG_FILE, ...COMPANION_FILES]) {
    const text = await files.readText(file);
    if (text !== undefined) await writeFile(join(directory, file), text);
  }
}

/** What finds a model again, from any working folder. */
export function locationOf(files: ModelFiles): string {
  return files.location ?? files.name;
}

/** The text of a folder's config, and its tensors. */
export interface FolderContents {
  readonly config: string;
  readonly tensors: readonly TensorToWrite[];
  readonly metadata?: Readonly<Record<string, string>>;
}

/** The files that make a folder a model's, or an adapter's. */
interface FolderKind {
  readonly configFile: string;
  readonly weightsFile: string;
}

const MODEL: FolderKind = { configFile: CONFIG_FILE, weightsFile: WEIGHTS_FILE };
const ADAPTER: FolderKind = { configFile: ADAPTER_CONFIG_FILE, weightsFile: ADAPTER_WEIGHTS_FILE };

async function writeFolder(
  directory: string,
  files: ModelFiles,
  { config, tensors, metadata }: FolderContents,
  kind: FolderKind,
  otherKind: FolderKind,
): Promise<void> {
  const remove = (file: string) => rm(join(directory, file), { force: true });
  const companions = await readCompanions(files);
  await mkdir(directory, { recursive: true });
  await removeLeftovers(directory);

  // Nothing is removed until the new weights are on the disk.
  await writeSafetensors(join(directory, kind.weightsFile), tensors, { format: "pt", ...metadata });
  await remove(otherKind.configFile);
  await remove(otherKind.weightsFile);
  await removeShards(directory, kind.weightsFile);

  for (const [file, text] of companions) {
    // A file left by another model would be taken for this one's.
    if (text === undefined) await remove(file);
    else await writeAtomically(join(directory, file), [Buffer.from(text)]);
  }
  // The config goes last, so a new folder whose writing was cut short is not taken for a model.
  await writeAtomically(join(directory, kind.configFile), [Buffer.from(config)]);
}

async function refuseOwnBase(directory: string, base: ModelFiles): Promise<void> {
  const location = locationOf(base);
  if (!isAbsolute(location)) return;
  const [target, own] = await Promise.all(
    [directory, location].map((path) => realpath(path).catch(() => "")),
  );
  if (target !== "" && target === own) {
    throw new InputError(
      `${directory} holds the base of this adapter, which is of no use without it. Save to another folder.`,
    );
  }
}

/** The source's own files, except that the template is the one that training used. */
async function readCompanions(files: ModelFiles): Promise<Map<string, string | undefined>> {
  const texts = new Map<string, string | undefined>();
  for (const file of COMPANION_FILES) texts.set(file, await files.readText(file));
  texts.set(TEMPLATE_FILE, (await templateToSave(files)) ?? texts.get(TEMPLATE_FILE));
  const settings = (await readJsonObject(files, TOKENIZER_CONFIG_FILE)) ?? {};
  const changes: Record<string, unknown> = {};
  // llama.cpp's converter would prefer a template that is left in the tokenizer's settings.
  if (texts.get(TEMPLATE_FILE) && "chat_template" in settings) changes.chat_template = undefined;
  const converted = texts.get("tokenizer.json") === undefined && (await convertTiktoken(files));
  if (converted) {
    // The source's class is Python in its folder, which is not copied.
    texts.set("tokenizer.json", JSON.stringify(converted));
    changes.tokenizer_class = "PreTrainedTokenizerFast";
  }
  for (const [file, text] of texts) {
    const own = file === TOKENIZER_CONFIG_FILE ? changes : {};
    const namesCode = file.endsWith("_config.json") && parseJsonObject(text ?? "")?.auto_map !== undefined;
    if (text === undefined || !(namesCode || Object.keys(own).length > 0)) continue;
    texts.set(
      file,
      rewriteJson(text, (json) => ({ ...json, ...own, ...NO_OTHER_FILES })),
    );
  }
  return texts;
}

/** transformers 5 reads `dtype`, and most releases of 4 read `torch_dtype`. */
async function configToSave({ files, graph }: ModelSource, dtype: Dtype): Promise<string> {
  const source = await readJsonObject(files, CONFIG_FILE);
  const head = graph.hasValueHead ? classifierSettings(source ?? {}) : {};
  const changes = { ...graph.savedConfig, ...head, ...NO_OTHER_FILES, dtype, torch_dtype: dtype };
  return rewriteJson((await files.readText(CONFIG_FILE)) ?? "{}", (config) =>
    withPartDtypes({ ...withoutQuantization(config), ...changes }, dtype),
  );
}

/** The parts of a vision model have configs of their own, each of which may name a dtype. */
function withPartDtypes(config: Record<string, unknown>, dtype: Dtype): Record<string, unknown> {
  const entries = Object.entries(config).map(([key, part]) => {
    const hasDtype = key.endsWith("_config") && isJsonObject(part) && (part.dtype ?? part.torch_dtype);
    return [key, hasDtype ? { ...part, dtype, torch_dtype: dtype } : part];
  });
  return Object.fromEntries(entries);
}

/** What turns a language model's config into that of a sequence classifier with one label. */
function classifierSettings(config: Record<string, unknown>): object {
  if (namesClassifier(config)) return {};
  const name = [config.architectures, config.model_type].flat().find((it) => typeof it === "string") ?? "";
  return {
    architectures: [
      name.replace(/(ForCausalLM|ForConditionalGeneration|LMHeadModel|Model)$/, "") + CLASSIFIER_SUFFIX,
    ],
    id2label: { 0: "LABEL_0" },
    label2id: { LABEL_0: 0 },
    num_labels: undefined,
  };
}

/** Some tools load every safetensors file in a folder, so old shards must not outlive the new weights. */
async function removeShards(directory: string, kept: string): Promise<void> {
  const shards = await readShardNames(new FolderFiles(directory)).catch(() => undefined);
  await rm(join(directory, INDEX_FILE), { force: true });
  for (const shard of shards ?? []) {
    if (shard !== kept) await rm(join(directory, shard), { force: true });
  }
}
