import { randomUUID } from "node:crypto";
import {
  type AdapterRequest,
  type AdapterSource,
  type EnginePhaseProfile,
  InputError,
  type LoadOptions,
  type MaskedSequence,
  type ModelHandle,
  type ModelSource,
  type OptimizerStep,
  type PassLimits,
  type SampledToken,
  type SampleRequest,
  type SamplingStats,
  type TokenGradients,
  type TokenScores,
} from "../../../core/src/index.js";
import type { Sampler } from "../sampling/generation.js";
import { type Part, shareOut } from "../tree/share-out.js";
import type { Scorer } from "../tree/tree-runner.js";
import { Engine, type EngineDevice, type Tenant } from "./engine.js";
import type { ImageBounds } from "./image-layout.js";
import { restoreOptimizerState, saveOptimizerState } from "./optimizer-state.js";
import { withRetry } from "./replica.js";
import { saveAdapter, saveMerged, saveModel } from "./saving.js";

/** What the native engine can do on any device. */
export const ENGINE_CAPABILITIES = {
  constraints: true,
  entropy: true,
  exactLogprobs: true,
  adapters: true,
  values: true,
  quantization: true,
  images: true,
  ranks: true,
};

/** A model on the native engine, or an adapter on one. Sampling and training take turns on its weights. */
export class EngineModel implements ModelHandle, Sampler, Scorer {
  id: string = randomUUID();
  weightVersion = 0;
  readonly adapter: number;
  readonly givesValues: boolean;
  readonly tuning: string | undefined;
  readonly vocabSize: number;
  readonly contextLength: number;
  readonly maxBatchTokens: number;
  readonly maxRunningRequests: number;
  readonly vision: ImageBounds | undefined;
  readonly lost: AbortSignal | undefined;
  private closing: Promise<void> | undefined = undefined;

  /** Refuses a model that cannot fit before any of its weights are downloaded or read. */
  static async load(source: ModelSource, options: LoadOptions, device: EngineDevice): Promise<EngineModel> {
    const engine = await Engine.load(source, options, device);
    return new EngineModel(engine, engine.base);
  }

  private constructor(
    private readonly engine: Engine,
    private readonly tenant: Tenant,
    private readonly adapterSource?: AdapterSource,
  ) {
    this.adapter = tenant.weights.adapter;
    this.givesValues = adapterSource?.valueHead !== undefined || engine.source.graph.hasValueHead === true;
    this.tuning = engine.tuning;
    this.vocabSize = engine.vocabSize;
    this.contextLength = engine.contextLength;
    this.maxBatchTokens = engine.maxBatchTokens;
    this.maxRunningRequests = engine.maxRunningRequests;
    this.vision = engine.vision;
    this.lost = engine.native.lost;
  }

  async adapt(request: AdapterRequest): Promise<ModelHandle> {
    this.checkOpen();
    if (this.adapterSource) throw new Error("An adapter goes on a model, not on another adapter.");
    return new EngineModel(this.engine, await this.engine.attach(request), request.source);
  }

  sample(request: SampleRequest): AsyncIterable<readonly SampledToken[]> {
    return this.engine.router.stream(request, this);
  }

  checkCanSample(): void {
    this.checkOpen();
    if (this.givesValues) throw new InputError("A model with a value head gives scores, and cannot sample.");
  }

  score(sequences: readonly MaskedSequence[], limits: PassLimits = {}): Promise<TokenScores> {
    return this.exclusive(() => this.engine.runBatch(this, this.partsOf(sequences), limits));
  }

  backward(
    sequences: readonly MaskedSequence[],
    gradients: TokenGradients,
    limits: PassLimits = {},
  ): Promise<TokenScores> {
    return this.withGradients(async () => {
      const scores = await this.engine.runBatch(this, this.partsOf(sequences), limits, gradients);
      this.tenant.share.backward = 0;
      return scores;
    });
  }

  step(settings: OptimizerStep): Promise<{ gradNorm: number }> {
    const { engine, adapter } = this;
    return this.withGradients(async () => {
      const gradNorm = await engine.during("stepping", () =>
        withRetry(engine.replicas, () =>
          engine.native.step({ ...settings, step: this.weightVersion + 1 }, adapter),
        ),
      );
      if (!Number.isFinite(gradNorm)) {
        throw new Error(`The gradient's norm is ${gradNorm}, so the weights were left as they were.`);
      }
      this.tenant.share.step = 0;
      this.weightVersion++;
      await engine.forget(adapter);
      return { gradNorm };
    });
  }

  clearGradients(): Promise<void> {
    return this.exclusive(() => this.tenant.weights.clearGradients());
  }

  save(directory: string, options: { optimizer?: boolean; merged?: boolean } = {}): Promise<void> {
    const { engine, adapterSource } = this;
    const { weights } = this.tenant;
    return this.exclusive(async () => {
      if (!adapterSource) await saveModel(engine, directory);
      else await (options.merged ? saveMerged : saveAdapter)(engine, adapterSource, weights, directory);
      if (options.optimizer) await saveOptimizerState(weights, directory, this.weightVersion);
    });
  }

  restore(directory: string): Promise<void> {
    const { engine, tenant } = this;
    return this.exclusive(async () => {
      this.id = randomUUID();
      await engine.forget(this.adapter);
      this.weightVersion = await engine.during("stepping", () =>
        restoreOptimizerState(tenant.weights, directory),
      );
      tenant.share.step = 0;
    });
  }

  /** A model and its adapters have one record, which goes to whichever asks first. */
  takeProfile(): Promise<EnginePhaseProfile[]> {
    return this.exclusive(() => this.engine.native.takeProfile());
  }

  stats(): SamplingStats {
    return this.engine.router.stats();
  }

  close(): Promise<void> {
    const { engine } = this;
    if (!this.adapterSource) return engine.close();
    for (const { scheduler } of engine.replicas) scheduler.cancel(this);
    this.closing ??= engine.detach(this.tenant);
    return this.closing;
  }

  private checkOpen(): void {
    if (this.closing || this.engine.closed) throw new Error("The model is closed.");
  }

  private async exclusive<T>(job: () => Promise<T>): Promise<T> {
    this.checkOpen();
    return this.engine.exclusive(job);
  }

  /** A job that fails leaves no gradients, which would otherwise be added to the next batch's. */
  private withGradients<T>(job: () => Promise<T>): Promise<T> {
    return this.exclusive(() =>
      job().catch(async (error) => {
        await this.tenant.weights.clearGradients();
        throw error;
      }),
    );
  }

  private partsOf(sequences: readonly MaskedSequence[]): Part[] {
    // A value's own token is not read, so it needs no place in the context.
    const contextLength = this.contextLength + Number(this.givesValues);
    const bounds = { vocabSize: this.vocabSize, contextLength, vision: this.vision };
    return shareOut(sequences, bounds, this.engine.replicas.length);
  }
}
