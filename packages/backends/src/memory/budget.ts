import type { AdapterRequest, LoadOptions } from "../../../core/src/index.js";
import { slotsNeeded, type TreeShape } from "../tree/passes.js";
import { Footprint, SHORT_CONTEXT, type Situation } from "./footprint.js";

const FEWEST_BATCH_TOKENS = 64;
/** Room for long sequences is not worth a pass that is smaller than this share of the preferred one. */
const LEAST_SHARE_OF_PASS = 1 / 16;
/** A cache that is taken whole leaves the rest for a pool's gaps, long sequences and other models. */
const USABLE_SHARE = 0.9;
/** Taking turns has a cost, so a cache gives up this much of its size if it can then stay during training. */
const SHARE_WORTH_GIVING_UP = 1 / 3;
/** The engine keeps a few dozen bytes for each slot, used or not, and a config may state any context. */
const MOST_GRADUAL_SLOTS = 2 ** 21;

/** `tokens`, and then each smaller token budget that is worth trying. */
export function halvings(tokens: number): number[] {
  if (tokens <= FEWEST_BATCH_TOKENS) return [tokens];
  return [tokens, ...halvings(Math.max(FEWEST_BATCH_TOKENS, Math.floor(tokens / 2)))];
}

/** How a model's share of memory is spent under one set of options. */
export class MemoryBudget {
  /** As they were asked for, but that a model with a value head only scores. */
  readonly options: LoadOptions;
  readonly footprint: Footprint;
  /** It affects rounding, so it is lowered only as a last resort, and never for the number of threads. */
  readonly maxBatchTokens: number;
  /** What a short sequence takes, with checkpointing unless it is forbidden. */
  readonly neededBytes: number;
  /** The size of the prefix cache. */
  readonly samplingSlots: number;
  /** What sampling holds that a tree could use instead. It is 0 unless the device takes turns. */
  readonly samplingTurnBytes: number;
  /** The logits of one chunk. */
  readonly headBytes: number;
  /** What is left for a pass and the path above it. */
  private readonly treeBytes: number;

  constructor(
    readonly situation: Situation,
    asked: LoadOptions,
    samplingSlots?: number,
  ) {
    const options = situation.source.graph.hasValueHead ? { ...asked, scoresOnly: true } : asked;
    this.options = options;
    const footprint = new Footprint(situation, options);
    this.footprint = footprint;
    this.maxBatchTokens = options.maxBatchTokens || this.chooseBatchTokens();
    this.headBytes = footprint.headBytes(this.maxBatchTokens);
    this.neededBytes = footprint.leastBytes(this.maxBatchTokens);
    this.treeBytes = situation.availableBytes - footprint.heldBytes - this.headBytes;

    const { takesTurns } = situation.device;
    this.samplingSlots = samplingSlots ?? (takesTurns ? this.slotsTakenWhole() : this.slotsTakenGradually());
    const cacheBytes = this.samplingSlots * footprint.samplingSlotBytes;
    this.samplingTurnBytes = takesTurns ? cacheBytes + footprint.forwardBytes(this.maxBatchTokens) : 0;
    if (!takesTurns && !options.scoresOnly) this.treeBytes -= cacheBytes;
  }

  /** A running model's budget, once it has other adapters. Its passes and cache keep their size. */
  withAdapters(adapters: readonly AdapterRequest[]): MemoryBudget {
    const { situation, options, maxBatchTokens, samplingSlots } = this;
    return new MemoryBudget(situation, { ...options, adapters, maxBatchTokens }, samplingSlots);
  }

  /** Whether the model can be loaded. If not, the sizes of its caches mean nothing. */
  get fits(): boolean {
    return this.neededBytes <= this.situation.availableBytes;
  }

  get mayCheckpoint(): boolean {
    return this.options.activationCheckpointing !== false;
  }

  /** What a pass of the whole token budget takes. */
  get fullPassBytes(): number {
    const plainBytes = this.footprint.passBytes(this.maxBatchTokens, false);
    const checkpointing = this.options.activationCheckpointing ?? plainBytes > this.treeBytes;
    return this.footprint.passBytes(this.maxBatchTokens, checkpointing);
  }

  /** The working memory that the model is sure to take, once it has sampled and run a full pass. */
  get workingBytes(): number {
    const { fullPassBytes } = this;
    const samplingBytes = this.options.scoresOnly ? 0 : this.samplingTurnBytes;
    const turnBytes = this.holdsBesideSampling(fullPassBytes)
      ? fullPassBytes + samplingBytes
      : Math.max(fullPassBytes, samplingBytes);
    const { imageBytes, gatheredBytes } = this.footprint;
    return Math.max(turnBytes, samplingBytes + gatheredBytes) + this.headBytes + imageBytes;
  }

