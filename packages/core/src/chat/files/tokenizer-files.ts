import { z } from "zod";
import type { ModelFiles } from "../../contracts/model.js";
import { InputError } from "../../errors.js";
import { CONFIG_FILE, readJsonObject, TEMPLATE_FILE, TIKTOKEN_FILE } from "../../model/layout.js";
import { bytePairDefinition, DEFAULT_END_TOKEN } from "./byte-pairs.js";
import { LONGEST_TOKEN, MAX_TOKEN_ID } from "./stages.js";
import { tiktokenDefinition } from "./tiktoken.js";
import { wordRulesOf } from "./word-rules.js";

const tokenId = z.int().min(0).max(MAX_TOKEN_ID);
const idAsText = z.string().refine((id) => /^\d+$/.test(id) && Number(id) <= MAX_TOKEN_ID);
const addedToken = z.object({
  content: z.string().max(LONGEST_TOKEN),
  special: z.boolean().default(false),
  lstrip: z.boolean().default(false),
  rstrip: z.boolean().default(false),
});

/** A token that is matched whole before any other text is tokenized. */
export type AddedToken = z.infer<typeof addedToken> & { readonly id: number };

const tokenizerFile = z.looseObject({
  model: z.looseObject({}),
  added_tokens: z.array(addedToken.extend({ id: tokenId })).default([]),
  normalizer: z.unknown().default(null),
  pre_tokenizer: z.unknown().default(null),
  post_processor: z.unknown().default(null),
  decoder: z.unknown().default(null),
});

const tokenText = z.union([z.string(), addedToken.transform((token) => token.content)]).nullish();
const namedTokens = z.object({
  bos_token: tokenText,
  eos_token: tokenText,
  pad_token: tokenText,
  unk_token: tokenText,
});
const tokenizerConfig = namedTokens.extend({
  chat_template: z
    .union([z.string(), z.array(z.object({ name: z.string(), template: z.string() }))])
    .nullish(),
  added_tokens_decoder: z.record(idAsText, addedToken).nullish(),
  additional_special_tokens: z.array(tokenText).nullish(),
  tokenizer_class: z.string().nullish(),
  add_prefix_space: z.boolean().nullish(),
});
const endTokens = z.object({ eos_token_id: z.union([z.int(), z.array(z.int())]).nullish() });
const modelConfig = endTokens.extend({ model_type: z.string().optional() });
const tokenIds = z.record(z.string(), tokenId);

/** What a model's folder says about its tokenizer. */
export interface TokenizerFiles {
  /** False if the folder has no tokenizer. The definition then has no tokens. */
  readonly found: boolean;
  /** `tokenizer.json`, or what stands for it. */
  readonly definition: z.infer<typeof tokenizerFile>;
  readonly addedTokens: readonly AddedToken[];
  /** `bos_token` and its like, by the names that templates use. */
  readonly namedTokens: Readonly<Record<string, string>>;
  /** The end tokens of `generation_config.json` and `config.json`. */
  readonly endTokenIds: readonly number[];
}

