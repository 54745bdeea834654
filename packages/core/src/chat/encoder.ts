import { Tokenizer } from "@huggingface/tokenizers";
import { BoundedCache } from "../bounded-cache.js";
import { InputError, messageOf } from "../errors.js";
import { checkStages } from "./files/stages.js";
import type { AddedToken, TokenizerFiles } from "./files/tokenizer-files.js";

/** One step, or a sequence of them. */
type Normalizer = ((text: string) => string) & { readonly normalizers?: readonly (Normalizer | null)[] };

/** The stages of the library's tokenizer, whose own typings do not resolve under NodeNext. */
interface Pipeline {
  readonly normalizer: Normalizer | null;
  readonly pre_tokenizer: ((text: string, options: { section_index: number }) => string[]) | null;
  readonly post_processor: ((tokens: string[], pair: null, add: boolean) => { tokens: string[] }) | null;
  readonly model: ((words: string[]) => string[]) & {
    readonly vocab: (string | undefined)[];
    readonly tokens_to_ids: Map<string, number>;
    readonly unk_token_id?: number;
  };
}

// Two Unicode noncharacters. A guard before a special token's text keeps it from being matched, and a guard
// that was in the text to begin with is marked as literal.
const GUARD = "\ufdd0";
const LITERAL = "\ufdd1";
const GUARDS = /\ufdd0(\ufdd1)?/g;
const CACHED_CHARACTERS = 2 ** 21;
/** Unicode's own normal forms make at most 18 characters of one. */
const MOST_GROWTH = 32;

/** The refusal of a tokenizer whose files are well-formed, and make no sense. */
export function unusableTokenizer(model: string, cause: unknown): InputError {
  return new InputError(`tokenizer.json of ${model} cannot be used: ${messageOf(cause)}.`, { cause });
}

/** Turns text into ids. It finds added tokens itself, so that it can cache the stretches between them. */
export class Encoder {
  /** The ids that the tokenizer puts before and after a text, such as BOS. */
  readonly frame: { readonly before: readonly number[]; readonly after: readonly number[] };
  private readonly pipeline: Pipeline;
  private readonly normalizers: readonly Normalizer[];
  private readonly added: ReadonlyMap<string, AddedToken>;
  private readonly addedPattern: RegExp;
  private guardPattern: RegExp;
  private readonly firstStretches = stretchCache();
  private readonly laterStretches = stretchCache();

  constructor(
    { definition, addedTokens }: TokenizerFiles,
    private readonly modelName: string,
  ) {
    checkStages(definition);
    this.pipeline = new Tokenizer({ ...definition, added_tokens: [] }, {});
    this.normalizers = flatten(this.pipeline.normalizer);
    this.added = new Map(addedTokens.map((token) => [token.content, token]));
    this.addedPattern = new RegExp(`(?<!${GUARD})(?:${anyOf(addedTokens)})`, "g");
    this.guardPattern = this.guarding([]);
    const framed = this.pipeline.post_processor?.([GUARD], null, true).tokens ?? [GUARD];
    const ids = (tokens: string[]) => tokens.flatMap((token) => this.idOf(token) ?? []);
    const middle = framed.indexOf(GUARD);
    this.frame = { before: ids(framed.slice(0, middle)), after: ids(framed.slice(middle + 1)) };
  }

  /** The tokens of the tokenizer's model, by id, as its file writes them. */
  get pieces(): readonly (string | undefined)[] {
    return this.pipeline.model.vocab;
  }

  idOf(token: string): number | undefined {
    return this.added.get(token)?.id ?? this.pipeline.model.tokens_to_ids.get(token);
  }

  /** Marks text so that, wherever a template puts it, special tokens in it are encoded as ordinary text. */
  readonly guard = (text: string): string =>
    text.replace(this.guardPattern, (found) => (found ? GUARD + LITERAL : GUARD));

