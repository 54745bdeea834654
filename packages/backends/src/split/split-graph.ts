import { type GraphOp, InputError, type ModelGraph } from "../../../core/src/index.js";
import type { NativeGraph } from "../engine/addon.js";
import { lengthOf, unionOf } from "./ranges.js";
import { RankOps } from "./rank-ops.js";
import { equalShares, NF4_BLOCK, type OpSplit, type Pieces, type Splitting, splitOp } from "./rules.js";
import { WeightShares } from "./shares.js";

/** A graph, shared out among the ranks of one replica. */
export interface SplitGraph {
  /** By rank. Each has all of the graph's weights, in their order, at the size of its own shares. */
  readonly graphs: readonly NativeGraph[];
  readonly shares: WeightShares;
}

/**
 * Tensor parallelism (Shoeybi et al., 2019, arXiv:1909.08053) for any graph. The linear layer that ends an
 * attention or an MLP asks each rank for a piece of its input. That demand travels back through the ops that
 * can work on pieces, until it meets the linear layers that can give them. All else is repeated on each rank.
 */
export function splitGraph(graph: ModelGraph, ranks: number, isQuantized = false): SplitGraph {
  const shares = new WeightShares(graph.weights, ranks);
  if (ranks === 1) return { graphs: [graph], shares };
  checkHeads(graph, ranks);
  const splits = planSplits({ graph, ranks, isQuantized });
  for (const [id, { weights }] of graph.ops.entries()) {
    for (const [i, weight] of weights.entries()) shares.use(weight, splits[id].weights?.[i]);
  }
  for (const weight of graph.vision?.ops.flatMap((op) => op.weights) ?? []) shares.use(weight, undefined);
  const vocabulary = graph.hasValueHead ? undefined : equalShares(graph.vocabSize, ranks);
  shares.use(graph.head, vocabulary && { rows: vocabulary });

  const graphs = Array.from({ length: ranks }, (_, rank): NativeGraph => {
    const own = new RankOps(graph.ops, splits, rank);
    const hidden = own.whole(graph.hidden);
    const weights = shares.weightsOf(rank);
    return { ...graph, weights, ops: own.ops, hidden, headShares: vocabulary?.map(lengthOf) };
  });
  return { graphs, shares };
}

/** Refuses shares that would quantize to other numbers than the whole weights do. */
export function checkNf4Blocks({ ops, weights }: ModelGraph, shares: WeightShares): void {
  const linear = ops.filter(({ kind }) => ["linear", "headLinear", "expertLinear"].includes(kind));
  for (const index of linear.map((op) => op.weights[0]).filter((index) => !weights[index].auxiliary)) {
    const { name, shape } = weights[index];
    const [height, width] = shape;
    for (let rank = 0; rank < shares.ranks; rank++) {
      const { rows, columns } = shares.shareOf(index, rank);
      const rowEdges = rows.flat().flatMap((row) => (row < height ? row * width : []));
      const edges = lengthOf(columns) < width ? [width, ...columns.flat()] : rowEdges;
      if (edges.every((edge) => edge % NF4_BLOCK === 0)) continue;
      throw new InputError(
        `--tp-size ${shares.ranks} would cut ${name} within NF4's blocks of ${NF4_BLOCK} numbers. ` +
          "Use a smaller --tp-size, or leave out --quantize.",
      );
    }
  }
}

/** From the last op to the first, since what an op computes follows from what its readers need. */
function planSplits(splitting: Splitting): OpSplit[] {
  const { ops, hidden } = splitting.graph;
  const demands = ops.map((_, id): (Pieces | undefined)[] => (id === hidden ? [undefined] : []));
  const splits: OpSplit[] = [];
  for (let id = ops.length - 1; id >= 0; id--) {
    splits[id] = splitOp(ops[id], piecesFor(ops[id], demands[id]), splitting);
    for (const [i, input] of ops[id].inputs.entries()) demands[input].push(splits[id].inputs?.[i]);
  }
  return splits;
}

/** What each rank must have for all of these readers. It is undefined if that is the whole. */
function piecesFor({ width }: GraphOp, demands: readonly (Pieces | undefined)[]): Pieces | undefined {
  const wanted = demands.filter((demand) => demand !== undefined);
  if (wanted.length === 0 || wanted.length < demands.length) return undefined;
  const pieces = wanted[0].map((_, rank) => unionOf(wanted.flatMap((demand) => demand[rank])));
  return pieces.some((ranges) => lengthOf(ranges) === width) ? undefined : pieces;
}

function checkHeads({ ops }: ModelGraph, ranks: number): void {
  const layers = ops
    .filter(({ kind }) => kind === "attention")
    .map(({ width, inputs, attributes }) =>
      [width, ops[inputs[1]].width].map((n) => n / attributes.headSize[0]),
    );
  const suits = (size: number, [heads, keyHeads]: number[]) =>
    heads % size === 0 && (keyHeads % size === 0 || size % keyHeads === 0);
  const unsuited = layers.find((layer) => !suits(ranks, layer));
  if (!unsuited) return;
  const [heads, keyHeads] = unsuited;
  const sizes = Array.from({ length: heads }, (_, i) => i + 1);
  const usable = sizes.filter((size) => layers.every((layer) => suits(size, layer)));
  const reason =
    heads % ranks === 0
      ? `neither divides the model's ${keyHeads} key heads nor is a multiple of them`
      : `does not divide the model's ${heads} attention heads`;
  throw new InputError(`--tp-size ${ranks} ${reason}. Use one of ${usable.join(", ")}.`);
}