/** Reads and checks the tokenizer's files, in the layouts of `transformers` 4 and 5. */
export async function readTokenizerFiles(files: ModelFiles): Promise<TokenizerFiles> {
  const [given, config, tokenMap, generation, model] = await Promise.all([
    readJson(files, "tokenizer.json", tokenizerFile),
    readJson(files, "tokenizer_config.json", tokenizerConfig),
    readJson(files, "special_tokens_map.json", namedTokens),
    readJson(files, "generation_config.json", endTokens),
    readJson(files, CONFIG_FILE, modelConfig),
  ]);
  const converted = given ? undefined : await convertTiktoken(files);
  const whole = given ?? (converted && tokenizerFile.parse(converted));
  const named: Record<string, string> = {};
  for (const name of namedTokens.keyof().options) {
    const text = config?.[name] ?? tokenMap?.[name];
    if (text) named[name] = text;
  }
  const added = new Map<number, AddedToken>();
  const pairs = whole ? undefined : await readBytePairs(files);
  if (pairs) {
    named.eos_token ??= DEFAULT_END_TOKEN;
    const special = new Set([...Object.values(named), ...(config?.additional_special_tokens ?? [])]);
    const inVocabulary = Object.entries(pairs.vocab).filter(([content]) => special.has(content));
    for (const [content, id] of [...inVocabulary, ...Object.entries(pairs.added)]) {
      added.set(id, { id, content, special: special.has(content), lstrip: false, rstrip: false });
    }
  }
  for (const [id, token] of Object.entries(config?.added_tokens_decoder ?? {})) {
    added.set(Number(id), { ...token, id: Number(id) });
  }
  for (const token of whole?.added_tokens ?? []) added.set(token.id, token);
  const rules = wordRulesOf("byte pairs", config?.tokenizer_class ?? model?.model_type);
  const settings = { rules, addPrefixSpace: config?.add_prefix_space ?? false };
  return {
    found: Boolean(whole ?? pairs),
    definition: whole ?? tokenizerFile.parse(bytePairDefinition(pairs?.vocab, pairs?.merges, settings)),
    addedTokens: [...added.values()].filter((token) => token.content !== ""),
    namedTokens: named,
    endTokenIds: [generation?.eos_token_id ?? [], model?.eos_token_id ?? []].flat(),
  };
}

/** The same files, and the text of each one that has been read through them. */
export function rememberTexts(source: ModelFiles) {
  const texts = new Map<string, string | undefined>();
  const files: ModelFiles = {
    name: source.name,
    chatFormats: source.chatFormats,
    openWeights: (graph) => source.openWeights(graph),
    async readText(file) {
      if (!texts.has(file)) texts.set(file, await source.readText(file));
      return texts.get(file);
    },
  };
  return { files, texts };
}

/** The `tokenizer.json` that stands for a folder's `tiktoken.model`, if its class is a known one. */
export async function convertTiktoken(files: ModelFiles): Promise<object | undefined> {
  const text = await files.readText(TIKTOKEN_FILE);
  if (text === undefined) return undefined;
  const config = await readJson(files, "tokenizer_config.json", tokenizerConfig);
  const rules = wordRulesOf("tiktoken", config?.tokenizer_class);
  if (!config || !rules) return undefined;
  const named = Object.entries(config.added_tokens_decoder ?? {});
  const byId = new Map(named.map(([id, token]) => [Number(id), { ...token, id: Number(id) }]));
  return tiktokenDefinition(text, rules, byId, files.name);
}

/** The older layout of a byte-level tokenizer, if the folder has it. */
async function readBytePairs(files: ModelFiles) {
  const vocab = await readJson(files, "vocab.json", tokenIds);
  const merges = await files.readText("merges.txt");
  if (!vocab || merges === undefined) return undefined;
  return { vocab, merges, added: (await readJson(files, "added_tokens.json", tokenIds)) ?? {} };
}

/** The model's own template, from `chat_template.jinja`, `chat_template.json` or `tokenizer_config.json`. */
export async function readChatTemplate(files: ModelFiles): Promise<string | undefined> {
  const separate = await files.readText(TEMPLATE_FILE);
  if (separate) return separate;
  // A vision model's processor may have a template of its own, which is the one that shows images.
  const inline =
    (await readJson(files, "chat_template.json", tokenizerConfig))?.chat_template ??
    (await readJson(files, "tokenizer_config.json", tokenizerConfig))?.chat_template;
  if (!Array.isArray(inline)) return inline || undefined;
  const [plain, withTools] = ["default", "tool_use"].map(
    (wanted) => inline.find(({ name }) => name === wanted)?.template,
  );
  if (plain && withTools) return `{% if tools %}${withTools}{% else %}${plain}{% endif %}`;
  return plain ?? withTools;
}

async function readJson<Schema extends z.ZodType>(
  files: ModelFiles,
  file: string,
  schema: Schema,
): Promise<z.infer<Schema> | undefined> {
  const json = await readJsonObject(files, file);
  if (!json) return undefined;
  const parsed = schema.safeParse(json);
  if (parsed.success) return parsed.data;
  const [{ path, message }] = parsed.error.issues;
  throw new InputError(
    `${file} of ${files.name} is damaged (${path.join(".")}: ${message}). Download or save it again.`,
  );
}
