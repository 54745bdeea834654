import { InputError, type ModelHandle, type SamplingStats } from "../../../core/src/index.js";
import { NONE } from "../engine/nodes.js";
import type { Generation } from "./generation.js";
import { type Lane, Lanes } from "./lanes.js";
import { PrefixCache } from "./prefix-cache.js";
import { SamplingPass } from "./sampling-pass.js";
import { sharePlaces, shareRows } from "./shares.js";

/** What the size of a pass depends on. */
export interface BatchLimits extends Pick<ModelHandle, "maxBatchTokens" | "maxRunningRequests"> {
  /** For an interactive model, the most tokens of a pass that someone may have to wait for. */
  readonly shortPassTokens?: number;
}

/**
 * Builds passes from the requests, and gives them their places in the cache. A pass takes the tokens that the
 * oldest requests lack, up to the budget, unless the model is interactive: shares.ts then decides.
 * Only `add`, `stats` and `cachedLength` may be called without the engine's lock.
 */
export class Batcher {
  /** In the order of their claim on the cache: oldest first, but background requests after all others. */
  generations: Generation[] = [];
  private readonly cache: PrefixCache;
  private readonly lanes = new Lanes();
  /** Set when the cache fills, until a request ends. Starting others would only preempt them again. */
  private crowded = false;
  private readonly totals = { prefilledTokens: 0, reusedTokens: 0, sampledTokens: 0, preemptions: 0 };

  constructor(
    private readonly limits: BatchLimits,
    private readonly cacheSlots: number,
  ) {
    this.cache = new PrefixCache(cacheSlots);
  }

  add(generation: Generation): void {
    const last = this.generations.findLastIndex(({ background }) => generation.background || !background);
    this.generations.splice(last + 1, 0, generation);
  }

  stats(): SamplingStats {
    const live = this.generations.filter(({ done }) => !done);
    const runningRequests = live.filter(({ tip }) => tip !== NONE).length;
    const waitingRequests = live.length - runningRequests;
    return { runningRequests, waitingRequests, ...this.cache.counts(), ...this.totals };
  }

  cachedLength(prompt: readonly number[], adapter: number): number {
    let slot = NONE;
    for (const [length, token] of prompt.entries()) {
      slot = this.cache.find(slot, token, adapter);
      if (slot === NONE) return length;
    }
    return prompt.length;
  }

  /** The next pass, if any request can go on. */
  next(): SamplingPass | undefined {
    this.dropFinished();
    for (const lane of this.lanes.inTurn(this.generations)) {
      const pass = this.build(lane);
      if (pass.length === 0) continue;
      this.lanes.serve(lane);
      for (const member of pass.members) member.lastPass = this.lanes.passes;
      return pass;
    }
    return undefined;
  }

  /** Drops the prefixes of one adapter, or all of them. Their requests prefill again. */
  forget(adapter?: number): void {
    for (const generation of this.generations) {
      if (adapter === undefined || generation.model.adapter === adapter) this.release(generation);
    }
    if (adapter === undefined) this.cache.clear();
    else this.cache.forget(adapter);
    this.crowded = false;
  }

  private dropFinished(): void {
    for (const generation of this.generations) {
      // Any other request can have the whole cache once it is the first, so all of them finish.
      if (generation.next && generation.tokens.length > this.cacheSlots) {
        const cause = `There is only enough memory for a request of ${this.cacheSlots} tokens.`;
        generation.fail(new InputError(`${cause} Lower --max-context-len.`));
      }
      if (!generation.done) continue;
      this.release(generation);
      this.crowded = false;
    }
    this.generations = this.generations.filter(({ done }) => !done);
  }

