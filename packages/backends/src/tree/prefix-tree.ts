import { type Distribution, InputError, type MaskedSequence } from "../../../core/src/index.js";
import { type Bounds, checkSequence } from "../bounds.js";
import { ImageLayout, type Place } from "../engine/image-layout.js";
import { NONE } from "../engine/nodes.js";

const PLAIN: Distribution = { temperature: 1 };
const ROOT = 0;

/**
 * A batch as a tree with a node for each distinct prefix, numbered depth first in the sequences' order.
 * A sequence's last loss token and what follows it predict nothing, so they get no nodes.
 * It is kept in flat arrays, since a GPU waits while it is built.
 */
export class PrefixTree {
  readonly tokens: Int32Array;
  readonly parents: Int32Array;
  readonly depths: Int32Array;
  /** By node, the number of sequences that end at it. */
  readonly endings: Int32Array;
  /** By sequence, the node that it ends at, or `NONE` if it has no loss token. */
  readonly lastNodes: Int32Array;
  /** An output is a place among the batch's loss tokens. By node, the first that it predicts, or `NONE`. */
  readonly firstOutputs: Int32Array;
  /** By output: the next that its node predicts, its token, and the distribution that it was drawn from. */
  readonly nextOutputs: Int32Array;
  readonly targets: number[] = [];
  readonly distributions: Distribution[] = [];
  readonly longestPath: number;
  /** By sequence, its images if it has any, and by node, the first sequence that goes through it. */
  private readonly layouts: (ImageLayout | undefined)[];
  private readonly owners: Int32Array;
  /** The number that stands in the trie for an image's first token. They are negative. */
  private readonly imageNumbers = new Map<string, number>();

  constructor(sequences: readonly MaskedSequence[], bounds: Bounds) {
    for (const [index, sequence] of sequences.entries()) checkSequence(sequence, bounds, `Sequence ${index}`);
    this.layouts = sequences.map((sequence, index) => layoutOf(sequence, bounds, `Sequence ${index}`));
    const lengths = sequences.map(({ promptMask }) => Math.max(0, promptMask.lastIndexOf(false)));
    this.longestPath = lengths.reduce((a, b) => Math.max(a, b), 0);
    const trie = new Trie(lengths.reduce((a, b) => a + b, 0));
    const predictors: number[] = [];
    const owners = new Int32Array(trie.tokens.length);
    const ends = sequences.map((sequence, index) => {
      const firstNew = trie.size;
      const end = this.insert(trie, sequence, this.layouts[index], lengths[index], predictors);
      owners.fill(index, firstNew, trie.size);
      return end;
    });

    const nodes = trie.numberDepthFirst();
    const size = trie.size - 1;
    this.tokens = new Int32Array(size);
    this.parents = new Int32Array(size);
    this.depths = new Int32Array(size);
    this.owners = new Int32Array(size);
    for (let branch = ROOT + 1; branch < trie.size; branch++) {
      const node = nodes[branch];
      const parent = nodes[trie.parents[branch]];
      this.parents[node] = parent;
      this.depths[node] = parent === NONE ? 0 : this.depths[parent] + 1;
      this.owners[node] = owners[branch];
      this.tokens[node] = sequences[owners[branch]].tokens[this.depths[node]];
    }
    this.lastNodes = Int32Array.from(ends, (end) => nodes[end]);
    this.endings = new Int32Array(size);
    for (const end of ends) if (end !== ROOT) this.endings[nodes[end]]++;
    this.firstOutputs = new Int32Array(size).fill(NONE);
    this.nextOutputs = new Int32Array(predictors.length);
    for (let output = predictors.length - 1; output >= 0; output--) {
      const node = nodes[predictors[output]];
      this.nextOutputs[output] = this.firstOutputs[node];
      this.firstOutputs[node] = output;
    }
  }

  get size(): number {
    return this.tokens.length;
  }

  get outputCount(): number {
    return this.targets.length;
  }

  /** It is undefined unless the node is at or after an image. */
  placeOf(node: number): Place | undefined {
    return this.layouts[this.owners[node]]?.placeOf(this.depths[node]);
  }

  private numberOf(imageKey: string): number {
    const number = this.imageNumbers.get(imageKey) ?? -1 - this.imageNumbers.size;
    this.imageNumbers.set(imageKey, number);
    return number;
  }

  /** Returns the sequence's last branch, and adds to `predictors` the one before each loss token. */
  private insert(
    trie: Trie,
    sequence: MaskedSequence,
    images: ImageLayout | undefined,
    length: number,
    predictors: number[],
  ): number {
    const { tokens, promptMask, distributions } = sequence;
    let branch = ROOT;
    for (let next = 1; next <= length; next++) {
      const imageKey = images?.keyAt(next - 1);
      branch = trie.child(branch, imageKey === undefined ? tokens[next - 1] : this.numberOf(imageKey));
      if (promptMask[next]) continue;
      predictors.push(branch);
      this.targets.push(tokens[next]);
      this.distributions.push(distributions?.[next] ?? PLAIN);
    }
    return branch;
  }
}

/** The tree while it grows. Its branches are numbered as they are added, after a root that has no token. */
class Trie {
  size = 1;
  readonly tokens: Int32Array;
  readonly parents: Int32Array;
  /** Most branches have one child, which needs no map. `ROOT` here means none. */
  private readonly firstChildren: Int32Array;
  private readonly otherChildren = new Map<number, number>();

  constructor(capacity: number) {
    this.tokens = new Int32Array(capacity + 1);
    this.parents = new Int32Array(capacity + 1);
    this.firstChildren = new Int32Array(capacity + 1);
  }

  child(parent: number, token: number): number {
    if (this.firstChildren[parent] === ROOT) this.firstChildren[parent] = this.add(parent, token);
    const first = this.firstChildren[parent];
    if (this.tokens[first] === token) return first;
    const key = token * this.tokens.length + parent;
    const child = this.otherChildren.get(key) ?? this.add(parent, token);
    this.otherChildren.set(key, child);
    return child;
  }

  /** Each branch's place in a depth-first walk that takes older children first. The root's is `NONE`. */
  numberDepthFirst(): Int32Array {
    const { size, parents } = this;
    const descendants = new Int32Array(size);
    for (let branch = size - 1; branch > ROOT; branch--)
      descendants[parents[branch]] += 1 + descendants[branch];
    const places = new Int32Array(size).fill(NONE);
    const placedBelow = new Int32Array(size);
    for (let branch = ROOT + 1; branch < size; branch++) {
      const parent = parents[branch];
      places[branch] = places[parent] + 1 + placedBelow[parent];
      placedBelow[parent] += 1 + descendants[branch];
    }
    return places;
  }

  private add(parent: number, token: number): number {
    this.tokens[this.size] = token;
    this.parents[this.size] = parent;
    return this.size++;
  }
}

function layoutOf(
  { tokens, promptMask, images }: MaskedSequence,
  bounds: Bounds,
  name: string,
): ImageLayout | undefined {
  if (!images?.length) return undefined;
  const layout = new ImageLayout(tokens, images, bounds.vision, name);
  if (promptMask.some((masked, position) => !masked && layout.placeOf(position)?.inImage)) {
    throw new InputError(`${name} has a loss on a token of an image.`);
  }
  return layout;
}
