import type {
  NativeAdapter,
  NativeGraph,
  NativeWeight,
} from "../../../packages/backends/src/engine/addon.js";
import type { Dice } from "./dice.js";

type Op = NativeGraph["ops"][number];

/** Around the lengths of vectors, panels and NF4's blocks. */
const WIDTHS = [1, 2, 3, 6, 15, 16, 17, 24, 33, 64, 66, 128];
const WIDEST = 400;
const CONTEXT_LENGTH = 80;

/** A graph that the engine must accept: any ops on any earlier values, with results that nothing reads. */
export function randomGraph(dice: Dice): NativeGraph {
  const weights: NativeWeight[] = [];
  const vision = dice.chance(0.3) ? new Sketch(dice, weights).tower() : undefined;
  const sketch = new Sketch(dice, weights, vision?.ops.at(-1)?.width);
  const vocabSize = dice.pick([1, 31, 32, 70]);
  sketch.op("embed", dice.pick(WIDTHS), [], (width) => [[vocabSize, width]], { byPosition: 0 });
  for (let left = dice.int(0, 7); left > 0; left--) sketch.grow();
  const { ops } = sketch;
  const hidden = dice.chance(0.8) ? ops.length - 1 : dice.int(0, ops.length - 1);
  const hasValueHead = dice.chance(0.15);
  const head = sketch.weight([hasValueHead ? 1 : vocabSize, ops[hidden].width]);
  return { weights, ops, hidden, head, hasValueHead, vision, vocabSize, contextLength: CONTEXT_LENGTH };
}

/** LoRA on some of a graph's linear layers, and perhaps a value head. */
export function randomAdapter(dice: Dice, graph: NativeGraph): NativeAdapter {
  const weights: NativeWeight[] = [];
  const add = (...shape: number[]) => weights.push({ name: `a${weights.length}`, shape }) - 1;
  const linear = graph.ops.filter(({ kind }) => /linear/i.test(kind) && dice.chance(0.7));
  const layers = linear.map(({ kind, inputs, weights: [weight] }) => {
    const [rows, columns] = graph.weights[weight].shape;
    const experts = kind === "expertLinear" ? graph.ops[graph.ops[inputs[1]].inputs[0]].width : 1;
    const rank = dice.pick([1, 3, 16]);
    return { weight, down: add(experts * rank, columns), up: add(rows, rank), scale: 2 };
  });
  const hasHead = layers.length === 0 || dice.chance(0.2);
  return { weights, layers, valueHead: hasHead ? add(1, graph.ops[graph.hidden].width) : undefined };
}

class Sketch {
  readonly ops: Op[] = [];
  /** Values before this one have another number of rows. */
  private firstUsable = 0;
  private isTower = false;

  constructor(
    private readonly dice: Dice,
    private readonly weights: NativeWeight[],
    private readonly featureWidth = 0,
  ) {}

  /** Often an earlier weight of that shape. */
  weight(shape: number[], frozen = this.dice.chance(0.15)): number {
    const tied = this.weights.findIndex(
      (other) => `${other.shape}` === `${shape}` && other.frozen === frozen,
    );
    if (tied >= 0 && this.dice.chance(0.3)) return tied;
    return this.weights.push({ name: `w${this.weights.length}`, shape, frozen }) - 1;
  }

  op(
    kind: string,
    width: number,
    inputs: number[],
    shapesOf: (width: number) => number[][] = () => [],
    given: Record<string, number | number[]> = {},
  ): number {
    const weights = shapesOf(width).map((shape) => this.weight(shape, kind === "route" || undefined));
    const attributes = Object.fromEntries(Object.entries(given).map(([key, value]) => [key, [value].flat()]));
    return this.ops.push({ kind, width, inputs, weights, attributes }) - 1;
  }

  tower(): NonNullable<NativeGraph["vision"]> {
    const { dice, ops } = this;
    const [channels, mergeSize] = [dice.int(1, 3), dice.int(1, 2)];
    this.isTower = true;
    this.op("pixels", channels * 4, []);
    this.op("patchPositions", channels * 4, [], (width) => [[dice.pick([1, 9]), width]]);
    for (let left = dice.int(0, 3); left > 0; left--) this.grow();
    const x = this.value();
    this.firstUsable = this.op("mergePatches", ops[x].width * mergeSize ** 2, [x]);
    const results = [this.firstUsable, this.linear(this.firstUsable, dice.pick(WIDTHS))];
    this.op("features", ops[results[0]].width + ops[results[1]].width, results);
    return { ops, channels, mergeSize, patchSize: 2, temporalPatchSize: 1, imageToken: 0 };
  }

