import { unfinishedMarkerLength } from "../chat/text-stream.js";
import { THINK_TAGS, ThinkingParser, type ThinkingStart } from "../chat/thinking.js";
import type { ChatTokenizer } from "../chat/tokenizer.js";
import { type Bytes, bytesOf, textOf } from "../chat/vocabulary.js";
import type { ConstraintStep } from "../contracts/backend.js";
import type { CallOpening } from "../contracts/chat-format.js";
import type { ReplyConstraint } from "./thinking-constraint.js";
import { addId, type TokenSets } from "./token-sets.js";

/** The tokens of one model's free text, in which a call may begin. */
export class TextBeforeCalls {
  /** Its texts are bytes. */
  readonly opening: CallOpening;
  private readonly stepsByTail = new Map<Bytes, ConstraintStep>();

  constructor(
    readonly tokenizer: ChatTokenizer,
    { tag, text, after }: CallOpening,
    private readonly sets: TokenSets,
  ) {
    this.opening = { tag: bytesOf(tag), text: bytesOf(text), after };
  }

  /** After `tail`, the start of the opening tag, any token but one that runs past it into a bad call. */
  stepAfter(tail: Bytes): ConstraintStep {
    const known = this.stepsByTail.get(tail);
    if (known) return known;
    const { tokenizer, opening, sets } = this;
    const bits = sets.emptyBits();
    let complete = true;
    for (let id = 0; id < sets.vocabSize; id++) {
      const exists = tokenizer.vocabulary.bytes[id] !== undefined;
      if (exists && opening.text.startsWith(this.callIn(tail + tokenizer.replyBytes(id)))) addId(bits, id);
      else complete = false;
    }
    const step = { forced: [], allowed: complete ? undefined : sets.intern(bits) };
    this.stepsByTail.set(tail, step);
    return step;
  }

  /** The text from the opening tag on, or "" if it has none. */
  callIn(text: Bytes): Bytes {
    const start = text.indexOf(this.opening.tag);
    return start < 0 ? "" : text.slice(start);
  }

  /** The end of the text, if it could be the start of the opening tag. */
  tailOf(text: Bytes): Bytes {
    return text.slice(text.length - unfinishedMarkerLength(text, this.opening.tag));
  }
}

/** Leaves a reply free until it opens a call outside its thinking, and from there holds it to a grammar. */
export class OptionalCallsConstraint implements ReplyConstraint {
  private readonly thinking: ThinkingParser;
  /** The thinking parser holds text back, so the answer's tail can lag behind that of all the text. */
  private tail: Bytes = "";
  private answerTail: Bytes = "";
  /** All of the reply, kept only if the tag does not count everywhere. */
  private reply: Bytes = "";
  private calling = false;

  constructor(
    private readonly text: TextBeforeCalls,
    start: ThinkingStart,
    private readonly calls: ReplyConstraint & { resumeAfter(written: Bytes): void },
  ) {
    // The reply's parser finds no calls in thinking, even where the template has none.
    const { open, close } = text.tokenizer.layout.thinking ?? THINK_TAGS;
    this.thinking = new ThinkingParser(start === "none" ? "optional" : start, {
      open: bytesOf(open),
      close: bytesOf(close),
    });
  }

  next(): ConstraintStep | Promise<ConstraintStep> {
    return this.calling ? this.calls.next() : this.text.stepAfter(this.tail);
  }

  accept(token: number): void {
    if (this.calling) this.calls.accept(token);
    else this.write(this.text.tokenizer.replyBytes(token));
  }

  dispose(): void {
    this.calls.dispose();
  }

  private write(bytes: Bytes): void {
    const { after } = this.text.opening;
    const written = after ? this.callAfter(after, bytes) : this.callInAnswer(bytes);
    this.calling = written !== "";
    if (this.calling) this.calls.resumeAfter(written);
  }

  private callInAnswer(bytes: Bytes): Bytes {
    const answer = this.answerTail + this.thinking.push(bytes);
    this.tail = this.text.tailOf(this.tail + bytes);
    this.answerTail = this.text.tailOf(answer);
    return this.text.callIn(answer);
  }

  private callAfter(after: RegExp, bytes: Bytes): Bytes {
    const fresh = this.tail + bytes;
    this.reply += bytes;
    const counted = (end: Bytes) => (end && after.test(textOf(this.reply.slice(0, -end.length))) ? end : "");
    this.tail = counted(this.text.tailOf(fresh));
    return counted(this.text.callIn(fresh));
  }
}
