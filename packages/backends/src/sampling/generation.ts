import {
  type ConstraintStep,
  type Distribution,
  InputError,
  type SampledToken,
  type SampleRequest,
} from "../../../core/src/index.js";
import { type Bounds, checkRequest, checkTokens } from "../bounds.js";
import { ImageLayout } from "../engine/image-layout.js";
import { NONE } from "../engine/nodes.js";
import { checkSet } from "../engine/token-sets.js";

/** The weights that a request is sampled from: a model's own, or those with one of its adapters. */
export interface Sampler extends Bounds {
  readonly adapter: number;
  readonly weightVersion: number;
  /** Throws if it takes no requests. */
  checkCanSample(): void;
}

/** One request: its tokens so far, its constraint, and the stream that its caller reads. */
export class Generation {
  readonly tokens: number[];
  readonly images: ImageLayout | undefined;
  /** How many of the tokens are in the prefix cache, and the slot of the last of those. */
  cachedLength = 0;
  tip = NONE;
  /** What the next token is drawn from. Undefined while the constraint is deciding, and at the end. */
  next: Distribution | undefined = undefined;
  done = false;
  hasDrawn = false;
  /** The number of the last pass that worked on it. */
  lastPass = 0;
  readonly background: boolean;

  private readonly maxLength: number;
  private unread: SampledToken[] = [];
  private failure: { error: unknown } | undefined = undefined;
  private wakeReader: (() => void) | undefined = undefined;

  constructor(
    readonly request: SampleRequest,
    readonly model: Sampler,
    /** Is called when it can go on, and when it ends. */
    private readonly onChange: () => void,
  ) {
    checkRequest(request, model);
    this.images = layoutOf(request, model);
    this.tokens = [...request.prompt];
    this.background = request.background ?? false;
    this.maxLength = Math.min(model.contextLength, request.prompt.length + request.maxNewTokens);
  }

  /** The rows to compute before the next draw. If every token is cached, the last is computed again. */
  get missingRows(): number {
    return Math.max(1, this.tokens.length - this.cachedLength);
  }

  /** What the prefix cache knows the first uncached token by. */
  get nextKey(): number | string {
    return this.images?.keyAt(this.cachedLength) ?? this.tokens[this.cachedLength];
  }

  /** How many more of the prompt's tokens are cached than when `cachedLength` was `earlier`. */
  promptTokensSince(earlier: number): number {
    return Math.max(0, Math.min(this.cachedLength, this.request.prompt.length) - earlier);
  }

  /** Takes the token that was drawn, if any, and asks the constraint what comes next. */
  advance(sampled?: SampledToken): void {
    this.next = undefined;
    this.hasDrawn ||= sampled !== undefined;
    if (sampled) this.append(sampled);
    if (this.done) return;
    try {
      const { constraint } = this.request;
      if (sampled) constraint?.accept(sampled.id);
      const step = constraint?.next() ?? { forced: [] };
      if (step instanceof Promise) step.then((ready) => this.apply(ready)).catch((error) => this.fail(error));
      else this.apply(step);
    } catch (error) {
      this.fail(error);
    }
  }

  fail(error: unknown): void {
    if (this.done) return;
    this.failure = { error };
    this.finish();
  }

  finish(): void {
    this.done = true;
    this.next = undefined;
    this.wakeReader?.();
    this.onChange();
  }

  /** The tokens that are new since the last call. It is empty only at the end. */
  async read(): Promise<SampledToken[]> {
    if (this.unread.length === 0 && !this.done) {
      await new Promise<void>((resolve) => {
        this.wakeReader = resolve;
      });
    }
    if (this.failure) throw this.failure.error;
    const tokens = this.unread;
    this.unread = [];
    return tokens;
  }

  private apply({ forced, allowed }: ConstraintStep): void {
    checkTokens(forced, this.model, "A constraint");
    const { weightVersion } = this.model;
    for (const id of forced) this.append({ id, forced: true, logprob: 0, entropy: 0, weightVersion });
    if (this.done) return;
    if (allowed) checkSet(allowed, this.model.vocabSize);
    this.next = { temperature: this.request.temperature || 1, support: allowed };
    this.onChange();
  }

  private append(token: SampledToken): void {
    if (this.done) return;
    this.tokens.push(token.id);
    this.unread.push(token);
    this.wakeReader?.();
    if (this.tokens.length === this.maxLength || this.request.stopTokens.includes(token.id)) this.finish();
  }
}

function layoutOf({ prompt, images }: SampleRequest, { vision }: Bounds): ImageLayout | undefined {
  if (!images?.length) return undefined;
  const layout = new ImageLayout(prompt, images, vision, "The prompt");
  if (layout.end > prompt.length) throw new InputError("The prompt ends in the middle of an image.");
  return layout;
}
