import type { GraphOp, ModelGraph } from "../../../core/src/index.js";
import { evenParts, isSame, lengthOf, type Range, type Ranges, repeated, within } from "./ranges.js";

/** By rank, the columns of a value that it has or needs. */
export type Pieces = readonly Ranges[];

/** How the ranks cut a weight: by the first of its dimensions, by a matrix's columns, or not at all. */
export type Cut = { readonly rows: Pieces } | { readonly columns: Pieces } | "copied";

/** How the ranks compute an op. An input or weight that it does not list is whole, and put to one use by all. */
export interface OpSplit {
  /** The columns that each rank computes. Without them, each computes all. */
  readonly pieces?: Pieces;
  /** Each rank has a term of the output's sum. Only the first adds the bias. */
  readonly isPartial?: boolean;
  readonly inputs?: readonly (Pieces | undefined)[];
  readonly weights?: readonly Cut[];
  attributes?(rank: number): GraphOp["attributes"];
}

/** A graph that is being split. */
export interface Splitting {
  readonly graph: ModelGraph;
  readonly ranks: number;
  /** Cuts must then fall between NF4's blocks. */
  readonly isQuantized: boolean;
}

/** How an op gives just these columns, if it can. */
type Rule = (op: GraphOp, pieces: Pieces, splitting: Splitting) => OpSplit | undefined;

/** `nf4::kBlock` in native/engine/nf4.h. */
export const NF4_BLOCK = 64;
/** Tensor cores want sides that are multiples of this. */
const FAST_MULTIPLE = 8;
const ACTIVATIONS = ["silu", "geluTanh", "gelu", "clampedSwiglu"];

const pointwise: Rule = (op, pieces) => ({ inputs: op.inputs.map(() => pieces) });

/** An op on each head alone, whose weight if it has one has rows for each. */
const perHead: Rule = (op, pieces, { graph }) => {
  const [heads] = op.attributes.heads;
  const own = headsIn(pieces, op.width / heads);
  if (!own) return undefined;
  const of = (width: number) => scaled(own, width / heads);
  return {
    inputs: op.inputs.map((input) => of(graph.ops[input].width)),
    weights: op.weights.map((weight) => ({ rows: of(graph.weights[weight].shape[0]) })),
    attributes: (rank) => ({ heads: [own[rank][1] - own[rank][0]] }),
  };
};

const RULES: Readonly<Record<string, Rule>> = {
  ...Object.fromEntries(ACTIVATIONS.map((kind) => [kind, pointwise])),
  sliceHeads: perHead,
  joinHeads: perHead,
  headLinear: perHead,

  linear: (op, pieces, splitting) => ({
    inputs: [allOf(op.inputs[0], splitting)],
    weights: op.weights.map(() => ({ rows: pieces })),
  }),

  expertLinear(op, pieces, splitting) {
    const { graph } = splitting;
    const slots = graph.ops[op.inputs[1]].width / 2;
    const outputs = op.width / slots;
    const own = pieces.map((ranges) => within(ranges, [0, outputs]));
    if (!own.every((ranges, rank) => isSame(repeated(ranges, slots, outputs), pieces[rank])))
      return undefined;
    const experts = graph.weights[op.weights[0]].shape[0] / outputs;
    const rows = own.map((ranges) => repeated(ranges, experts, outputs));
    return { inputs: [allOf(op.inputs[0], splitting)], weights: op.weights.map(() => ({ rows })) };
  },

  slice: ({ attributes: { start } }, pieces) => ({
    inputs: [pieces.map((ranges) => ranges.map(([from, to]) => [from + start[0], to + start[0]]))],
  }),

  norm: (op, pieces, { graph }) =>
    headsIn(pieces, graph.weights[op.weights[0]].shape[0]) && {
      inputs: [pieces],
      weights: op.weights.map(() => "copied"),
    },

  rope: (op, pieces, { graph }) => headsIn(pieces, graph.ops[op.inputs[1]].width) && { inputs: [pieces] },

  attention(op, pieces, { graph }) {
    const [headSize] = op.attributes.headSize;
    const own = headsIn(pieces, headSize);
    if (!own) return undefined;
    const group = op.width / graph.ops[op.inputs[1]].width;
    const keyHeads = own.map(([first, end]): Range => [Math.floor(first / group), Math.ceil(end / group)]);
    const keys = scaled(keyHeads, headSize);
    return { inputs: [pieces, keys, keys], weights: op.weights.map(() => ({ rows: scaled(own, 1) })) };
  },
};

/** How to compute an op of which the ranks need these pieces, or else all. */
export function splitOp(op: GraphOp, pieces: Pieces | undefined, splitting: Splitting): OpSplit {
  const split = pieces && RULES[op.kind]?.(op, pieces, splitting);
  if (split) return { ...split, pieces };
  return (op.kind === "embed" ? splitEmbedding(op, splitting) : splitProjection(op, splitting)) ?? {};
}

/** Nearly equal shares of a width or a vocabulary. It is undefined if some rank would get none. */
export function equalShares(count: number, ranks: number, inBlocks = false): Pieces | undefined {
  if (inBlocks && count % NF4_BLOCK !== 0) return undefined;
  const block = inBlocks ? NF4_BLOCK : count < FAST_MULTIPLE * ranks ? 1 : FAST_MULTIPLE;
  const parts = evenParts(count, ranks, block);
  return parts.every((part) => lengthOf(part) > 0) ? parts : undefined;
}

function splitEmbedding(op: GraphOp, { graph, ranks }: Splitting): OpSplit | undefined {
  const [vocabulary] = graph.weights[op.weights[0]].shape;
  const rows = op.attributes.byPosition[0] ? undefined : equalShares(vocabulary, ranks);
  if (!rows) return undefined;
  const attributes = (rank: number) => ({ first: [rows[rank][0][0]], vocabulary: [vocabulary] });
  return { isPartial: true, weights: [{ rows }], attributes };
}

/** The linear layer that ends an attention or an MLP. It is where the demand for pieces starts. */
function splitProjection(op: GraphOp, { graph, ranks, isQuantized }: Splitting): OpSplit | undefined {
  if (op.kind !== "linear" && op.kind !== "expertLinear") return undefined;
  const [, inputs] = graph.weights[op.weights[0]].shape;
  let source = graph.ops[op.inputs[0]];
  const slots = source.width / inputs;
  while (RULES[source.kind] === perHead) source = graph.ops[source.inputs[0]];
  let columns: Pieces | undefined;
  if (ACTIVATIONS.includes(source.kind)) columns = equalShares(inputs, ranks, isQuantized);
  if (source.kind === "attention" && inputs % ranks === 0) columns = evenParts(inputs, ranks, 1);
  if (!columns) return undefined;
  const pieces = columns.map((ranges) => repeated(ranges, slots, inputs));
  return { isPartial: true, inputs: [pieces], weights: [{ columns }, "copied"] };
}

function allOf(op: number, { graph, ranks }: Splitting): Pieces {
  return Array.from({ length: ranks }, () => [[0, graph.ops[op].width]]);
}

/** Each rank's run of heads, if the pieces are such. */
function headsIn(pieces: Pieces, headSize: number): Range[] | undefined {
  const isRun = (ranges: Ranges) => ranges.length === 1 && ranges[0].every((edge) => edge % headSize === 0);
  return pieces.every(isRun) ? pieces.map(([[start, end]]) => [start / headSize, end / headSize]) : undefined;
}

function scaled(heads: readonly Range[], size: number): Pieces {
  return heads.map(([first, end]) => [[first * size, end * size]]);
}
