import { isJsonObject } from "../../json-text.js";

type Step = Record<string, unknown>;

/** Tables are indexed by id, so one wild id would fill the memory. The largest vocabularies have 2^18. */
export const MAX_TOKEN_ID = 2 ** 22;
/** In characters, of a token that is searched for, or split in every possible way. */
export const LONGEST_TOKEN = 1024;
const LONGEST_SUFFIX = 16;

/** The steps of one stage of `tokenizer.json`, whose sequences list theirs under `key`. */
export function stepsOf(stage: unknown, key: string): Step[] {
  if (!isJsonObject(stage)) return [];
  const inner = stage[key];
  if (stage.type !== "Sequence") return [stage];
  return Array.isArray(inner) ? inner.flatMap((step) => stepsOf(step, key)) : [];
}

/** Throws for a definition that the library would take, and then loop on or fill the memory with. */
export function checkStages(definition: { readonly model: Step; readonly [stage: string]: unknown }): void {
  checkModel(definition.model);
  const splits = stepsOf(definition.pre_tokenizer, "pretokenizers");
  const rewrites = [
    ...stepsOf(definition.normalizer, "normalizers"),
    ...stepsOf(definition.decoder, "decoders"),
  ];
  for (const step of [...splits, ...rewrites]) checkPattern(step);
  for (const step of splits) checkSplit(step);
  const frames = stepsOf(definition.post_processor, "processors");
  // Each of these can multiply what the one before it gave.
  if (splits.filter(({ type }) => type === "ByteLevel" || type === "Metaspace").length > 2) {
    throw new Error("its pre_tokenizer rewrites the text more than twice");
  }
  if (frames.filter(({ type }) => type === "TemplateProcessing").length > 1) {
    throw new Error("its post_processor has more than one template");
  }
}

function checkModel({ vocab, end_of_word_suffix, continuing_subword_suffix }: Step): void {
  const isId = (id: unknown) =>
    typeof id === "number" && Number.isInteger(id) && id >= 0 && id <= MAX_TOKEN_ID;
  // A list is a unigram model's, whose ids are its places.
  const isList = Array.isArray(vocab) && vocab.every((entry) => typeof entry?.[0] === "string");
  if (!isList && !(isJsonObject(vocab) && Object.values(vocab).every(isId))) {
    throw new Error(`its vocab must give each token an id from 0 to ${MAX_TOKEN_ID}`);
  }
  if ([end_of_word_suffix, continuing_subword_suffix].some((it) => String(it).length > LONGEST_SUFFIX)) {
    throw new Error(`its model has a suffix of more than ${LONGEST_SUFFIX} characters`);
  }
}

function checkPattern({ type, pattern }: Step): void {
  if (type !== "Split" && type !== "Replace") return;
  if (isJsonObject(pattern) && typeof (pattern.Regex ?? pattern.String) === "string") return;
  throw new Error(`its ${type} step has no pattern`);
}

function checkSplit({ type, length, replacement, str_rep }: Step): void {
  // The library has it, though no file that `tokenizers` writes does.
  if (type === "Replace") throw new Error("Replace is a normalizer, and no pre_tokenizer");
  if (type === "FixedLength" && !(typeof length === "number" && length >= 1)) {
    throw new Error("its FixedLength step needs a length of 1 or more");
  }
  if (type === "Metaspace" && [replacement, str_rep].some((it) => [...String(it ?? "")].length > 1)) {
    throw new Error("its Metaspace step must put one character for a space");
  }
}
