import type {
  CacheUse,
  NativeAdapter,
  NativeGraph,
  NativeModel,
  NativeNodes,
  NativePatches,
} from "../../../packages/backends/src/engine/addon.js";
import type { Dice } from "./dice.js";
import { randomAdapter } from "./graphs.js";

/** A call on a model, and what to remember if it succeeds as it is. */
export interface Call {
  readonly method: keyof NativeModel;
  readonly args: readonly unknown[];
  onSuccess?(result: unknown): void;
}

const SLOTS = 96;
const PARTS = ["value", "value", "gradient", "firstMoment", "secondMoment"];
const STEP = {
  step: 1,
  learningRate: 0.1,
  beta1: 0.9,
  beta2: 0.9,
  epsilon: 1e-8,
  weightDecay: 0,
  gradClipNorm: 1,
};

/** Draws well-formed calls, in any order. Most suit the model's state, so that they reach the kernels. */
export class Calls {
  private readonly adapters = new Map<number, NativeAdapter>();
  private readonly images = new Map<number, NativePatches>();
  /** By cache, the slots of its last pass. */
  private readonly cached = { sampling: [-1], scoring: [-1] };

  constructor(
    private readonly dice: Dice,
    private readonly graph: NativeGraph,
    private readonly trainable: boolean,
  ) {}

  /** What a load does. */
  *opening(): Iterable<Call> {
    const { dice, graph, trainable } = this;
    if (!trainable && dice.chance(0.5)) yield { method: "quantize", args: [] };
    yield this.configure();
    yield* graph.weights.map((_, index) => this.write(index, "value", 0));
    if (!trainable) yield this.attach();
    if (graph.vision) yield this.encode();
    yield* [this.reset("sampling"), this.reset("scoring")];
  }

  next(): Call {
    const { dice } = this;
    const adapter = dice.pick([0, ...this.adapters.keys(), ...this.adapters.keys()]);
    const { weights, valueHead } = this.adapters.get(adapter) ?? { ...this.graph, valueHead: undefined };
    const givesValues = this.graph.hasValueHead || valueHead !== undefined;
    if (dice.chance(0.55))
      return givesValues !== dice.chance(0.03) ? this.values(adapter) : this.pass(adapter);
    const index = dice.int(0, weights.length - 1);
    const use = dice.pick(["sampling", "scoring"] as const);
    const [image, patches] = dice.pick([...this.images]) ?? [1, this.patches()];
    const call =
      (method: Call["method"], ...args: unknown[]) =>
      () => ({ method, args });
    return dice.pick<() => Call>([
      () => this.write(index, dice.pick(PARTS), adapter),
      () => this.configure(),
      () => this.attach(),
      () => this.encode(),
      () => this.reset(use),
      () => ({ method: "detach", args: [adapter], onSuccess: () => this.adapters.delete(adapter) }),
      call("readWeight", index, dice.pick(PARTS), dice.pick([0, undefined]), 1, adapter),
      call("readMerged", index, 0, dice.int(1, 9), adapter),
      call("step", STEP, adapter),
      call("step", STEP, adapter),
      call("backwardImage", image, patches),
      call("dropImage", image),
      call("release", use),
      call("tune", ""),
      call("connect", {}),
      call(dice.pick(["clearGradients", "publish", "shards"] as const), adapter),
      call(dice.pick(["sizes", "takeProfile", "quantize", "gatherWeights"] as const)),
    ])();
  }

  private configure(): Call {
    const savers = { activationCheckpointing: this.dice.chance(0.5), adam8bit: this.dice.chance(0.5) };
    return { method: "configure", args: [savers] };
  }

  private write(index: number, part: string, adapter: number): Call {
    const { shape } = (this.adapters.get(adapter) ?? this.graph).weights[index];
    const count = shape.reduce((a, b) => a * b);
    const some = this.dice.floats(61);
    const values = new Float32Array(count).map((_, i) => some[i % some.length]);
    return { method: "writeRows", args: [index, part, 0, values, adapter] };
  }

  private attach(): Call {
    const adapter = randomAdapter(this.dice, this.graph);
    const onSuccess = (id: number) => this.adapters.set(id, adapter);
    return { method: "attach", args: [adapter, this.dice.chance(0.9)], onSuccess };
  }

  private reset(use: CacheUse): Call {
    return { method: "resetCache", args: [use, SLOTS], onSuccess: () => this.cached[use].splice(1) };
  }

