import type {
  AdapterRequest,
  LoadOptions,
  ModelSource,
  PassLimits,
  TokenGradients,
  TokenScores,
  WeightReader,
} from "../../../core/src/index.js";
import {
  type Activity,
  budgetWarning,
  isOutOfMemory,
  loadRefusal,
  shortage,
  treeRefusal,
} from "../memory/advice.js";
import { Allowance } from "../memory/allowance.js";
import { MemoryBudget } from "../memory/budget.js";
import type { DeviceNeeds } from "../memory/footprint.js";
import type { MemoryPool, WeightBytes } from "../memory/pool.js";
import { Router } from "../sampling/router.js";
import { gradientsOf, joinScores, outputCountOf, type Part } from "../tree/share-out.js";
import { checkGradients, type Scorer } from "../tree/tree-runner.js";
import { graphRefusal } from "./graph-refusal.js";
import type { ImageBounds } from "./image-layout.js";
import { Lock } from "./lock.js";
import type { PlacedModel } from "./placed-model.js";
import { Replica, withRetry } from "./replica.js";
import { valuesFrom, type WeightSet } from "./weight-set.js";

/** A device that the engine can put a model on, or several that work as one. */
export interface EngineDevice extends DeviceNeeds {
  readonly memory: MemoryPool;
  createModel(): PlacedModel | Promise<PlacedModel>;
}

/** Weights in the engine, and the memory that they have yet to take. */
export interface Tenant {
  readonly weights: WeightSet;
  readonly share: WeightBytes;
}

/** What a model and its adapters share: the native model, its replicas and its memory. */
export class Engine {
  readonly base: Tenant;
  readonly replicas: readonly Replica[];
  readonly router: Router;
  readonly vocabSize: number;
  readonly contextLength: number;
  readonly maxBatchTokens: number;
  readonly maxRunningRequests: number;
  /** It is undefined for a model that takes only text. */
  readonly vision: ImageBounds | undefined;
  /** It is settled while the model loads. */
  tuning: string | undefined = undefined;
  closed = false;
  private readonly shortPassTokens: number | undefined;
  /** Everything but sampling takes this first, so a job that lends a replica's lock lends it to sampling alone. */
  private readonly jobs = new Lock();
  private checkpointing: boolean;

  /** Refuses a model that cannot fit before any of its weights are downloaded or read. */
  static async load(source: ModelSource, options: LoadOptions, device: EngineDevice): Promise<Engine> {
    if (options.trainable && (options.quantize || options.adapters?.length)) {
      throw new Error("Only a model that is not trainable itself can be quantized or take adapters.");
    }
    let native: PlacedModel | undefined;
    let engine: Engine | undefined;
    try {
      native = await device.createModel();
      const availableBytes = device.memory.availableBytes();
      const budget = new MemoryBudget({ source, sizes: native.sizes, device, availableBytes }, options);
      if (!budget.fits) throw loadRefusal(budget, device.memory.models > 0);
      const warning = budgetWarning(budget);
      if (warning) options.onWarning?.(warning);
      engine = new Engine(native, source, budget.options, new Allowance(budget, device.memory));
      await engine.takeWeights();
      return engine;
    } catch (error) {
      if (engine) await engine.close();
      else await native?.close();
      throw graphRefusal(source, error);
    }
  }

  private constructor(
    readonly native: PlacedModel,
    readonly source: ModelSource,
    readonly options: LoadOptions,
    private readonly allowance: Allowance,
  ) {
    const { budget } = allowance;
    this.base = { weights: native.weights, share: allowance.own };
    this.vocabSize = source.graph.vocabSize;
    this.contextLength = budget.footprint.contextLength;
    this.maxBatchTokens = budget.maxBatchTokens;
    const { maxRunningRequests, shortPassTokens } = budget.situation.device;
    this.maxRunningRequests = maxRunningRequests * native.replicas.length;
    this.shortPassTokens = options.interactive ? Math.min(shortPassTokens, this.maxBatchTokens) : undefined;
    const { vision } = source.graph;
    this.vision = vision && { ...vision, maxImageTokens: budget.footprint.maxImageTokens };
    const limits = {
      maxBatchTokens: this.maxBatchTokens,
      maxRunningRequests,
      shortPassTokens: this.shortPassTokens,
    };
    this.replicas = native.replicas.map((replica) => new Replica(replica, this, limits, allowance));
    this.router = new Router(this.replicas.map(({ scheduler }) => scheduler));
    this.checkpointing = options.activationCheckpointing ?? false;
  }

  /** Adds an adapter. Requests that are running wait only while its weights are copied. */
  async attach(request: AdapterRequest): Promise<Tenant> {
    const { source, trainable } = request;
    const share = this.allowance.admit(request);
    let reader: WeightReader | undefined;
    let weights: WeightSet | undefined;
    try {
      weights = await this.exclusive(() => this.native.attach(source, trainable));
      reader = await source.openWeights();
      await this.fill(weights, reader, trainable);
      share.load = 0;
      return { weights, share };
    } catch (error) {
      if (weights) await this.detach({ weights, share });
      else this.allowance.dismiss(share);
      throw error;
    } finally {
      await reader?.close();
    }
  }

