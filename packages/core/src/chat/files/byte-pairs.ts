/** The end token of GPT-2's and Qwen's tokenizers, where no file names another. */
export const DEFAULT_END_TOKEN = "<|endoftext|>";

/** Qwen cuts text into contractions, words, single digits, punctuation, line breaks and spaces. */
const QWEN_WORDS = [
  "(?i:'s|'t|'re|'ve|'m|'ll|'d)",
  String.raw`[^\r\n\p{L}\p{N}]?\p{L}+`,
  String.raw`\p{N}`,
  String.raw` ?[^\s\p{L}\p{N}]+[\r\n]*`,
  String.raw`\s*[\r\n]+`,
  String.raw`\s+(?!\S)`,
  String.raw`\s+`,
].join("|");

/**
 * The `tokenizer.json` that `vocab.json` and `merges.txt` stand for. They do not say how text is cut into
 * words, which follows from `family`: the tokenizer's class, or else the model's type.
 */
export function bytePairDefinition(
  vocab: Readonly<Record<string, number>> | undefined,
  merges: string | undefined,
  { family = "", addPrefixSpace }: { family?: string; addPrefixSpace: boolean },
): object {
  const qwen = /^qwen/i.test(family);
  const byteLevel = { type: "ByteLevel", add_prefix_space: addPrefixSpace, use_regex: !qwen };
  const words = { type: "Split", pattern: { Regex: QWEN_WORDS }, behavior: "Isolated", invert: false };
  const lines = merges?.split(/\r?\n/).filter((line) => line !== "" && !line.startsWith("#version"));
  return {
    normalizer: qwen ? { type: "NFC" } : null,
    pre_tokenizer: qwen ? { type: "Sequence", pretokenizers: [words, byteLevel] } : byteLevel,
    decoder: byteLevel,
    model: { type: "BPE", vocab: vocab ?? {}, merges: lines ?? [] },
  };
}
