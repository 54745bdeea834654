import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import type {
  AdapterSource,
  Dtype,
  EnginePhaseProfile,
  ModelGraph,
  OptimizerStep,
  WeightSpec,
} from "../../../core/src/index.js";

/** A weight, or one rank's share of it. See native/engine/graph.h. */
export type NativeWeight = WeightSpec & { readonly copies?: number; readonly repeated?: boolean };

/** A graph, or one rank's share of it. */
export interface NativeGraph extends ModelGraph {
  readonly weights: readonly NativeWeight[];
  readonly headShares?: readonly number[];
}

/** What the engine needs to know of an adapter. */
export type NativeAdapter = Pick<AdapterSource, "weights" | "layers" | "valueHead">;

/** Where a model stands among the ranks. See native/engine/ranks.h. */
export interface Placement {
  readonly rank: number;
  readonly worldSize: number;
  readonly tpSize: number;
  readonly shardWeights: boolean;
}

/** The nodes of one pass. native/engine/executor.h says what each array means. */
export interface NativeNodes {
  tokens: Int32Array;
  positions: Int32Array;
  slots: Int32Array;
  parentSlots: Int32Array;
  coordinates?: Int32Array;
  /** Four numbers for each run: an encoded image, its first token there, the first row, and the rows. */
  imageRuns?: Int32Array;
}

/** One image, with its sides in patches. */
export interface NativePatches {
  rows: number;
  columns: number;
  pixels: Float32Array;
}

/** The next-token distributions that a pass asks about. See native/engine/head.h. */
export interface NativeQueries {
  rows: Int32Array;
  inverseTemperatures: Float32Array;
  supportSizes: Int32Array;
  supportOffsets: Uint32Array;
  supportWords: Uint32Array;
}

/** How to draw each query's token. */
export interface NativeDraws {
  uniforms: Float64Array;
  topP: Float32Array;
  topK: Int32Array;
  greedy: Int32Array;
}

/** The tokens to score, grouped by query. The gradients are empty in a forward pass. */
export interface NativeTargets {
  first: Int32Array;
  tokens: Int32Array;
  dLogprobs: Float32Array;
  dEntropy: Float32Array;
}

/** The rows whose values a pass asks for. The gradients are empty in a forward pass. */
export interface NativeValueQueries {
  rows: Int32Array;
  dValues: Float32Array;
}

/** One entry per target, or per query when sampling. */
export interface NativeScores {
  logprobs: Float32Array;
  entropy: Float32Array;
}

/** `kept` has a bitmask per query if any draw narrows, and the top arrays have `topCount` per query. */
export interface NativeSamples extends NativeScores {
  tokens: Int32Array;
  kept: Uint32Array;
  topIds: Int32Array;
  topLogprobs: Float32Array;
}

/** What a model needs: for each cached token, for each node of a pass, and for its weights. */
export interface NativeSizes {
  numbersPerSlot: number;
  forwardFloatsPerNode: number;
  backwardFloatsPerNode: number;
  checkpointedFloatsPerNode: number;
  logitsPerChunk: number;
  /** The weights that kernels compute with. */
  computeBytes: Record<Dtype, number>;
  /** The same, with the linear layers in NF4. */
  quantizedBytes: Record<Dtype, number>;
  /** What sharded weights add to those two while they are whole, for sampling. */
  gatheredBytes: Record<Dtype, number>;
  gatheredQuantizedBytes: Record<Dtype, number>;
  /** What a pass borrows, to hold a sharded weight or its gradient whole. */
  borrowedBytes: number;
  masterBytes: number;
  /** The master weights, the gradients and Adam's moments. */
  trainingBytes: number;
  trainingBytesWithAdam8bit: number;
  /** With a vision tower: an encoded image, its gradient, and the tower's work forward or both ways. */
  bytesPerImageToken?: { features: number; gradient: number; encoding: number; training: number };
}

/** The arrays that belong to a weight. Each is read and written as float32, however it is stored. */
export type WeightPart = "value" | "gradient" | "firstMoment" | "secondMoment";

/** Sampling keeps its cached prefixes while a batch is scored, so each has a cache of its own. */
export type CacheUse = "sampling" | "scoring";

/** Stands for a model's own weights, where an adapter's id is asked for. It is the default. */
export const NO_ADAPTER = 0;

/**
 * A model in the engine. It takes one call at a time, and runs it off the JavaScript thread.
 * A call that runs out of the device's memory fails with the code `ENOMEM`, and one that fails only because
 * another rank's did with `EPEER`. `midExchange` marks an error that may have left other ranks waiting.
 * The constructor refuses a graph that the engine cannot run with `EINVAL`.
 */