  private patches(): NativePatches {
    const { mergeSize = 1, channels = 1 } = this.graph.vision ?? {};
    const [rows, columns] = this.dice.times(2, () => mergeSize * this.dice.int(1, 4));
    return { rows, columns, pixels: this.dice.floats(rows * columns * channels * 4) };
  }

  private encode(): Call {
    const patches = this.patches();
    const onSuccess = (id: number) => this.images.set(id, patches);
    return { method: "encodeImage", args: [patches, "scoring"], onSuccess };
  }

  /** A forest in slots from anywhere, which may hang from the last pass's, and may overwrite them. */
  private nodes(use: CacheUse): { nodes: NativeNodes; onSuccess(): void } {
    const { dice, graph } = this;
    const [count, first, stride] = [dice.pick([1, 2, 3, 7, 40]), dice.int(0, SLOTS), dice.pick([1, 1, 5])];
    const slots = dice.times(count, (row) => (first + row * stride) % SLOTS);
    const parentOf = (row: number) =>
      row > 0 && dice.chance(0.85)
        ? slots[row - 1]
        : dice.pick([...this.cached[use], ...slots.slice(0, row)]);
    const below = (limit: number, each = 1) =>
      Int32Array.from(dice.times(count * each, () => dice.int(0, limit - 1)));
    const image = dice.pick([...this.images.keys()]);
    const nodes = {
      tokens: below(graph.vocabSize),
      positions: below(graph.contextLength),
      slots: Int32Array.from(slots),
      parentSlots: Int32Array.from(dice.times(count, parentOf)),
      coordinates: dice.chance(0.3) ? below(99, 3) : undefined,
      imageRuns: image ? Int32Array.of(image, 0, dice.int(0, count - 1), dice.pick([1, 1, 2])) : undefined,
    };
    return { nodes, onSuccess: () => this.cached[use].splice(1, SLOTS, ...slots) };
  }

  private rowsIn({ tokens }: NativeNodes): Int32Array {
    return Int32Array.from(this.dice.times(this.dice.int(0, 6), () => this.dice.int(0, tokens.length - 1)));
  }

  private values(adapter: number): Call {
    const { nodes, onSuccess } = this.nodes("scoring");
    const [rows, backward] = [this.rowsIn(nodes), this.dice.chance(0.6)];
    const dValues = this.dice.floats(backward ? rows.length : 0);
    return { method: "values", args: [nodes, { rows, dValues }, backward, adapter], onSuccess };
  }

  private pass(adapter: number): Call {
    const { dice, graph } = this;
    const samples = dice.chance(0.35);
    const { nodes, onSuccess } = this.nodes(samples ? "sampling" : "scoring");
    const rows = this.rowsIn(nodes);
    const each = (...choices: number[]) => dice.times(rows.length, () => dice.pick(choices));
    // One set of tokens, as a list and then as a bitmask.
    const ids = [...new Set(dice.times(5, () => dice.int(0, graph.vocabSize - 1)))].sort((a, b) => a - b);
    const mask = new Uint32Array(Math.ceil(graph.vocabSize / 32));
    for (const id of ids) mask[id >> 5] |= 1 << id;
    const supportSizes = Int32Array.from(each(0, -1, ids.length));
    const queries = {
      rows,
      inverseTemperatures: Float32Array.from(each(1, 2, 1e30)),
      supportSizes,
      supportOffsets: Uint32Array.from(supportSizes, (size) => (size < 0 ? ids.length : 0)),
      supportWords: Uint32Array.of(...ids, ...mask),
    };
    if (samples) {
      const draws = {
        uniforms: Float64Array.from(each(0, dice.next(), 1 - 2 ** -53)),
        topP: Float32Array.from(each(1, 0.8, 0)),
        topK: Int32Array.from(each(0, 1, 4)),
        greedy: Int32Array.from(each(0, 0, 1)),
      };
      return { method: "sample", args: [nodes, queries, draws, dice.pick([0, 3, 99]), adapter], onSuccess };
    }
    const first = [0];
    for (const count of each(0, 1, 1, 3)) first.push(first[first.length - 1] + count);
    const tokens = Int32Array.from(dice.times(first[rows.length], () => dice.pick(ids)));
    const backward = dice.chance(0.7);
    const [dLogprobs, dEntropy] = dice.times(2, () => dice.floats(backward ? tokens.length : 0));
    const targets = { first: Int32Array.from(first), tokens, dLogprobs, dEntropy };
    return { method: "score", args: [nodes, queries, targets, backward, adapter], onSuccess };
  }
}
