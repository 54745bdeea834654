import type { LoadOptions, TokenGradients, TokenScores } from "../../../core/src/index.js";
import { type Activity, isOutOfMemory } from "../memory/advice.js";
import type { Allowance } from "../memory/allowance.js";
import { Turns } from "../memory/turns.js";
import type { BatchLimits } from "../sampling/batcher.js";
import { Scheduler } from "../sampling/scheduler.js";
import type { PrefixTree } from "../tree/prefix-tree.js";
import { type Scorer, type TreeLimits, TreeRunner } from "../tree/tree-runner.js";
import type { NativeReplica } from "./addon.js";
import { ImageStore } from "./image-store.js";
import { Lock } from "./lock.js";

/** What a replica takes from its engine. */
interface ReplicaHost {
  readonly options: LoadOptions;
  readonly vocabSize: number;
  readonly closed: boolean;
  during<T>(activity: Activity, work: () => Promise<T>, replicas: readonly Replica[]): Promise<T>;
}

/** One copy of a model that can run a pass: its lock, its scheduler and its caches. */
export class Replica {
  /** Whoever holds it may call the native model. */
  readonly lock = new Lock();
  readonly scheduler: Scheduler;
  readonly turns: Turns;
  /** It is undefined for a model that takes only text. */
  readonly images: ImageStore | undefined;
  private readonly trees: TreeRunner;

  constructor(
    native: NativeReplica,
    private readonly host: ReplicaHost,
    limits: BatchLimits,
    allowance: Allowance,
  ) {
    const { footprint, situation, samplingSlots } = allowance.budget;
    const { keptImageTokens, trainsTower } = footprint;
    this.images = situation.source.graph.vision && new ImageStore(native, keptImageTokens, trainsTower);
    this.scheduler = new Scheduler(
      (pass) =>
        host.during("sampling", () => this.turns.startSampling().then(() => pass.run(native, this.images)), [
          this,
        ]),
      this.lock,
      limits,
      samplingSlots,
    );
    const beforePass = host.options.interactive ? () => this.giveWay() : undefined;
    this.trees = new TreeRunner(native, host.vocabSize, this.images, beforePass);
    this.turns = new Turns(native, allowance, this.trees, () => this.scheduler.forgetPrefixes());
  }

  /** Call it under the lock. */
  async runTree(
    scorer: Scorer,
    tree: PrefixTree,
    limits: TreeLimits & { readonly checkpointing: boolean },
    gradients?: TokenGradients,
  ): Promise<TokenScores> {
    await this.turns.startScoring(tree, limits.checkpointing, limits.maxTokens);
    const run = () => this.trees.run(scorer, tree, limits, gradients);
    // A backward pass that fails has already added some of its gradients.
    return gradients ? run() : withRetry([this], run);
  }

  private async giveWay(): Promise<void> {
    await this.turns.interleave(() => this.scheduler.giveWay());
    if (this.host.closed) throw new Error("The model is closed.");
  }
}

/** Tries once more without the sampling caches. `work` must change nothing when it runs out of memory. */
export async function withRetry<T>(replicas: readonly Replica[], work: () => Promise<T>): Promise<T> {
  try {
    return await work();
  } catch (error) {
    if (!isOutOfMemory(error) || !replicas.some(({ turns }) => turns.canMakeRoom)) throw error;
    for (const { turns } of replicas) await turns.endSampling();
    return work();
  }
}
