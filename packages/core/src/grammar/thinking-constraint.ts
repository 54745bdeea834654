import { unfinishedMarkerLength } from "../chat/text-stream.js";
import { THINK_TAGS, type ThinkingStart } from "../chat/thinking.js";
import type { ChatTokenizer } from "../chat/tokenizer.js";
import { type Bytes, bytesOf } from "../chat/vocabulary.js";
import type { ConstraintStep, TokenConstraint, TokenSet } from "../contracts/backend.js";
import { addId, hasId, type TokenSets } from "./token-sets.js";

/** One reply's constraint, which holds memory until it is disposed of. */
export interface ReplyConstraint extends TokenConstraint {
  dispose(): void;
}

/** The tokens around and inside one model's thinking. */
export class ThinkingTokens {
  readonly open: Bytes;
  readonly close: Bytes;
  readonly gap: Bytes;
  private readonly insideByTail = new Map<Bytes, TokenSet>();
  private readonly widened = new WeakMap<TokenSet, Map<number, TokenSet>>();
  private readonly pairs = new Map<string, TokenSet>();

  constructor(
    readonly tokenizer: ChatTokenizer,
    private readonly sets: TokenSets,
  ) {
    const { open, close, gap } = tokenizer.layout.thinking ?? THINK_TAGS;
    [this.open, this.close, this.gap] = [open, close, gap].map(bytesOf);
  }

  /** What follows the closing tag in some text, if it has the tag. */
  afterThinking(text: Bytes): Bytes | undefined {
    const end = text.indexOf(this.close);
    return end < 0 ? undefined : text.slice(end + this.close.length);
  }

  /**
   * What may come next in thinking that ends in `tail`, the start of the closing tag. No token may end the
   * turn, be another marker, or run past the tag into the answer, where the grammar would not have seen it.
   */
  inside(tail: Bytes): TokenSet {
    let set = this.insideByTail.get(tail);
    if (set) return set;
    const { tokenizer, sets } = this;
    const bits = sets.emptyBits();
    for (let id = 0; id < sets.vocabSize; id++) {
      const bytes = tokenizer.replyBytes(id);
      if (!bytes || tokenizer.endTokenIds.includes(id)) continue;
      if (tokenizer.vocabulary.isSpecial(id) && !this.close.includes(bytes)) continue;
      if (this.gap.startsWith(this.afterThinking(tail + bytes) ?? "")) addId(bits, id);
    }
    set = sets.intern(bits);
    this.insideByTail.set(tail, set);
    return set;
  }

  /** The first token of a grammar's step, or `id`. */
  firstOr({ forced, allowed }: ConstraintStep, id: number): TokenSet {
    if (forced.length > 0 || !allowed) {
      const key = `${forced[0]} ${id}`;
      const pair = this.pairs.get(key) ?? this.union({ ids: Int32Array.from(forced.slice(0, 1)) }, id);
      this.pairs.set(key, pair);
      return pair;
    }
    const byId = this.widened.get(allowed) ?? new Map<number, TokenSet>();
    const set = byId.get(id) ?? this.union(allowed, id);
    this.widened.set(allowed, byId.set(id, set));
    return set;
  }

  private union(set: TokenSet, id: number): TokenSet {
    const bits = "bits" in set ? set.bits.slice() : this.sets.emptyBits();
    for (const member of "ids" in set ? [...set.ids, id] : [id]) addId(bits, member);
    return this.sets.intern(bits);
  }
}

/**
 * Lets a reply think freely, and then holds it to a grammar. Where thinking is optional, the opening tag
 * and the grammar are offered side by side until a token tells them apart.
 */
export class ThinkingConstraint implements ReplyConstraint {
  private state: "choosing" | "thinking" | "answering";
  /** The tokens of the opening tag that have not been written. */
  private opening: readonly number[];
  /** The end of the thinking, if it could be the start of the closing tag. */
  private tail: Bytes = "";
  /** Tokens that are due before the next step. */
  private due: readonly number[] = [];
  /** What is left of a step that the grammar has given, and whose forced tokens are offered one by one. */
  private offered?: ConstraintStep;
  /** The grammar while the reply may still be without thinking, and then after it. */
  private readonly direct: ReplyConstraint;
  private readonly afterwards: ReplyConstraint;
  private answer: ReplyConstraint;

  constructor(
    private readonly tokens: ThinkingTokens,
    start: Exclude<ThinkingStart, "none">,
    open: () => ReplyConstraint,
  ) {
    this.opening = start === "open" ? [] : (tokens.tokenizer.spell("", tokens.open) ?? []);
    this.state = start === "open" ? "thinking" : this.opening.length > 0 ? "choosing" : "answering";
    this.direct = open();
    this.afterwards = open();
    this.answer = this.direct;
  }

  next(): ConstraintStep | Promise<ConstraintStep> {
    const { due } = this;
    this.due = [];
    if (this.state === "thinking") return { forced: due, allowed: this.tokens.inside(this.tail) };
    const step = this.offered ?? this.answer.next();
    const adapt = (given: ConstraintStep): ConstraintStep => {
      this.offered = this.state === "choosing" ? given : undefined;
      if (this.offered) return { forced: [], allowed: this.tokens.firstOr(given, this.opening[0]) };
      return due.length > 0 ? { ...given, forced: [...due, ...given.forced] } : given;
    };
    return step instanceof Promise ? step.then(adapt) : adapt(step);
  }

  accept(token: number): void {
    if (this.state === "thinking") this.think(token);
    else if (this.offered) this.choose(token, this.offered);
    else this.answer.accept(token);
  }

  dispose(): void {
    this.direct.dispose();
    this.afterwards.dispose();
  }

  private choose(token: number, { forced, allowed }: ConstraintStep): void {
    const opens = token === this.opening[0];
    const answers = forced.length > 0 ? token === forced[0] : !opens || isMember(allowed, token);
    this.opening = this.opening.slice(1);
    this.offered = undefined;
    if (opens && (!answers || this.opening.length === 0)) {
      this.state = "thinking";
      this.due = this.opening;
      return;
    }
    if (!opens) this.state = "answering";
    if (forced.length > 0) this.offered = { forced: forced.slice(1), allowed };
    else this.answer.accept(token);
  }

  private think(token: number): void {
    const { tokenizer, close, gap } = this.tokens;
    const text = this.tail + tokenizer.replyBytes(token);
    const written = this.tokens.afterThinking(text);
    if (written === undefined) {
      this.tail = text.slice(text.length - unfinishedMarkerLength(text, close));
      return;
    }
    this.due = tokenizer.spell(close + written, gap.slice(written.length)) ?? [];
    this.answer = this.afterwards;
    this.state = "answering";
  }
}

function isMember(set: TokenSet | undefined, id: number): boolean {
  return !set || ("ids" in set ? set.ids.includes(id) : hasId(set.bits, id));
}