  /** Has `guard` treat these added tokens as special too. */
  alsoGuard(tokens: readonly string[]): void {
    this.guardPattern = this.guarding(tokens);
  }

  /** Encodes text that may hold guarded parts. It gives up soon after it has more than `limit` ids. */
  encode(text: string, limit = Number.POSITIVE_INFINITY): number[] {
    const ids: number[] = [];
    let start = 0;
    let previous: AddedToken | undefined;
    const addStretch = (end: number, next?: AddedToken) => {
      let stretch = text.slice(start, end);
      if (previous?.rstrip) stretch = stretch.trimStart();
      if (next?.lstrip) stretch = stretch.trimEnd();
      if (stretch) for (const id of this.encodeStretch(stretch, start === 0, limit)) ids.push(id);
    };
    const pattern = this.addedPattern;
    pattern.lastIndex = 0;
    for (let match = pattern.exec(text); match && ids.length <= limit; match = pattern.exec(text)) {
      const token = this.added.get(match[0]);
      addStretch(match.index, token);
      if (token) ids.push(token.id);
      previous = token;
      start = pattern.lastIndex;
    }
    if (ids.length <= limit) addStretch(text.length);
    return ids;
  }

  /** Encodes text in which nothing is guarded, so that special tokens count as such. */
  encodeUnguarded(text: string, limit?: number): number[] {
    return this.encode(text.replaceAll(GUARD, GUARD + LITERAL), limit);
  }

  private guarding(also: readonly string[]): RegExp {
    const tokens = [...this.added.values()].filter((token) => token.special || also.includes(token.content));
    return new RegExp(`${GUARD}|(?=${anyOf(tokens)})`, "g");
  }

  /** `first` matters to sentencepiece, which may put a space before a text's first stretch alone. */
  private encodeStretch(stretch: string, first: boolean, limit: number): readonly number[] {
    const cache = first ? this.firstStretches : this.laterStretches;
    const cached = cache.get(stretch);
    if (cached) return cached;
    const plain = stretch.replace(GUARDS, (_, literal) => (literal ? GUARD : ""));
    try {
      const ids = this.idsOf(this.normalize(plain), first, limit);
      return ids.length > limit ? ids : cache.set(stretch, ids);
    } catch (error) {
      // The library reads much of a definition only when it has text.
      throw unusableTokenizer(this.modelName, error);
    }
  }

  /** Step by step, since a few dozen steps that each double the text would fill the memory. */
  private normalize(plain: string): string {
    let text = plain;
    for (const step of this.normalizers) {
      text = step(text);
      if (text.length > MOST_GROWTH * (plain.length + 1)) {
        throw new Error(`its normalizer makes a text more than ${MOST_GROWTH} times as long`);
      }
    }
    return text;
  }

  private idsOf(normal: string, first: boolean, limit: number): number[] {
    const { pre_tokenizer, model } = this.pipeline;
    const ids: number[] = [];
    for (const word of pre_tokenizer?.(normal, { section_index: first ? 0 : 1 }) ?? [normal]) {
      for (const token of model([word])) {
        const id = model.tokens_to_ids.get(token) ?? model.unk_token_id;
        if (id !== undefined) ids.push(id);
      }
      if (ids.length > limit) break;
    }
    return ids;
  }
}

function flatten(normalizer: Normalizer | null): Normalizer[] {
  return normalizer ? (normalizer.normalizers?.flatMap(flatten) ?? [normalizer]) : [];
}

function stretchCache(): BoundedCache<readonly number[]> {
  return new BoundedCache(CACHED_CHARACTERS, (stretch) => stretch.length + 32);
}

/** A pattern that matches the longest of some tokens. */
function anyOf(tokens: readonly AddedToken[]): string {
  const texts = tokens.map((token) => token.content).sort((a, b) => b.length - a.length);
  return texts.map((text) => text.replace(/[.*+?^${}()|[\]\\]/g, "\\$&")).join("|") || "(?!)";
}