  private build(lane: Lane): SamplingPass {
    const { maxBatchTokens, shortPassTokens = maxBatchTokens } = this.limits;
    const own = this.placedIn(lane);
    const rows = lane.background ? shortPassTokens : maxBatchTokens;
    const shares = lane.background ? undefined : this.share(own);
    const pass = new SamplingPass(lane.sampler, shortPassTokens);
    for (const generation of own) {
      if (pass.length >= rows) break;
      const share = shares ? (shares.get(generation) ?? 0) : rows - pass.length;
      if (share === 0 || !this.mayRun(generation)) continue;
      pass.members.push(generation);
      this.reusePrefix(generation);
      if (!this.prefill(generation, pass, share)) break;
      const { next, tip, cachedLength, tokens } = generation;
      if (!next || cachedLength < tokens.length || !pass.hasRoomFor(generation, cachedLength - 1)) continue;
      // If the whole prompt was cached, this computes its last token again, for the hidden state.
      pass.draw(generation, pass.compute(generation, this.cache.parentOf(tip)), next);
      this.totals.sampledTokens++;
    }
    return pass;
  }

  private placedIn(lane: Lane): Generation[] {
    const { maxRunningRequests, shortPassTokens } = this.limits;
    const own = this.generations.filter(
      ({ model, background }) => model === lane.sampler && background === lane.background,
    );
    if (shortPassTokens === undefined || lane.background) return own.slice(0, maxRunningRequests);
    return sharePlaces(own, maxRunningRequests, Math.ceil(shortPassTokens / 2));
  }

  private share(own: readonly Generation[]): Map<Generation, number> | undefined {
    const { maxBatchTokens, shortPassTokens } = this.limits;
    if (shortPassTokens === undefined) return undefined;
    const ready = own.filter((generation) => this.mayRun(generation));
    for (const generation of ready) this.reusePrefix(generation);
    const anyStreams = this.generations.some(({ background, hasDrawn }) => hasDrawn && !background);
    return shareRows(ready, maxBatchTokens, Math.ceil(shortPassTokens / (anyStreams ? 2 : 1)));
  }

  private mayRun(generation: Generation): boolean {
    if (!generation.next) return false;
    if (!this.crowded || generation.tip !== NONE || generation === this.generations[0]) return true;
    return !generation.background && this.generations[this.lastHolder()]?.background === true;
  }

  /** Follows what is cached, which includes what this pass is about to compute for older requests. */
  private reusePrefix(generation: Generation): void {
    const { tokens, tip: held, cachedLength, model } = generation;
    while (generation.cachedLength < tokens.length) {
      const slot = this.cache.find(generation.tip, generation.nextKey, model.adapter);
      if (slot === NONE) break;
      generation.tip = slot;
      generation.cachedLength++;
    }
    this.cache.moveHold(held, generation.tip);
    this.totals.reusedTokens += generation.promptTokensSince(cachedLength);
  }

  /** Adds up to `most` of a request's missing tokens to the pass. Returns false if the cache fills first. */
  private prefill(generation: Generation, pass: SamplingPass, most: number): boolean {
    const { tokens, cachedLength, model } = generation;
    let end = Math.min(tokens.length, cachedLength + most);
    while (generation.cachedLength < end) {
      if (!pass.hasRoomFor(generation, generation.cachedLength)) {
        end = generation.cachedLength;
        break;
      }
      const parent = generation.tip;
      const slot = this.cache.extend(parent, generation.nextKey, model.adapter);
      if (slot === NONE) {
        if (this.preemptAfter(generation)) continue;
        break;
      }
      generation.tip = slot;
      generation.cachedLength++;
      pass.compute(generation, parent);
    }
    this.totals.prefilledTokens += generation.promptTokensSince(cachedLength);
    return generation.cachedLength === end;
  }

  /** Later requests come later in a pass, or are in another, so none of them is in the one being built. */
  private preemptAfter(generation: Generation): boolean {
    this.crowded = true;
    const last = this.lastHolder();
    if (last <= this.generations.indexOf(generation)) return false;
    this.release(this.generations[last]);
    this.totals.preemptions++;
    return true;
  }

  private lastHolder(): number {
    return this.generations.findLastIndex(({ tip }) => tip !== NONE);
  }

  private release(generation: Generation): void {
    this.cache.moveHold(generation.tip, NONE);
    generation.tip = NONE;
    generation.cachedLength = 0;
  }
}