  detach({ weights: { adapter }, share }: Tenant): Promise<void> {
    return this.runJob(async () => {
      if (this.closed) return;
      for (const { scheduler } of this.replicas) scheduler.forgetPrefixesOf(adapter);
      this.allowance.dismiss(share);
      await this.native.detach(adapter);
    });
  }

  close(): Promise<void> {
    this.closed = true;
    for (const { scheduler } of this.replicas) scheduler.cancel();
    this.allowance.release();
    return this.runJob(() => this.native.close());
  }

  /** Sampling takes the lock for one pass at a time, so a job waits for at most one, once it is next. */
  exclusive<T>(job: () => Promise<T>): Promise<T> {
    return this.closed ? Promise.reject(new Error("The model is closed.")) : this.runJob(job);
  }

  /** Runs work that takes the device's memory. If there is too little, says which flag helps. */
  async during<T>(activity: Activity, work: () => Promise<T>, replicas = this.replicas): Promise<T> {
    try {
      return await work();
    } catch (error) {
      if (!isOutOfMemory(error)) throw error;
      // Whatever comes next, such as saving a checkpoint, gets all the room that there is.
      for (const { turns } of replicas) {
        await turns.endSampling();
        await turns.endScoring();
      }
      throw shortage(error, activity, this.allowance.budget, this.allowance.isShared);
    } finally {
      this.allowance.setWorkingBytes(Math.min(...this.replicas.map(({ turns }) => turns.heldBytes)));
    }
  }

  /** Drops what was computed with an adapter's weights, or with the model's own. Call it under the locks. */
  async forget(adapter: number): Promise<void> {
    for (const { scheduler, images } of this.replicas) {
      scheduler.forgetPrefixesOf(adapter);
      await images?.forgetIfTrained();
    }
  }

  /** Runs each replica's part of a batch. Call it under the locks. */
  async runBatch(
    scorer: Scorer,
    parts: readonly Part[],
    { maxTokens: asked, maxSequences, signal }: PassLimits,
    gradients?: TokenGradients,
  ): Promise<TokenScores> {
    if (gradients) checkGradients(gradients, outputCountOf(parts), scorer);
    const maxTokens = asked ?? (this.options.maxBatchTokens || this.shortPassTokens || this.maxBatchTokens);
    const { budget, isShared } = this.allowance;
    for (const { tree } of parts) {
      if (budget.holds(tree, this.checkpointing, maxTokens)) continue;
      if (!budget.holds(tree, budget.mayCheckpoint, maxTokens)) throw treeRefusal(budget, tree, isShared);
      // It changes no result. It stays on, since the cache keeps what this tree makes it take.
      await this.configure(true);
    }
    const leastPieces = Math.max(...parts.map(({ tree }) => Math.ceil(tree.size / maxTokens)));
    const limits = { maxTokens, maxSequences, signal, leastPieces, checkpointing: this.checkpointing };
    const run = (i: number) =>
      this.replicas[i].runTree(scorer, parts[i].tree, limits, gradients && gradientsOf(parts[i], gradients));
    return this.during("scoring", async () => {
      try {
        return joinScores(parts, await this.native.together(run));
      } finally {
        // The weights are gathered for all replicas at once, into this memory.
        if (budget.footprint.gatheredBytes > 0)
          for (const { turns } of this.replicas) await turns.endScoring();
      }
    });
  }

  private runJob<T>(job: () => T | Promise<T>): Promise<T> {
    const locks = this.replicas.map(({ lock }) => lock);
    return this.jobs.run(() => Lock.runWithAll(locks, job));
  }

  private async configure(activationCheckpointing: boolean): Promise<void> {
    await this.native.configure({ activationCheckpointing, adam8bit: this.options.adam8bit ?? false });
    this.checkpointing = activationCheckpointing;
  }

  private takeWeights(): Promise<void> {
    const { native, source, options, base } = this;
    return this.during("loading", async () => {
      await this.configure(this.checkpointing);
      if (options.quantize) await native.quantize();
      this.tuning = (await native.tune(options.tuning ?? "")) || undefined;
      const reader = await source.files.openWeights(source.graph);
      try {
        await base.weights.write(valuesFrom(reader));
      } finally {
        await reader.close();
      }
      base.share.load = 0;
      if (!options.scoresOnly) for (const { turns } of this.replicas) await turns.startSampling();
    });
  }

  private fill(weights: WeightSet, reader: WeightReader, trainable: boolean): Promise<void> {
    return this.exclusive(() =>
      this.during("loading", async () => {
        // A scoring cache that was made while nothing was trainable has no room for gradients.
        if (trainable) for (const { turns } of this.replicas) await turns.endScoring();
        await withRetry(this.replicas, () => weights.write(valuesFrom(reader)));
      }),
    );
  }
}
