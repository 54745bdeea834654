import { NONE, NodeList } from "../engine/nodes.js";
import type { PrefixTree } from "./prefix-tree.js";

/** One call of the engine on part of a tree. */
interface TreePass {
  readonly nodes: NodeList;
  /** The tree's number for each row, if this pass scores them. Otherwise it only caches keys and values. */
  readonly scored?: readonly number[];
}

/** The most that one pass may hold. */
export interface PieceLimits {
  readonly maxTokens: number;
  readonly maxSequences?: number;
  /** Replicas wait for each other in every pass, so each cuts its tree into as many pieces as the others. */
  readonly leastPieces?: number;
}

/** All of a tree that its need for memory depends on. */
export type TreeShape = Pick<PrefixTree, "size" | "longestPath">;

/** A cache is made this much larger than one tree needs, so that the next seldom needs another. */
export const CACHE_SLACK = 1.25;

/** The cache that `planPasses` needs: one piece, and the path above it. */
export function slotsNeeded(tree: TreeShape, { maxTokens }: PieceLimits): number {
  return Math.min(tree.size, maxTokens + tree.longestPath);
}

/**
 * Cuts a tree into pieces of consecutive nodes, and yields passes that score each node once.
 *
 * Descendants have higher numbers, so going `backward`, from the last piece to the first, a node runs only
 * after everything that attends to it has left its gradient in the node's slot. A piece's ancestors must be
 * cached before it runs, which costs them one extra forward pass.
 */
export function* planPasses(tree: PrefixTree, limits: PieceLimits, backward: boolean): Generator<TreePass> {
  const slots = new Slots(tree);
  const pieces = cut(tree, limits);
  for (const piece of backward ? pieces.reverse() : pieces) {
    const ancestors = ancestorsOf(tree, piece[0]);
    slots.keepOnly(ancestors.concat(piece));
    const missing = ancestors.filter((node) => !slots.has(node));
    for (let start = 0; start < missing.length; start += limits.maxTokens) {
      yield { nodes: slots.place(missing.slice(start, start + limits.maxTokens)) };
    }
    yield { nodes: slots.place(piece), scored: piece };
  }
}

/** Pieces of nearly equal size, since a small last one would run slowly. */
function cut(
  tree: PrefixTree,
  { maxTokens, maxSequences = Number.POSITIVE_INFINITY, leastPieces = 1 }: PieceLimits,
): number[][] {
  const size = Math.ceil(tree.size / Math.max(leastPieces, Math.ceil(tree.size / maxTokens)));
  const pieces: number[][] = [];
  let piece: number[] = [];
  let sequences = 0;
  for (let node = 0; node < tree.size; node++) {
    piece.push(node);
    sequences += tree.endings[node];
    if (piece.length === size || sequences >= maxSequences || node === tree.size - 1) {
      pieces.push(piece);
      piece = [];
      sequences = 0;
    }
  }
  return pieces;
}

/** From the root down. */
function ancestorsOf(tree: PrefixTree, node: number): number[] {
  const ancestors: number[] = [];
  for (let above = tree.parents[node]; above !== NONE; above = tree.parents[above]) ancestors.push(above);
  return ancestors.reverse();
}

/** Which cache slot holds which node. */
class Slots {
  /** Each is `NONE` where the other is missing. */
  private readonly slotOfNode: Int32Array;
  private readonly nodeInSlot: number[] = [];
  /** The lowest comes last and is handed out first, which keeps a path's slots close together. */
  private free: number[] = [];

  constructor(private readonly tree: PrefixTree) {
    this.slotOfNode = new Int32Array(tree.size).fill(NONE);
  }

  has(node: number): boolean {
    return this.slotOfNode[node] !== NONE;
  }

  keepOnly(nodes: readonly number[]): void {
    const { slotOfNode, nodeInSlot } = this;
    const kept = new Uint8Array(nodeInSlot.length);
    for (const node of nodes) if (this.has(node)) kept[slotOfNode[node]] = 1;
    this.free = [];
    for (let slot = nodeInSlot.length - 1; slot >= 0; slot--) {
      if (kept[slot]) continue;
      if (nodeInSlot[slot] !== NONE) slotOfNode[nodeInSlot[slot]] = NONE;
      nodeInSlot[slot] = NONE;
      this.free.push(slot);
    }
  }

  /** A node that is already cached keeps its slot, and with it the gradient gathered there. */
  place(nodes: readonly number[]): NodeList {
    const { slotOfNode, nodeInSlot } = this;
    const { tokens, parents, depths } = this.tree;
    const list = new NodeList();
    for (const node of nodes) {
      const slot = this.has(node) ? slotOfNode[node] : (this.free.pop() ?? nodeInSlot.length);
      slotOfNode[node] = slot;
      nodeInSlot[slot] = node;
      const parentSlot = parents[node] === NONE ? NONE : slotOfNode[parents[node]];
      list.add(tokens[node], depths[node], slot, parentSlot, this.tree.placeOf(node));
    }
    return list;
  }
}
