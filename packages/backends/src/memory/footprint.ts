import type {
  AdapterRequest,
  AdapterSource,
  Dtype,
  LoadOptions,
  ModelSource,
  WeightSpec,
} from "../../../core/src/index.js";
import type { NativeSizes, NativeWeight } from "../engine/addon.js";
import { CACHE_SLACK } from "../tree/passes.js";
import type { WeightBytes } from "./pool.js";

/** A model is loaded if a sequence of this length fits. */
export const SHORT_CONTEXT = 256;
/** Without a cap on the context, a device that takes turns leaves room for a sequence of this length. */
const LONG_CONTEXT = 8192;
/** With Qwen3-VL, an image of 2,048 by 2,048 pixels. */
const DEFAULT_IMAGE_TOKENS = 4096;

/** What a device's kernels want and need, beside what the engine allocates. */
export interface DeviceNeeds {
  /** More tokens in a pass than this are no faster. */
  readonly preferredBatchTokens: number;
  /** A pass of this many tokens is nearly as efficient, and short enough for a stream to wait for. */
  readonly shortPassTokens: number;
  /** Kept free for the process, for weights on their way in, and for the kernels' work on short sequences. */
  readonly reservedBytes: number;
  /** Attention's working memory for each further token of the longest sequence. */
  readonly scratchBytesPerKey: { readonly forward: number; readonly backward: number };
  /** More requests at once than this are no faster. */
  readonly maxRunningRequests: number;
  /** The largest prefix cache that is worth having. */
  readonly mostCachedTokens: number;
  /**
   * A cache takes all of its memory when it is made, and can give it back. Sampling and scoring may then each
   * count on all that the weights leave, and take turns if they do not fit together.
   */
  readonly takesTurns: boolean;
  /** The backward pass packs a whole chunk of logits into a second copy. */
  readonly packsLogits: boolean;
  /** A quantized matrix is decoded whole, into working memory, each time it is used. */
  readonly decodesWhole: boolean;
  /** A matrix's sides are padded to at most multiples of these, which may be several times a LoRA's rank. */
  readonly padding: { readonly outputs: number; readonly inputs: number };
  /** What a message calls the memory, and the flag that moves a model to another kind. */
  readonly words: { readonly memory: string; readonly elsewhere?: string };
  /** Across ranks: their layout, and the first rank's share of an adapter. */
  readonly split?: {
    readonly replicas: number;
    readonly tpSize: number;
    shareOf(adapter: AdapterSource): readonly NativeWeight[];
  };
}

/** What a budget is made from. */
export interface Situation {
  readonly source: ModelSource;
  readonly sizes: NativeSizes;
  readonly device: DeviceNeeds;
  readonly availableBytes: number;
}

/** How many numbers some weights hold. */
function parametersIn(weights: readonly WeightSpec[]): number {
  return weights.reduce((sum, { shape }) => sum + shape.reduce((a, b) => a * b), 0);
}

/** At most what an adapter takes. It is small, so what 8-bit moments save is left out. */
export function adapterBytes(
  { source, trainable }: AdapterRequest,
  { padding, split }: DeviceNeeds,
  dtype: Dtype,
): WeightBytes {
  const weights: readonly NativeWeight[] = split?.shareOf(source) ?? source.weights;
  const padded = weights.reduce(
    (sum, { shape: [outputs, inputs = 1] }) =>
      sum + roundUp(outputs, padding.outputs) * roundUp(inputs, padding.inputs),
    0,
  );
  const owned = weights.reduce((sum, weight) => sum + parametersIn([weight]) / (weight.copies ?? 1), 0);
  const copy = trainable ? 4 * Math.ceil(owned / (split?.replicas ?? 1)) : 0;
  return { load: padded * bytesOf(dtype) + copy, backward: copy, step: 2 * copy };
}

/** What a model's weights, caches and passes take under one set of options. */
export class Footprint {
  /** Whether the model or any of its adapters runs backward. */
  readonly trains: boolean;
  readonly parameters: number;
  /** The model's own weights, without its adapters'. */
  readonly weights: WeightBytes;
  /** Every weight with its gradient and optimizer state, the adapters' too. */
  readonly weightBytes: number;
  /** What stays whatever runs: the reserve, room for decoding and images, and all weights and optimizers. */
  readonly heldBytes: number;
  /** What sharded weights take on top of that while they are whole. Training then has the room. */
  readonly gatheredBytes: number;
  readonly samplingSlotBytes: number;
  /** For each cached token of a tree that is being scored. */
  readonly pathSlotBytes: number;
  readonly scratchBytesPerKey: number;
  readonly contextLength: number;
  readonly shortLength: number;
  readonly longLength: number;
  readonly trainsTower: boolean;
  /** The largest image, and all that are kept encoded: those of a pass, with one that straddles each end. */
  readonly maxImageTokens: number;
  readonly keptImageTokens: number;
  /** The encoded images, and the tower's work on the largest. */
  readonly imageBytes: number;

