/** What a vocabulary's files leave to the tokenizer's Python class, which is never run. */
export interface WordRules {
  readonly layout: "byte pairs" | "tiktoken";
  /** Matches `tokenizer_class`, or the `model_type` from which `transformers` would infer it. */
  readonly tokenizerClass: RegExp;
  /** The alternatives of the pattern that cuts text into words. */
  readonly words: readonly string[];
  readonly normalizer?: "NFC";
  /** How many ids after the vocabulary's own are tokens, whether or not the settings name them. */
  readonly reservedTokens?: number;
}

const CONTRACTION = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
const LEAD = String.raw`[^\r\n\p{L}\p{N}]?`;
const UPPER = String.raw`(?:(?!\p{Han})[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])`;
const LOWER = String.raw`(?:(?!\p{Han})[\p{Ll}\p{Lm}\p{Lo}\p{M}])`;
/** Punctuation, line breaks and spaces. */
const BETWEEN_WORDS = [
  String.raw` ?[^\s\p{L}\p{N}]+[\r\n]*`,
  String.raw`\s*[\r\n]+`,
  String.raw`\s+(?!\S)`,
  String.raw`\s+`,
];

const KNOWN: readonly WordRules[] = [
  {
    layout: "byte pairs",
    tokenizerClass: /^qwen/i,
    words: [CONTRACTION, String.raw`${LEAD}\p{L}+`, String.raw`\p{N}`, ...BETWEEN_WORDS],
    normalizer: "NFC",
  },
  {
    layout: "tiktoken",
    tokenizerClass: /^TikTokenTokenizer$/,
    words: [
      String.raw`\p{Han}+`,
      `${LEAD}${UPPER}*${LOWER}+${CONTRACTION}?`,
      `${LEAD}${UPPER}+${LOWER}*${CONTRACTION}?`,
      String.raw`\p{N}{1,3}`,
      ...BETWEEN_WORDS,
    ],
    reservedTokens: 256,
  },
];

/** The rules of a tokenizer class, if they are known. */
export function wordRulesOf(layout: WordRules["layout"], name?: string | null): WordRules | undefined {
  return KNOWN.find((rules) => rules.layout === layout && rules.tokenizerClass.test(name ?? ""));
}

/** The step of a `tokenizer.json` that cuts text into words. */
export function splitStep({ words }: WordRules): object {
  return { type: "Split", pattern: { Regex: words.join("|") }, behavior: "Isolated", invert: false };
}