export interface NativeModel {
  /** A new model has taken almost no memory yet. */
  sizes(): NativeSizes;
  /** Two numbers for each weight: the first of the rows that this rank reads and writes, and their count. */
  shards(adapter?: number): Int32Array;
  /** These three are for every rank at once. See native/engine/model.h. */
  connect(world: object): Promise<void>;
  publish(adapter?: number): Promise<void>;
  gatherWeights(): Promise<void>;
  /** Frees the last pass's activations. Changing `adam8bit` sets Adam's moments to zero. */
  configure(savers: { activationCheckpointing: boolean; adam8bit: boolean }): Promise<void>;
  /** Keeps a frozen model's linear layers in NF4. Call it before they are written. */
  quantize(): Promise<void>;
  /** Adds an adapter whose weights are zeros, and returns an id that no other has had. */
  attach(adapter: NativeAdapter, trainable: boolean): Promise<number>;
  detach(adapter: number): Promise<void>;
  /** Writes whole rows of a weight, in multiples of 64 but for the last. */
  writeRows(
    index: number,
    part: WeightPart,
    firstRow: number,
    values: Float32Array,
    adapter?: number,
  ): Promise<void>;
  /** Without rows, it reads them all. */
  readWeight(
    index: number,
    part: WeightPart,
    firstRow?: number,
    rows?: number,
    adapter?: number,
  ): Promise<Float32Array>;
  /** Some rows of one of the model's own weights, with the adapter added in. */
  readMerged(index: number, firstRow: number, rows: number, adapter: number): Promise<Float32Array>;
  resetCache(use: CacheUse, slots: number): Promise<void>;
  /** Frees a cache and the last pass's activations. The cache must be reset before its next use. */
  release(use: CacheUse): Promise<void>;
  /** Settles the device's choices that affect rounding, as `earlier` did if it can, and describes them. */
  tune(earlier: string): Promise<string>;
  /** Runs the vision tower, and keeps the features under the id that it returns. `use` is for the profile. */
  encodeImage(patches: NativePatches, use: CacheUse): Promise<number>;
  /** Takes the gradient that passes have left for an image's features through the tower. */
  backwardImage(image: number, patches: NativePatches): Promise<void>;
  dropImage(image: number): Promise<void>;
  sample(
    nodes: NativeNodes,
    queries: NativeQueries,
    draws: NativeDraws,
    topCount: number,
    adapter?: number,
  ): Promise<NativeSamples>;
  score(
    nodes: NativeNodes,
    queries: NativeQueries,
    targets: NativeTargets,
    backward: boolean,
    adapter?: number,
  ): Promise<NativeScores>;
  /** As `score`, for a model or adapter that has a value head. */
  values(
    nodes: NativeNodes,
    queries: NativeValueQueries,
    backward: boolean,
    adapter?: number,
  ): Promise<Float32Array>;
  /** Returns the gradient's norm. If that is not finite, the weights are untouched. */
  step(settings: OptimizerStep & { step: number }, adapter?: number): Promise<number>;
  clearGradients(adapter?: number): Promise<void>;
  /** The work since the last call. It is empty unless the model was made with `profile`. */
  takeProfile(): EnginePhaseProfile[];
  close(): void;
}

/** The calls that each replica of a model takes for itself. */
export type NativeReplica = Pick<
  NativeModel,
  "resetCache" | "release" | "encodeImage" | "backwardImage" | "dropImage" | "sample" | "score" | "values"
>;

/** What each device's module exports. */
export interface Addon {
  Model: new (
    graph: NativeGraph,
    dtype: Dtype,
    trainable: boolean,
    threads: number,
    profile?: boolean,
    placement?: Placement,
  ) => NativeModel;
}

/** The module of the CPU device. */
interface CpuAddon extends Addon {
  /** Throws if `ESPALIER_CPU_PATH` names kernels that this CPU cannot run. */
  describeCpu(): { path: string; supportedPaths: string[]; cores: number };
}

/** The folder of this package, in which the engine is built. */
export function packageRoot(): string {
  return dirname(createRequire(import.meta.url).resolve("espalier-rl/package.json"));
}

/** Where the build leaves a native module, such as "espalier-cuda". */
export function builtModule(name: string): string {
  return join(packageRoot(), "build", "Release", `${name}.node`);
}

/** Loads the engine with the CPU device. */
export function loadAddon(): CpuAddon {
  const file = builtModule("espalier");
  if (!existsSync(file)) throw new Error('The engine has not been built. Run "npx espalier build".');
  return createRequire(import.meta.url)(file);
}
