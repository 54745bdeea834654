import { splitStep, type WordRules } from "./word-rules.js";

/** The end token of a tokenizer in this layout, where no file names another. */
export const DEFAULT_END_TOKEN = "<|endoftext|>";

/** The `tokenizer.json` that `vocab.json` and `merges.txt` stand for. By default, ByteLevel cuts words. */
export function bytePairDefinition(
  vocab: Readonly<Record<string, number>> | undefined,
  merges: string | undefined,
  { rules, addPrefixSpace }: { rules?: WordRules; addPrefixSpace: boolean },
): object {
  const byteLevel = { type: "ByteLevel", add_prefix_space: addPrefixSpace, use_regex: !rules };
  const lines = merges?.split(/\r?\n/).filter((line) => line !== "" && !line.startsWith("#version"));
  return {
    normalizer: rules?.normalizer ? { type: rules.normalizer } : null,
    pre_tokenizer: rules ? { type: "Sequence", pretokenizers: [splitStep(rules), byteLevel] } : byteLevel,
    decoder: byteLevel,
    model: { type: "BPE", vocab: vocab ?? {}, merges: lines ?? [] },
  };
}