  constructor(
    private readonly situation: Situation,
    private readonly options: LoadOptions,
  ) {
    const { source, sizes, device } = situation;
    const { adapters = [], maxContextLength } = options;
    this.trains = options.trainable || adapters.some(({ trainable }) => trainable);
    this.parameters = parametersIn(source.graph.weights);
    this.weights = this.ownWeightBytes();
    this.contextLength = Math.min(source.graph.contextLength, maxContextLength ?? Number.POSITIVE_INFINITY);
    const { vision, weights } = source.graph;
    const inTower = vision?.ops.flatMap((op) => op.weights) ?? [];
    this.trainsTower = options.trainable && inTower.some((index) => !weights[index].frozen);
    this.maxImageTokens = Math.min(this.contextLength, options.maxImageTokens ?? DEFAULT_IMAGE_TOKENS);
    this.keptImageTokens = (options.maxBatchTokens || device.preferredBatchTokens) + 2 * this.maxImageTokens;
    this.imageBytes = this.bytesForImages();
    const shares = adapters.map((adapter) => adapterBytes(adapter, device, options.dtype));
    this.weightBytes = [this.weights, ...shares].reduce(
      (sum, { load, backward, step }) => sum + load + backward + step,
      0,
    );
    this.heldBytes =
      this.weightBytes + device.reservedBytes + this.decodingBytes() + this.imageBytes + sizes.borrowedBytes;
    const gathered = options.quantize ? sizes.gatheredQuantizedBytes : sizes.gatheredBytes;
    this.gatheredBytes = options.scoresOnly ? 0 : Math.max(0, gathered[options.dtype] - sizes.borrowedBytes);
    this.samplingSlotBytes = sizes.numbersPerSlot * bytesOf(options.dtype);
    const slack = device.takesTurns ? CACHE_SLACK : 1;
    this.pathSlotBytes = slack * (this.samplingSlotBytes + (this.trains ? 4 * sizes.numbersPerSlot : 0));
    this.scratchBytesPerKey = device.scratchBytesPerKey[this.trains ? "backward" : "forward"];
    this.shortLength = Math.min(this.contextLength, SHORT_CONTEXT);
    this.longLength = Math.min(this.contextLength, maxContextLength ?? LONG_CONTEXT);
  }

  /** The logits of one chunk, in a pass of this many tokens. */
  headBytes(tokens: number): number {
    const { source, sizes, device } = this.situation;
    if (device.packsLogits) return 4 * sizes.logitsPerChunk * (this.trains ? 2 : 1);
    // A split head holds the ranks' parts beside the whole rows.
    const perRow = source.graph.vocabSize * Math.min(2, device.split?.tpSize ?? 1);
    const logitsIn = (rows: number): number => Math.min(sizes.logitsPerChunk, rows * perRow);
    // Float32 gradients overwrite the logits. Requests that share a node each have a row of their own.
    const gradientBytes = this.trains && this.options.dtype === "bfloat16" ? 2 * logitsIn(tokens) : 0;
    return 4 * logitsIn(Math.max(tokens, device.maxRunningRequests)) + gradientBytes;
  }

  /** The activations and cache slots of a pass over a tree. */
  passBytes(tokens: number, checkpointing: boolean): number {
    const { forwardFloatsPerNode, backwardFloatsPerNode, checkpointedFloatsPerNode } = this.situation.sizes;
    const inTraining = checkpointing ? checkpointedFloatsPerNode : backwardFloatsPerNode;
    return tokens * (4 * (this.trains ? inTraining : forwardFloatsPerNode) + this.pathSlotBytes);
  }

  /** The activations of a sampling pass. */
  forwardBytes(tokens: number): number {
    return tokens * 4 * this.situation.sizes.forwardFloatsPerNode;
  }

  /** All that a short sequence takes at this token budget, with checkpointing unless it is forbidden. */
  leastBytes(tokens: number): number {
    const shortBytes = this.shortLength * (this.samplingSlotBytes + (this.trains ? this.pathSlotBytes : 0));
    const passBytes = this.passBytes(tokens, this.options.activationCheckpointing !== false);
    const samplingBytes = this.gatheredBytes && this.gatheredBytes + this.forwardBytes(tokens);
    return this.heldBytes + this.headBytes(tokens) + shortBytes + Math.max(passBytes, samplingBytes);
  }

  private bytesForImages(): number {
    const { bytesPerImageToken } = this.situation.sizes;
    if (!bytesPerImageToken) return 0;
    const { features, gradient, encoding, training } = bytesPerImageToken;
    const [kept, working] = this.trainsTower ? [features + gradient, training] : [features, encoding];
    return this.keptImageTokens * kept + this.maxImageTokens * working;
  }

  private decodingBytes(): number {
    const { source, device } = this.situation;
    if (!this.options.quantize || !device.decodesWhole) return 0;
    const { ops, weights } = source.graph;
    const whole = ops.filter(({ kind }) => kind === "linear" || kind === "headLinear");
    return (
      Math.max(0, ...whole.map((op) => parametersIn([weights[op.weights[0]]]))) * bytesOf(this.options.dtype)
    );
  }

  private ownWeightBytes(): WeightBytes {
    const { sizes } = this.situation;
    const { trainable, quantize, dtype, adam8bit } = this.options;
    const computeBytes = (quantize ? sizes.quantizedBytes : sizes.computeBytes)[dtype];
    if (!trainable) return { load: computeBytes, backward: 0, step: 0 };
    const copy = sizes.masterBytes;
    const trainingBytes = adam8bit ? sizes.trainingBytesWithAdam8bit : sizes.trainingBytes;
    return { load: computeBytes + copy, backward: copy, step: trainingBytes - 2 * copy };
  }
}

function bytesOf(dtype: Dtype): number {
  return dtype === "float32" ? 4 : 2;
}

function roundUp(count: number, multiple: number): number {
  return Math.ceil(count / multiple) * multiple;
}
