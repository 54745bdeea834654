import type { NativeReplica } from "../engine/addon.js";
import type { TreeShape } from "../tree/passes.js";
import type { TreeRunner } from "../tree/tree-runner.js";
import type { MemoryBudget } from "./budget.js";

const NO_TREES = { size: 0, longestPath: 0, maxTokens: 0 };

/**
 * Makes room for sampling or for scoring, by taking the other's memory if the two do not fit together.
 * Call it under the model's lock.
 */
export class Turns {
  private hasSamplingCache = false;
  /** The scoring cache and the activations only grow, so they suit the largest of the trees so far. */
  private largest = NO_TREES;
  private scoringBytes = 0;
  private isMidTree = false;

  constructor(
    private readonly native: NativeReplica,
    private readonly allowance: { readonly budget: MemoryBudget },
    private readonly trees: TreeRunner,
    private readonly forgetPrefixes: () => void,
  ) {}

  /** What the two are known to have taken from the device. */
  get heldBytes(): number {
    const { samplingTurnBytes, fullPassBytes, headBytes, maxBatchTokens } = this.budget;
    const share = Math.min(1, this.trees.mostBackwardRows / maxBatchTokens);
    return (this.hasSamplingCache ? samplingTurnBytes : 0) + share * (fullPassBytes + headBytes);
  }

  /** Whether `endSampling` would give the device any memory. */
  get canMakeRoom(): boolean {
    return this.hasSamplingCache && this.budget.samplingTurnBytes > 0;
  }

  async startSampling(): Promise<void> {
    if (this.hasSamplingCache) return;
    if (!this.budget.holdsBesideSampling(this.scoringBytes)) await this.endScoring();
    await this.native.resetCache("sampling", this.budget.samplingSlots);
    this.hasSamplingCache = true;
  }

  async startScoring(tree: TreeShape, checkpointing: boolean, maxTokens: number): Promise<void> {
    const { budget, largest } = this;
    this.largest = {
      size: Math.max(largest.size, tree.size),
      longestPath: Math.max(largest.longestPath, tree.longestPath),
      maxTokens: Math.max(largest.maxTokens, maxTokens),
    };
    if (!budget.holds(this.largest, checkpointing, this.largest.maxTokens)) {
      await this.endScoring();
      this.largest = { size: tree.size, longestPath: tree.longestPath, maxTokens };
    }
    this.scoringBytes = budget.bytesFor(this.largest, checkpointing, this.largest.maxTokens);
    if (!budget.holdsBesideSampling(this.scoringBytes)) await this.endSampling();
  }

  /** Lets sampling run between two passes of a tree, if both have their memory. The tree keeps its own. */
  async interleave(sample: () => Promise<void>): Promise<void> {
    if (!this.hasSamplingCache) return;
    this.isMidTree = true;
    await sample();
    this.isMidTree = false;
  }

  /** Running requests prefill again. */
  async endSampling(): Promise<void> {
    if (!this.hasSamplingCache) return;
    this.hasSamplingCache = false;
    this.forgetPrefixes();
    await this.native.release("sampling");
  }

  async endScoring(): Promise<void> {
    if (this.isMidTree) return;
    this.largest = NO_TREES;
    this.scoringBytes = 0;
    await this.trees.release();
  }

  private get budget(): MemoryBudget {
    return this.allowance.budget;
  }
}
