import type { ModelGraph } from "./graph.js";
import { elementCount } from "./weights/safetensors.js";

/** How many numbers a model's weights hold. A tied weight counts once. */
export interface ParameterCounts {
  readonly total: number;
  /** What a token of text passes through: all but the tower and the experts that are not chosen. */
  readonly active: number;
  /** The vision tower's part of the total. */
  readonly vision: number;
}

/** Counts a graph's parameters. */
export function countParameters({ weights, ops, vision }: ModelGraph): ParameterCounts {
  const inTower = new Set(vision?.ops.flatMap((op) => op.weights));
  const sizes = weights.map(({ shape }) => elementCount(shape));
  const used = sizes.map((size, index) => (inTower.has(index) ? 0 : size));
  for (const op of ops.filter(({ kind }) => kind === "expertLinear")) {
    // The op gives the chosen experts' outputs, and a stack has a row for each output of every expert.
    for (const index of op.weights) used[index] = (sizes[index] / weights[index].shape[0]) * op.width;
  }
  const sum = (counts: number[]) => counts.reduce((a, b) => a + b, 0);
  return { total: sum(sizes), active: sum(used), vision: sum([...inTower].map((index) => sizes[index])) };
}
