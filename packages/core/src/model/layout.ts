import type { ModelFiles } from "../contracts/model.js";
import { InputError, messageOf } from "../errors.js";
import { isJsonObject, outlineJson } from "../json-text.js";

/** The form of a model's id on the Hub. */
export const HUB_ID = /^\w[\w.-]*\/\w[\w.-]*$/;

/** The file that names a model's architecture and sizes. */
export const CONFIG_FILE = "config.json";

/** The weights of a model that is not sharded. */
export const WEIGHTS_FILE = "model.safetensors";

/** The file that lists a sharded model's shards. */
export const INDEX_FILE = "model.safetensors.index.json";

/** The file that names a PEFT adapter's base, layers and ranks. */
export const ADAPTER_CONFIG_FILE = "adapter_config.json";

/** The weights of a PEFT adapter. */
export const ADAPTER_WEIGHTS_FILE = "adapter_model.safetensors";

/** The weight of a sequence classifier's head. */
export const VALUE_HEAD = "score.weight";

/** How the name of a sequence classifier's architecture ends. */
export const CLASSIFIER_SUFFIX = "ForSequenceClassification";

/** The tokenizer's settings, which may include a chat template. */
export const TOKENIZER_CONFIG_FILE = "tokenizer_config.json";

/** The chat template, which wins over one in `tokenizer_config.json`. */
export const TEMPLATE_FILE = "chat_template.jinja";

/** The files that hold nothing but a chat template. */
export const TEMPLATE_FILES: readonly string[] = [TEMPLATE_FILE, "chat_template.json"];

/** How a vision model's images are prepared, as `transformers` 4 saves it. */
export const IMAGE_PROCESSOR_FILE = "preprocessor_config.json";

/** The same under `image_processor`, as `transformers` 5 saves it. It wins over the other. */
export const PROCESSOR_FILE = "processor_config.json";

/** Kimi's vocabulary, which is text despite its name. */
export const TIKTOKEN_FILE = "tiktoken.model";

/** The text files that go from a model to each folder that is saved from it. */
export const COMPANION_FILES: readonly string[] = [
  "generation_config.json",
  "tokenizer.json",
  TOKENIZER_CONFIG_FILE,
  "special_tokens_map.json",
  "added_tokens.json",
  "vocab.json",
  "merges.txt",
  TIKTOKEN_FILE,
  ...TEMPLATE_FILES,
  IMAGE_PROCESSOR_FILE,
  PROCESSOR_FILE,
  "video_preprocessor_config.json",
];

/** The deepest nesting in any of a model's JSON. */
export const MOST_JSON_DEPTH = 64;

/** Whether a config is a sequence classifier's. */
export function namesClassifier({ architectures }: Record<string, unknown>): boolean {
  return [architectures].flat().some((name) => typeof name === "string" && name.endsWith(CLASSIFIER_SUFFIX));
}

/** Whether a folder has a model's config and weights. */
export function holdsWholeModel(has: (file: string) => boolean): boolean {
  return has(CONFIG_FILE) && (has(WEIGHTS_FILE) || has(INDEX_FILE));
}

/** A model's JSON file, or undefined if it has none of that name. */
export async function readJsonObject(
  files: Pick<ModelFiles, "name" | "readText">,
  file: string,
): Promise<Record<string, unknown> | undefined> {
  const text = await files.readText(file);
  if (text === undefined) return undefined;
  if (outlineJson(text).depth > MOST_JSON_DEPTH) {
    throw new InputError(
      `${file} of ${files.name} nests deeper than the limit of ${MOST_JSON_DEPTH} levels.`,
    );
  }
  let json: unknown;
  try {
    json = JSON.parse(text);
  } catch (error) {
    // The parser quotes the text that it choked on.
    const reason = messageOf(error).replace(/\p{Cc}+/gu, " ");
    throw new InputError(
      `${file} of ${files.name} is not valid JSON (${reason}). Correct it and save it as UTF-8, or download it again.`,
    );
  }
  if (!isJsonObject(json)) {
    throw new InputError(`${file} of ${files.name} must hold a JSON object.`);
  }
  return json;
}
