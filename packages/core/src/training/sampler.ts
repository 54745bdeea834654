import { withAnySignal } from "../concurrency/signals.js";
import type { SamplingParams } from "../contracts/chat.js";
import type { ModelChoice, Task } from "../contracts/plugins.js";
import { type EpisodeGroup, type RunEpisodesOptions, runEpisodes } from "../episodes/index.js";
import { parseOptions } from "../options/parse.js";
import type { Timer } from "../profile/timer.js";
import type { Proxy as ModelProxy } from "../proxy/proxy.js";
import { type RandomKey, randomKey } from "../random.js";
import type { Registry } from "../registry/index.js";
import { checkEpisodesCall, parseSampling, rolloutOptions, sessionOptions } from "./call-options.js";
import { HostedPolicy, notForHosted } from "./hosted-policy.js";
import type { ModelSet } from "./model-set.js";
import type { ResolvedTrainerOptions } from "./options.js";
import { type Prompt, type Rollout, sampleRollouts } from "./rollout-batch.js";
import { asRolloutSession, type RolloutSession } from "./rollout-session.js";
import type { TrainerSetup } from "./setup.js";

/** What `rolloutBatch` may be told. */
export interface RolloutOptions extends ModelChoice {
  readonly nSamples?: number;
  readonly sampling?: SamplingParams;
}

/** What sampling takes from its Trainer. */
export interface SamplerParts extends Pick<TrainerSetup, "maxBodyBytes" | "maxJsonDepth"> {
  readonly models: ModelSet | HostedPolicy;
  readonly options: ResolvedTrainerOptions;
  readonly registry: Registry;
  /** Aborts when the Trainer closes. */
  readonly signal: AbortSignal;
  readonly time: Timer;
  onWarning(text: string): void;
}

/** A Trainer's ways of sampling, with the proxy and the random keys that they share. */
export class Sampler {
  private proxy?: Promise<ModelProxy>;
  /** How often each way of sampling has been called, unseeded, since the weights last changed. */
  private readonly repeats = new Map<string, number>();
  private sessionEpisodes = 0;

  constructor(private readonly parts: SamplerParts) {}

  /** See `Trainer.rolloutBatch`. */
  async rolloutBatch(
    models: ModelSet,
    prompts: readonly Prompt[],
    options: RolloutOptions,
  ): Promise<Rollout[]> {
    const { signal, time } = this.parts;
    const { nSamples, role, frozen } = parseOptions(rolloutOptions, options);
    const { seed, ...sampling } = parseSampling(options.sampling);
    const key = this.keyFor("rolloutBatch", seed);
    const model = frozen ? await models.find({ role, frozen }) : models.policy(role);
    signal.throwIfAborted();
    const request = { role, nSamples, sampling, key, signal, time };
    return time("rollout", () => sampleRollouts({ model, tokenizer: models.tokenizer }, prompts, request));
  }

  /** See `Trainer.runEpisodes`. */
  async runEpisodes(tasks: readonly Task[], options: RunEpisodesOptions): Promise<EpisodeGroup[]> {
    const { models, registry, time, onWarning } = this.parts;
    checkEpisodesCall(tasks, options);
    const { seed = options.seed, ...sampling } = parseSampling(options.sampling);
    const fresh = seed === undefined && options.step === undefined && options.mode !== "eval";
    const isHosted = models instanceof HostedPolicy;
    if (isHosted)
      refuseTokenSettings({ ...options.limits, ignoreEos: sampling.ignoreEos }, models.backendName);
    const nextStep = isHosted ? 1 : Math.max(...models.policies.map((model) => model.weightVersion)) + 1;
    const place = fresh
      ? { seed: this.keyFor("runEpisodes")[0], step: nextStep }
      : { seed: seed ?? this.parts.options.seed, step: options.step };
    return time("rollout", async () => {
      const places = (isHosted ? models.model : models.policy()).maxRunningRequests;
      const runtime = { registry, proxy: await this.startProxy(), time, places };
      return withAnySignal(
        [options.signal, this.parts.signal, isHosted ? models.signal : models.policy().lost],
        (signal) =>
          runEpisodes(runtime, tasks, {
            ...options,
            ...place,
            sampling,
            signal,
            onWarning: options.onWarning ?? onWarning,
          }),
      );
    });
  }

  /** See `Trainer.rolloutSession`. */
  async rolloutSession(options: { sampling?: SamplingParams }): Promise<RolloutSession> {
    parseOptions(sessionOptions, options);
    const { seed, ...sampling } = parseSampling(options.sampling);
    const key = this.keyFor("rolloutSession", seed);
    const session = (await this.startProxy()).openSession({ key, sampling, training: true });
    return asRolloutSession(session, () => `session/${this.sessionEpisodes++}`);
  }

  /** Must follow each change of weights. */
  weightsChanged(): void {
    this.repeats.clear();
  }

  /** Stops the proxy. */
  async close(): Promise<void> {
    await (await this.proxy)?.close();
  }

  private startProxy(): Promise<ModelProxy> {
    const { options, time, maxBodyBytes, maxJsonDepth, onWarning } = this.parts;
    const settings = { modelName: options.modelPath, time, maxBodyBytes, maxJsonDepth, onWarning };
    this.proxy ??= Promise.all([import("../proxy/proxy.js"), this.served()]).then(([module, served]) =>
      module.Proxy.start({ ...served, ...settings }),
    );
    return this.proxy;
  }

  private async served() {
    const { models } = this.parts;
    if (!(models instanceof HostedPolicy))
      return { model: models.policy(), models, tokenizer: models.tokenizer };
    const { HostedAnswerer } = await import("../proxy/hosted/answerer.js");
    return { answerer: new HostedAnswerer(models) };
  }

  /** Counting from the last update, not from the start, lets a restored checkpoint draw the same samples. */
  private keyFor(method: string, seed?: number): RandomKey {
    if (seed !== undefined) return randomKey(method, seed);
    const repeat = this.repeats.get(method) ?? 0;
    this.repeats.set(method, repeat + 1);
    return randomKey(method, this.parts.options.seed, this.parts.models.updateCount, repeat);
  }
}

function refuseTokenSettings(settings: object, backendName: string): void {
  const given = Object.entries(settings).find(([, value]) => value);
  if (given) throw notForHosted(given[0], backendName);
}
