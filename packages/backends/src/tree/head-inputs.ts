import type { Distribution, TokenGradients } from "../../../core/src/index.js";
import type { NativeQueries, NativeTargets, NativeValueQueries } from "../engine/addon.js";
import { NONE } from "../engine/nodes.js";
import { QueryList } from "../engine/queries.js";
import { sameSet } from "../engine/token-sets.js";
import type { PrefixTree } from "./prefix-tree.js";

/** What the head scores in one pass. `outputs` has each target's place among the batch's loss tokens. */
interface HeadInputs {
  readonly queries: NativeQueries;
  readonly targets: NativeTargets;
  readonly outputs: readonly number[];
}

/** One query for each distribution that a node's loss tokens were drawn from. `nodes` are a pass's rows. */
export function headInputs(
  tree: PrefixTree,
  nodes: readonly number[],
  vocabSize: number,
  gradients?: TokenGradients,
): HeadInputs {
  const queries = new QueryList(vocabSize);
  const first = [0];
  const outputs: number[] = [];
  for (let row = 0; row < nodes.length; row++) {
    const output = tree.firstOutputs[nodes[row]];
    if (output === NONE) continue;
    for (const group of tree.nextOutputs[output] === NONE ? [[output]] : byDistribution(tree, output)) {
      queries.add(row, tree.distributions[group[0]]);
      for (const member of group) outputs.push(member);
      first.push(outputs.length);
    }
  }
  const targets = {
    first: new Int32Array(first),
    tokens: new Int32Array(outputs.map((output) => tree.targets[output])),
    dLogprobs: gather(outputs, gradients, "logprobs"),
    dEntropy: gather(outputs, gradients, "entropy"),
  };
  return { queries: queries.toNative(), targets, outputs };
}

/** What a value head computes in one pass: a row for each loss token that a node comes before. */
export function valueInputs(
  tree: PrefixTree,
  nodes: readonly number[],
  gradients?: TokenGradients,
): { readonly queries: NativeValueQueries; readonly outputs: readonly number[] } {
  const rows: number[] = [];
  const outputs: number[] = [];
  for (const [row, node] of nodes.entries()) {
    for (let output = tree.firstOutputs[node]; output !== NONE; output = tree.nextOutputs[output]) {
      rows.push(row);
      outputs.push(output);
    }
  }
  return { queries: { rows: new Int32Array(rows), dValues: gather(outputs, gradients, "values") }, outputs };
}

/** It is empty in a forward pass, and zeros if the loss does not depend on that kind of score. */
function gather(
  outputs: readonly number[],
  gradients: TokenGradients | undefined,
  kind: keyof TokenGradients,
): Float32Array {
  const picked = new Float32Array(gradients ? outputs.length : 0);
  const all = gradients?.[kind];
  if (all) for (let target = 0; target < picked.length; target++) picked[target] = all[outputs[target]];
  return picked;
}

function byDistribution({ nextOutputs, distributions }: PrefixTree, firstOutput: number): number[][] {
  const groups: number[][] = [];
  for (let output = firstOutput; output !== NONE; output = nextOutputs[output]) {
    const group = groups.find(([member]) => isSame(distributions[member], distributions[output]));
    if (group) group.push(output);
    else groups.push([output]);
  }
  return groups;
}

/** Supports are compared by content: which are one object can depend on timing, and rounding must not. */
function isSame(a: Distribution, b: Distribution): boolean {
  return a.temperature === b.temperature && sameSet(a.support, b.support);
}
