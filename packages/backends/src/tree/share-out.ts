import type { MaskedSequence, TokenGradients, TokenScores } from "../../../core/src/index.js";
import type { Bounds } from "../bounds.js";
import { NONE } from "../engine/nodes.js";
import { firstThat } from "../first-that.js";
import { PrefixTree } from "./prefix-tree.js";

/** Groups stay whole unless that leaves the busiest replica this many times the work. */
const WORST_IMBALANCE = 1.25;

/** One replica's part of a batch. */
export interface Part {
  readonly tree: PrefixTree;
  /** Each of its loss tokens' place among the batch's. Without them, it is the whole batch. */
  readonly outputs?: Int32Array;
}

/** A sequence, by the node that it ends at. */
interface Ending {
  readonly index: number;
  readonly node: number;
  readonly promptLength: number;
}

/**
 * Cuts a batch's tree, in depth-first order, into one run of sequences for each replica, so that the largest
 * has the fewest nodes. It depends on the batch alone. Some parts are empty if there are too few sequences.
 */
export function shareOut(sequences: readonly MaskedSequence[], bounds: Bounds, replicas: number): Part[] {
  const tree = new PrefixTree(sequences, bounds);
  if (replicas === 1) return [{ tree }];
  const endings = sequences
    .map(({ promptMask }, index) => ({
      index,
      node: tree.lastNodes[index],
      promptLength: promptMask.indexOf(false),
    }))
    .filter(({ node }) => node !== NONE)
    .sort((a, b) => a.node - b.node);
  const inGroups = bestRuns(tree, groupsOf(tree, endings), replicas);
  const singly = bestRuns(
    tree,
    endings.map((ending) => [ending]),
    replicas,
  );
  const { runs } = inGroups.most <= WORST_IMBALANCE * singly.most ? inGroups : singly;

  const starts = [0];
  for (const { promptMask } of sequences) {
    starts.push(promptMask.reduce((count, masked) => count + Number(!masked), starts[starts.length - 1]));
  }
  return Array.from({ length: replicas }, (_, replica) => {
    const own = (runs[replica] ?? []).map(({ index }) => index).sort((a, b) => a - b);
    const part = new PrefixTree(
      own.map((index) => sequences[index]),
      bounds,
    );
    const outputs = new Int32Array(part.outputCount);
    let next = 0;
    for (const index of own) for (let at = starts[index]; at < starts[index + 1]; at++) outputs[next++] = at;
    return { tree: part, outputs };
  });
}

/** The gradients of a part's loss tokens. */
export function gradientsOf({ outputs }: Part, all: TokenGradients): TokenGradients {
  if (!outputs) return all;
  const pick = (values: Float32Array) => Float32Array.from(outputs, (output) => values[output]);
  const { logprobs, entropy, values } = all;
  return { logprobs: pick(logprobs), entropy: entropy && pick(entropy), values: values && pick(values) };
}

/** The parts' scores, in the order of the batch. */
export function joinScores(parts: readonly Part[], scores: readonly TokenScores[]): TokenScores {
  if (parts.length === 1) return scores[0];
  const join = (kind: "logprobs" | "entropy" | "values") => {
    const all = new Float32Array(outputCountOf(parts));
    for (const [i, { outputs }] of parts.entries()) {
      for (const [at, value] of scores[i][kind]?.entries() ?? []) all[outputs?.[at] ?? at] = value;
    }
    return all;
  };
  return {
    logprobs: join("logprobs"),
    entropy: join("entropy"),
    ...(scores[0].values && { values: join("values") }),
    computedTokens: scores.reduce((sum, { computedTokens }) => sum + computedTokens, 0),
  };
}

/** The number of the batch's loss tokens. */
export function outputCountOf(parts: readonly Part[]): number {
  return parts.reduce((sum, { tree }) => sum + tree.outputCount, 0);
}

/** Neighbours are of one group if they share all of either's prompt. */
function groupsOf({ depths }: PrefixTree, endings: readonly Ending[]): Ending[][] {
  const groups: Ending[][] = [];
  for (const [i, ending] of endings.entries()) {
    const before = endings[i - 1];
    const shared = before && depths[ending.node] + 1 - (ending.node - before.node);
    if (before && shared >= Math.min(before.promptLength, ending.promptLength)) groups.at(-1)?.push(ending);
    else groups.push([ending]);
  }
  return groups;
}

function bestRuns({ depths, size }: PrefixTree, units: readonly Ending[][], replicas: number) {
  // A run has the path to its first ending, and every node that is numbered from there to its last.
  const nodesIn = ([first]: Ending[], unit: Ending[]) =>
    depths[first.node] + 1 + unit[unit.length - 1].node - first.node;
  const runsWithin = (most: number) => {
    const runs: Ending[][][] = [];
    for (const unit of units) {
      const run = runs.at(-1);
      if (run && nodesIn(run[0], unit) <= most) run.push(unit);
      else runs.push([unit]);
    }
    return runs;
  };
  const largestUnit = units.reduce((most, unit) => Math.max(most, nodesIn(unit, unit)), 0);
  const most = firstThat(largestUnit, size, (nodes) => runsWithin(nodes).length <= replicas);
  return { most, runs: runsWithin(most).map((run) => run.flat()) };
}
