import { InputError } from "../../errors.js";
import { TIKTOKEN_FILE } from "../../model/layout.js";
import { BYTE_CHARACTERS } from "../vocabulary.js";
import { LONGEST_TOKEN } from "./stages.js";
import type { AddedToken } from "./tokenizer-files.js";
import { splitStep, type WordRules } from "./word-rules.js";

/**
 * The `tokenizer.json` that a `tiktoken.model` stands for. Each of its lines is a token in base64 and
 * a rank, which is both the token's id and the priority of any merge that makes it.
 */
export function tiktokenDefinition(
  text: string,
  rules: WordRules,
  named: ReadonlyMap<number, AddedToken>,
  model: string,
) {
  const ranks = readRanks(text, model);
  const merges: [string, string][] = [];
  for (const piece of ranks.keys()) {
    for (let cut = 1; cut < piece.length; cut++) {
      const left = piece.slice(0, cut);
      if (ranks.has(left) && ranks.has(piece.slice(cut))) merges.push([left, piece.slice(cut)]);
    }
  }
  const addedTokens = Array.from({ length: rules.reservedTokens ?? 0 }, (_, index) => {
    const id = ranks.size + index;
    const reserved = { id, content: `<|reserved_token_${id}|>`, special: true, lstrip: false, rstrip: false };
    return { ...(named.get(id) ?? reserved), single_word: false, normalized: false };
  });
  const byteLevel = { type: "ByteLevel", add_prefix_space: false, trim_offsets: false, use_regex: false };
  return {
    version: "1.0",
    added_tokens: addedTokens,
    normalizer: null,
    pre_tokenizer: { type: "Sequence", pretokenizers: [splitStep(rules), byteLevel] },
    post_processor: null,
    decoder: byteLevel,
    model: { type: "BPE", ignore_merges: true, vocab: Object.fromEntries(ranks), merges },
  };
}

/** In order of rank. */
function readRanks(text: string, model: string): Map<string, number> {
  const damaged = (problem: string) =>
    new InputError(`${TIKTOKEN_FILE} of ${model} is damaged (${problem}). Download or save it again.`);
  const ranks = new Map<string, number>();
  for (const line of text.trimEnd().split(/\r?\n/)) {
    const [, token, rank] = /^([A-Za-z0-9+/]+=*) (\d+)$/.exec(line) ?? [];
    let piece = "";
    for (const byte of Buffer.from(token ?? "", "base64")) piece += BYTE_CHARACTERS[byte];
    if (Number(rank) !== ranks.size || ranks.has(piece) || piece === "") {
      throw damaged(`line ${ranks.size + 1} is not a new token in base64 and the rank ${ranks.size}`);
    }
    if (piece.length > LONGEST_TOKEN) throw damaged(`line ${ranks.size + 1} has over ${LONGEST_TOKEN} bytes`);
    ranks.set(piece, ranks.size);
  }
  if (!BYTE_CHARACTERS.every((byte) => ranks.has(byte))) throw damaged("some bytes have no token");
  return ranks;
}
