import { BoundedCache } from "../bounded-cache.js";
import type { ThinkingStart } from "../chat/thinking.js";
import type { ChatTokenizer } from "../chat/tokenizer.js";
import { type Bytes, breaksUtf8, bytesOf } from "../chat/vocabulary.js";
import { InputError } from "../errors.js";
import { GrammarConstraint } from "./constraint.js";
import { type GrammarEngine, LocalEngine } from "./engine.js";
import { Grammar, type GrammarContext } from "./grammar.js";
import { OptionalCallsConstraint, TextBeforeCalls } from "./optional-calls.js";
import { unmarkCounted } from "./string-lengths.js";
import { type ReplyConstraint, ThinkingConstraint, ThinkingTokens } from "./thinking-constraint.js";
import { addId, TokenSets } from "./token-sets.js";

/** What a reply must be: calls to some tools, JSON of some schema, or either. */
export interface ReplyShape {
  /** Equal for equal shapes, and only for them. */
  readonly key: string;
  readonly tools: readonly { readonly name: string; readonly parameters?: Record<string, unknown> | null }[];
  /** Whether a reply may hold several calls. */
  readonly parallel: boolean;
  readonly schema?: Record<string, unknown>;
  /** Whether free text may come before the calls, or in their place. */
  readonly optional?: boolean;
}

const MAX_GRAMMARS = 128;
const NO_ARGUMENTS = { type: "object", properties: {} };

/** Compiles reply shapes for one model, and keeps those in recent use. */
export class Grammars {
  private readonly sets: TokenSets;
  private readonly thinkingTokens: ThinkingTokens;
  private readonly textBeforeCalls?: TextBeforeCalls;
  private readonly compiled = new BoundedCache<Grammar>(
    MAX_GRAMMARS,
    () => 1,
    (grammar) => grammar.release(),
  );
  private context?: GrammarContext;
  private engine?: GrammarEngine;
  /** Compilations run one at a time, so that equal requests share one and a bad schema harms no other. */
  private queue: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly tokenizer: ChatTokenizer,
    vocabSize: number,
    private readonly loadEngine: (
      tokens: Bytes[],
    ) => GrammarEngine | Promise<GrammarEngine> = LocalEngine.load,
  ) {
    this.sets = new TokenSets(vocabSize);
    this.thinkingTokens = new ThinkingTokens(tokenizer, this.sets);
    const opening = tokenizer.toolSyntax?.opening;
    this.textBeforeCalls = opening && new TextBeforeCalls(tokenizer, opening, this.sets);
  }

  /** A constraint for each of `count` replies, to be disposed of. Throws an `InputError` for a bad schema. */
  async constraints(
    shape: ReplyShape,
    count: number,
    thinking: ThinkingStart = "none",
    signal?: AbortSignal,
  ): Promise<ReplyConstraint[]> {
    const open = (grammar: Grammar) => {
      const answer = () => new GrammarConstraint(grammar);
      const text = shape.optional && this.textBeforeCalls;
      return Array.from({ length: count }, () => {
        if (text) return new OptionalCallsConstraint(text, thinking, answer());
        return thinking === "none" ? answer() : new ThinkingConstraint(this.thinkingTokens, thinking, answer);
      });
    };
    const known = this.compiled.get(shape.key);
    if (known) return open(known);
    const result = this.queue.then(async () => {
      signal?.throwIfAborted();
      return open(this.compiled.get(shape.key) ?? this.compiled.set(shape.key, await this.compile(shape)));
    });
    this.queue = result.catch(() => {});
    return result;
  }

  /** Frees every grammar that no reply is using, and ends the engine's threads if it has any. */
  close(): void {
    this.compiled.clear();
    this.engine?.close();
  }

  private async compile({ tools, parallel, schema, optional = false }: ReplyShape): Promise<Grammar> {
    const syntax = this.tokenizer.toolSyntax;
    if (tools.length > 0 && !syntax) throw new InputError("This model's chat template cannot show tools.");
    const engine = await this.liveEngine();
    const schemas = tools.map(({ parameters }) =>
      Object.keys(parameters ?? {}).length > 0 ? { type: "object", ...parameters } : NO_ARGUMENTS,
    );
    const { ebnf, roots } = await engine.rules(schema ? [schema, ...schemas] : schemas);
    const { answerPrefix = "" } = this.tokenizer.layout;
    const lead = answerPrefix && `${JSON.stringify(answerPrefix)} `;
    const choices = schema ? [lead + roots[0]] : [];
    const calls = tools.map(({ name }, i) => ({ name, rule: roots[choices.length + i] }));
    if (syntax && calls.length > 0)
      choices.push(`(${syntax.grammar(calls, { parallel, fromOpening: optional })})`);
    const rules = new Set(tools.map(({ name }) => name)).size < tools.length ? unmarkCounted(ebnf) : ebnf;
    const automaton = await engine.compile(`${rules}\nroot ::= ${choices.join(" | ")}\n`);
    this.context ??= { tokenizer: this.tokenizer, sets: this.sets, textTokens: this.textTokens() };
    const { endOfTurnId, endOfCallsId } = this.tokenizer;
    const [prefix, tag] = [answerPrefix, syntax?.opening.tag ?? ""].map(bytesOf);
    const isAnswer = (text: Bytes) =>
      calls.length === 0 || (prefix ? text.startsWith(prefix) : !text.startsWith(tag));
    const grammar = new Grammar(this.context, automaton, (text) =>
      schema && isAnswer(text) ? endOfTurnId : endOfCallsId,
    );
    // Taking the first step shows any fault now, while it can still be the answer to the request.
    const trial = new GrammarConstraint(grammar);
    try {
      await trial.next();
      return grammar;
    } catch (error) {
      grammar.release();
      throw error;
    } finally {
      trial.dispose();
    }
  }

  private async liveEngine(): Promise<GrammarEngine> {
    if (this.engine && !this.engine.spent) return this.engine;
    // Cached grammars would keep the old instance, and all its memory, alive.
    this.close();
    const { bytes } = this.tokenizer.vocabulary;
    this.engine = await this.loadEngine(
      Array.from({ length: this.sets.vocabSize }, (_, id) => bytes[id] ?? ""),
    );
    return this.engine;
  }

  /** xgrammar allows special tokens and malformed UTF-8 in strings, so its masks are cut down to these. */
  private textTokens(): Uint32Array {
    const { vocabulary, endTokenIds } = this.tokenizer;
    const bits = this.sets.emptyBits();
    for (let id = 0; id < this.sets.vocabSize; id++) {
      const bytes = vocabulary.bytes[id];
      if (bytes && !breaksUtf8(bytes) && !vocabulary.isSpecial(id) && !endTokenIds.includes(id))
        addId(bits, id);
    }
    return bits;
  }
}
