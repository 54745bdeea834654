import type { TokenGradients, TokenScores } from "../../../core/src/index.js";
import type { NativeNodes, NativeReplica } from "../engine/addon.js";
import type { ImageStore } from "../engine/image-store.js";
import type { ImageRun } from "../engine/nodes.js";
import { headInputs, valueInputs } from "./head-inputs.js";
import { CACHE_SLACK, type PieceLimits, planPasses, slotsNeeded } from "./passes.js";
import type { PrefixTree } from "./prefix-tree.js";

/** The weights that a tree is scored with: a model's own, or those with one of its adapters. */
export interface Scorer {
  readonly adapter: number;
  readonly givesValues: boolean;
}

/** How a tree is cut, and what ends it between two passes. */
export type TreeLimits = PieceLimits & { readonly signal?: AbortSignal };

type Scores = Omit<TokenScores, "computedTokens">;

/** A pass that has been laid out. It puts its results in the batch's scores. */
interface ReadyPass {
  readonly backwardRows: number;
  readonly nodes: NativeNodes;
  readonly imageRuns: readonly ImageRun[];
  run(scores: Scores): Promise<void>;
}

/** Scores prefix trees, and runs them backward, a piece at a time. */
export class TreeRunner {
  /** The most nodes that one pass has taken backward, since the last `release`. */
  mostBackwardRows = 0;
  private cacheSlots = 0;

  constructor(
    private readonly native: NativeReplica,
    private readonly vocabSize: number,
    private readonly images: ImageStore | undefined,
    /** A pass leaves nothing for the next but its cache and the gradients, so sampling may run here. */
    private readonly beforePass?: () => Promise<void>,
  ) {}

  async run(
    scorer: Scorer,
    tree: PrefixTree,
    limits: TreeLimits,
    gradients?: TokenGradients,
  ): Promise<TokenScores> {
    const count = tree.outputCount;
    const scores: Scores = {
      logprobs: new Float32Array(count),
      entropy: new Float32Array(count),
      ...(scorer.givesValues && { values: new Float32Array(count) }),
    };
    try {
      await this.reserve(slotsNeeded(tree, limits));
      const passes = this.prepare(scorer, tree, limits, gradients);
      for (let pass = passes.next().value; pass; ) {
        await this.beforePass?.();
        limits.signal?.throwIfAborted();
        const { backwardRows, nodes, imageRuns, run } = pass;
        if (this.images) nodes.imageRuns = await this.images.prepare(imageRuns, "scoring");
        const start = () => run(scores);
        const running = this.images && backwardRows > 0 ? this.images.backward(imageRuns, start) : start();
        try {
          // The device would otherwise wait while the next pass is laid out.
          pass = passes.next().value;
        } finally {
          await running;
          this.mostBackwardRows = Math.max(this.mostBackwardRows, backwardRows);
        }
      }
    } catch (error) {
      // Gradients may be left in the cache's slots, so the next tree gets a new one.
      this.cacheSlots = 0;
      await this.images?.dropGradients();
      throw error;
    }
    return { ...scores, computedTokens: tree.size };
  }

  /** Gives the cache and the activations back to the device. */
  async release(): Promise<void> {
    this.cacheSlots = 0;
    this.mostBackwardRows = 0;
    await this.native.release("scoring");
  }

  private async reserve(slots: number): Promise<void> {
    if (slots <= this.cacheSlots) return;
    this.cacheSlots = Math.ceil(slots * CACHE_SLACK);
    await this.native.resetCache("scoring", this.cacheSlots);
  }

  private *prepare(
    { adapter, givesValues }: Scorer,
    tree: PrefixTree,
    limits: PieceLimits,
    gradients?: TokenGradients,
  ): Generator<ReadyPass, undefined> {
    for (const pass of planPasses(tree, limits, gradients !== undefined)) {
      const backward = gradients !== undefined && pass.scored !== undefined;
      const nodes = pass.nodes.toNative();
      const { imageRuns } = pass.nodes;
      const backwardRows = backward ? nodes.tokens.length : 0;
      if (givesValues) {
        const { queries, outputs } = valueInputs(tree, pass.scored ?? [], gradients);
        const run = async (scores: Scores) =>
          scatter({ values: await this.native.values(nodes, queries, backward, adapter) }, outputs, scores);
        yield { backwardRows, nodes, imageRuns, run };
      } else {
        const { queries, targets, outputs } = headInputs(tree, pass.scored ?? [], this.vocabSize, gradients);
        const run = async (scores: Scores) =>
          scatter(await this.native.score(nodes, queries, targets, backward, adapter), outputs, scores);
        yield { backwardRows, nodes, imageRuns, run };
      }
    }
  }
}

function scatter(results: Partial<Scores>, outputs: readonly number[], scores: Scores): void {
  for (const kind of ["logprobs", "entropy", "values"] as const) {
    const [from, to] = [results[kind], scores[kind]];
    if (from && to)
      for (let target = 0; target < outputs.length; target++) to[outputs[target]] = from[target];
  }
}

/** Throws unless these suit a batch of `count` loss tokens. */
export function checkGradients(
  { logprobs, entropy, values }: TokenGradients,
  count: number,
  scorer: Scorer,
): void {
  if (scorer.givesValues !== (values !== undefined)) {
    throw new Error("A model with a value head takes gradients for its values, and no other model does.");
  }
  if ((values ? [values] : [logprobs, entropy]).some((given) => given && given.length !== count)) {
    throw new Error(`The batch has ${count} loss tokens, and needs a gradient for each.`);
  }
}