  grow(): void {
    const { dice } = this;
    const x = this.value();
    const { width } = this.ops[x];
    const heads = this.divisorOf(width);
    const size = width / heads;
    const start = dice.int(0, size - 1);
    const length = dice.int(1, size - start);
    const steps = [
      () => this.linear(x, dice.pick(WIDTHS)),
      () => this.op(dice.pick(["add", "silu", "geluTanh"]), width, [x, this.value(width)]),
      () => this.op(dice.pick(["gelu", "silu"]), width, [x]),
      () =>
        this.op("clampedSwiglu", width, [x, this.value(width)], undefined, { steepness: 1.7, limit: 0.3 }),
      () =>
        this.op("norm", width, [x], () => this.orBiased([size], [size]), { epsilon: 1e-5, centred: start }),
      () => this.op("slice", length, [x], undefined, { start, width: length }),
      () => this.op("sliceHeads", heads * length, [x], undefined, { heads, start, width: length }),
      () => this.op("joinHeads", 2 * width, [x, this.value(width)], undefined, { heads }),
      () => this.headLinear(x, heads, size),
      () => this.rope(this.linear(x, 12)),
      () => this.experts(x, width),
      () => this.attention(x, heads, size),
      () => this.attention(x, heads, size),
      () => this.placeImages(x),
    ];
    if (width > WIDEST) this.linear(x, dice.pick(WIDTHS));
    else dice.pick(steps)();
  }

  /** A recent value, of this width if one is given. */
  private value(width?: number): number {
    const ids = [...this.ops.keys()].slice(this.firstUsable);
    if (width) return this.dice.pick(ids.filter((id) => this.ops[id].width === width));
    return this.dice.pick(ids.slice(this.dice.chance(0.7) ? -1 : 0));
  }

  private divisorOf(width: number): number {
    return this.dice.pick([1, 2, 3, 4, 8, 33].filter((count) => width % count === 0));
  }

  private orBiased(shape: number[], bias: number[]): number[][] {
    return this.dice.chance(0.5) ? [shape] : [shape, bias];
  }

  private linear(x: number, outputs: number): number {
    return this.op("linear", outputs, [x], () => this.orBiased([outputs, this.ops[x].width], [outputs]));
  }

  private headLinear(x: number, heads: number, size: number): number {
    const [start, other, transposed] = [this.dice.int(0, 9), this.dice.pick([1, 5, 64]), this.dice.int(0, 1)];
    const [rows, columns] = transposed ? [size, other] : [other, size];
    const shape = [heads * (start + rows + this.dice.int(0, 2)), columns];
    return this.op("headLinear", heads * other, [x], () => [shape], { heads, start, rows, transposed });
  }

  private rope(x: number): number {
    const { dice } = this;
    const pairs = dice.pick([1, 3, 6]);
    const axes = (this.isTower || dice.chance(0.3)) && { axes: dice.times(pairs, () => dice.int(0, 2)) };
    const inverseFrequencies = dice.times(pairs, dice.next);
    const angles = this.op("ropeAngles", 2 * pairs, [], undefined, { inverseFrequencies, scale: 1, ...axes });
    return this.op("rope", 12, [x, angles], undefined, { interleaved: dice.int(0, 1) });
  }

  private experts(x: number, width: number): number {
    const { dice } = this;
    const groups = dice.int(1, 3);
    const [perGroup, keptGroups] = [dice.int(2, 4), dice.int(1, groups)];
    const [experts, topK] = [groups * perGroup, dice.int(1, Math.min(3, perGroup * keptGroups))];
    const routing = {
      topK,
      groups,
      keptGroups,
      sigmoid: dice.int(0, 1),
      normalise: dice.int(0, 1),
      scale: 1,
    };
    const bias = () => (dice.chance(0.5) ? [[experts]] : []);
    const routes = this.op("route", 2 * topK, [this.linear(x, experts)], bias, routing);
    const project = (from: number, inputs: number, outputs: number) =>
      this.op("expertLinear", topK * outputs, [from, routes], () =>
        this.orBiased([experts * outputs, inputs], [experts * outputs]),
      );
    const inner = dice.pick([3, 17, 64]);
    return this.op("combine", width, [project(project(x, width, inner), inner, width), routes]);
  }

  private attention(x: number, heads: number, headSize: number): number {
    const { dice } = this;
    const width = heads * headSize;
    const attributes = { headSize, scale: 0.5 };
    if (this.isTower)
      return this.op("imageAttention", width, [x, this.value(width), x], undefined, attributes);
    const key = this.linear(x, this.divisorOf(heads) * headSize);
    const sinks = () => (dice.chance(0.3) ? [[heads]] : []);
    const window = dice.chance(0.4) && { window: dice.pick([1, 2, 17]) };
    const inputs = [x, key, this.value(this.ops[key].width)];
    return this.op("attention", width, inputs, sinks, { ...attributes, ...window });
  }

  private placeImages(x: number): number {
    const { dice, featureWidth } = this;
    if (featureWidth === 0) return x;
    const width = dice.int(1, Math.min(featureWidth, WIDEST));
    const attributes = { start: dice.int(0, featureWidth - width), replaces: dice.int(0, 1) };
    return this.op("placeImages", width, [this.linear(x, width)], undefined, attributes);
  }
}
