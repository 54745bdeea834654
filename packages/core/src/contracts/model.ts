import type { GraphBuilder, ModelGraph, WeightSpec } from "../model/graph.js";
import type { StoredQuantization } from "../model/weights/quantization-config.js";
import type { RandomKey } from "../random.js";
import type { Dtype, Quantization } from "./backend.js";
import type { ChatFormat } from "./chat-format.js";

/** What a `@modelAdapter` class implements: it turns a `config.json` into a graph. */
export interface ModelAdapter {
  /** Throws an `InputError` for a setting that it does not support. */
  build(config: unknown, graph: GraphBuilder): ModelGraph;
}

/** The files that a reader reads, with which `openWeightFiles` gives another. */
export interface StoredWeights {
  readonly modelName: string;
  /** They are absolute. */
  readonly paths: readonly string[];
  readonly quantization?: StoredQuantization;
  /** The names of weights that the reader takes from elsewhere. */
  readonly without?: readonly string[];
}

/** A model's weights, already checked against its graph. */
export interface WeightReader {
  /** One weight as float32, row-major in the graph's `shape`, however the file stores it. */
  read(weight: WeightSpec): Promise<Float32Array>;
  /** Some rows of a matrix, so that a large one is never whole in memory. A reader may leave it out. */
  readRows?(weight: WeightSpec, firstRow: number, rows: number): Promise<Float32Array>;
  /** With it, ranks that see the same files each read their own share. A reader may leave it out. */
  readonly stored?: StoredWeights;
  close(): Promise<void>;
}

/** The files of one model: a folder, a Hub repository or a built-in model. */
export interface ModelFiles {
  /** What the user called it, for messages. */
  readonly name: string;
  /** What finds it from any working folder, if `name` does not. An adapter records this as its base. */
  readonly location?: string;
  /** The formats that its chat template may be in, in the order to try them. `openModel` adds them. */
  readonly chatFormats?: readonly ChatFormat[];
  /** A small text file such as `config.json`, or undefined if the model has none of that name. */
  readText(file: string): Promise<string | undefined>;
  /** Downloads the weights if need be, and checks that each of the graph's is there in the right shape. */
  openWeights(graph: ModelGraph): Promise<WeightReader>;
}

/** What a `@builtinModel` class implements: a model that is known by a name and needs no download. */
export interface BuiltinModel {
  files(): ModelFiles;
}

/** A model whose config has been read, and whose weights have not. */
export interface ModelSource {
  readonly files: ModelFiles;
  readonly graph: ModelGraph;
  /** If the user named an adapter, it is here, and the rest describes its base. A backend ignores it. */
  readonly adapter?: AdapterSource;
}

/** LoRA on one linear layer, whose weight `W` then acts as `W + scale · up · down`. */
export interface LoraLayer {
  /** The index of `W` in the graph's weights. */
  readonly weight: number;
  /** Indices into the adapter's weights: LoRA's A, `[rank, inputs]`, and its B, `[outputs, rank]`. */
  readonly down: number;
  readonly up: number;
  readonly scale: number;
}

/** Where an adapter comes from, for a backend that does not read its weights. */
export interface AdapterOrigin {
  readonly rank: number;
  /** Decides the starting values of a new one. */
  readonly key?: RandomKey;
  /** The folder of a saved one. */
  readonly files?: Pick<ModelFiles, "name" | "readText">;
}

/** A LoRA adapter, new or saved, whose weights have not been read. */
export interface AdapterSource {
  readonly origin?: AdapterOrigin;
  readonly weights: readonly WeightSpec[];
  readonly layers: readonly LoraLayer[];
  /** The index among `weights` of a `[1, width]` value head, which takes the place of the model's head. */
  readonly valueHead?: number;
  /** The form of the base that a saved adapter was trained on. */
  readonly quantize?: Quantization;
  openWeights(): Promise<WeightReader>;
  /**
   * Writes a folder that `peft` loads, with these values for its weights. `base` says how the base is loaded
   * now, which may differ from `quantize`.
   */
  write(directory: string, writer: WeightWriter, base?: { readonly quantize?: Quantization }): Promise<void>;
}

/** A tensor's numbers in row-major order: all at once, or in consecutive chunks. */
export type TensorValues = Promise<Float32Array> | AsyncIterable<Float32Array>;

/** Supplies the weights that `writeModelFolder` saves. */
export interface WeightWriter {
  readonly dtype: Dtype;
  /** One weight as float32, row-major in the graph's `shape`. */
  read(weight: WeightSpec): TensorValues;
}

/** How far a download or a load has come. */
export interface TransferProgress {
  readonly label: string;
  readonly doneBytes: number;
  readonly totalBytes: number;
}