  /** What it takes to score a tree and, in training, to run it backward. */
  bytesFor(tree: TreeShape, checkpointing: boolean, maxTokens: number): number {
    const { footprint } = this;
    const rows = Math.min(tree.size, maxTokens);
    const pathBytes = (slotsNeeded(tree, { maxTokens }) - rows) * footprint.pathSlotBytes;
    const scratchBytes = Math.max(0, tree.longestPath - SHORT_CONTEXT) * footprint.scratchBytesPerKey;
    return footprint.passBytes(rows, checkpointing) + pathBytes + scratchBytes;
  }

  /** Whether a tree fits, if need be in sampling's place. */
  holds(tree: TreeShape, checkpointing = this.mayCheckpoint, maxTokens = this.maxBatchTokens): boolean {
    return this.bytesFor(tree, checkpointing, maxTokens) <= this.treeBytes;
  }

  /** Whether scoring can take this much while sampling keeps its cache. */
  holdsBesideSampling(scoringBytes: number): boolean {
    if (!this.situation.device.takesTurns) return true;
    return scoringBytes + this.samplingTurnBytes <= USABLE_SHARE * this.treeBytes;
  }

  /** The largest that leaves room for long sequences, or else the largest that fits. */
  private chooseBatchTokens(): number {
    const { device, availableBytes } = this.situation;
    const { shortLength, longLength, pathSlotBytes } = this.footprint;
    const choices = halvings(device.preferredBatchTokens);
    const largestBeside = (pathBytes: number): number | undefined =>
      choices.find((tokens) => this.footprint.leastBytes(tokens) + pathBytes <= availableBytes);
    const roomy = (device.takesTurns ? halvings(longLength) : [])
      .map((length) => largestBeside(Math.max(0, length - shortLength) * pathSlotBytes))
      .find((tokens = 0) => tokens >= LEAST_SHARE_OF_PASS * device.preferredBatchTokens);
    return roomy ?? largestBeside(0) ?? Math.min(...choices);
  }

  /** A cap leaves room for the longest request, so that it changes no result. */
  private get mostCachedTokens(): number {
    const { scoresOnly, maxCachedTokens = Number.POSITIVE_INFINITY } = this.options;
    const cap = Math.max(this.footprint.contextLength, scoresOnly ? 0 : maxCachedTokens);
    return Math.min(this.situation.device.mostCachedTokens, cap);
  }

  /** Nearly all that the weights leave, or a little less if that lets the cache stay during training. */
  private slotsTakenWhole(): number {
    const { footprint } = this;
    const { contextLength, shortLength, longLength } = footprint;
    const roomBytes =
      USABLE_SHARE * (this.treeBytes - footprint.gatheredBytes) - footprint.forwardBytes(this.maxBatchTokens);
    const slotsBeside = (bytes: number): number =>
      Math.floor((roomBytes - bytes) / footprint.samplingSlotBytes);
    const wanted = Math.min(this.mostCachedTokens, this.situation.device.maxRunningRequests * contextLength);
    // Even the largest cache stays while a short sequence is scored.
    const most = slotsBeside(footprint.passBytes(shortLength, false));
    const alone = Math.max(shortLength, Math.min(wanted, most));
    const beside = slotsBeside(this.fullPassBytes + longLength * footprint.pathSlotBytes);
    const least = Math.max(contextLength, (1 - SHARE_WORTH_GIVING_UP) * alone);
    return footprint.trains && beside >= least ? Math.min(alone, beside) : alone;
  }

  /** A quarter of what is left. With no training, the cache gets more if one request needs it. */
  private slotsTakenGradually(): number {
    const { trains, contextLength, shortLength, samplingSlotBytes, scratchBytesPerKey } = this.footprint;
    const leftBytes = this.situation.availableBytes - this.neededBytes;
    const forMany = shortLength + Math.floor(leftBytes / 4 / samplingSlotBytes);
    const longest = shortLength + Math.floor((0.75 * leftBytes) / (samplingSlotBytes + scratchBytesPerKey));
    const forOne = Math.min(contextLength, MOST_GRADUAL_SLOTS, trains ? forMany : longest);
    return Math.max(forOne, Math.min(this.mostCachedTokens, forMany));
  }
}
