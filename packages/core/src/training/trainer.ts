import { annotate } from "../batch/annotate.js";
import { type CriticStats, criticValues, updateCritic } from "../batch/critic.js";
import type { LossSource } from "../batch/objective.js";
import type { PassSettings } from "../batch/parts.js";
import type { LossStats, TrainStats } from "../batch/stats.js";
import { scoreTokenIds } from "../batch/token-ids.js";
import type { TrainSequence } from "../batch/train-sequence.js";
import { measureLoss, update } from "../batch/update.js";
import type { ChatTokenizer } from "../chat/tokenizer.js";
import type { ModelHandle } from "../contracts/backend.js";
import type { SamplingParams } from "../contracts/chat.js";
import type { ModelChoice, Task } from "../contracts/plugins.js";
import type { EpisodeGroup, RunEpisodesOptions } from "../episodes/index.js";
import { emitWarning, InputError } from "../errors.js";
import type { TokensWithImages } from "../images/conversation-images.js";
import type { ValueLoss } from "../loss/token-batch.js";
import { parseOptions } from "../options/parse.js";
import type { Profile } from "../profile/profiler.js";
import { Registry } from "../registry/index.js";
import {
  type AnnotateOptions,
  annotateOptions,
  type Cancellable,
  type CriticStepOptions,
  cancellable,
  choiceOptions,
  criticStepOptions,
  saveOptions,
  stepOptions,
  type TrainStepOptions,
} from "./call-options.js";
import type { Access } from "./calls.js";
import type { Classifier } from "./classifier.js";
import { HostedPolicy } from "./hosted-policy.js";
import { Lifecycle } from "./lifecycle.js";
import {
  type CheckedTrainerOptions,
  parseTrainerOptions,
  type ResolvedTrainerOptions,
  type TrainerOptions,
  withLearningRate,
} from "./options.js";
import type { Prompt, Rollout } from "./rollout-batch.js";
import type { RolloutSession } from "./rollout-session.js";
import type { RolloutOptions } from "./sampler.js";
import { restoreCheckpoint, type SaveOptions, saveCheckpoint, saveModels } from "./saving.js";
import { optimizerAt } from "./schedules.js";
import type { TrainerSetup } from "./setup.js";
import { type Started, start } from "./start.js";

const K1_WARNING =
  "As a loss, k1 has a gradient of 0 on average, so it hardly holds the policy back. Use k2 or k3.";

const lives = new WeakMap<Trainer, Lifecycle>();

/** @internal What a Trainer has loaded, for the commands. */
export function modelsOf(trainer: Trainer): Started["models"] {
  const life = lives.get(trainer);
  if (!life) throw new Error("This is not a Trainer.");
  return life.parts("its models").models;
}

/** A policy in memory, to sample from and to train, with the models beside it. `init` first, `close` last. */
export class Trainer {
  /** This Trainer's own plugins. */
  readonly registry: Registry;
  private readonly life: Lifecycle;
  private readonly given: CheckedTrainerOptions;
  private readonly warn: (text: string) => void;
  private readonly warned = new Set<string>();

  constructor(
    options: TrainerOptions,
    private readonly setup: TrainerSetup = {},
  ) {
    this.given = parseTrainerOptions(options, setup.needs);
    const givenKeys = Object.entries(options).flatMap(([key, value]) => (value === undefined ? [] : key));
    this.registry = setup.registry ?? new Registry();
    this.registry.provide(Trainer, this);
    this.warn = setup.onWarning ?? emitWarning;
    this.life = new Lifecycle(this.registry, (closing) =>
      start(this.given, givenKeys, { ...setup, registry: this.registry, onWarning: this.warn }, closing),
    );
    lives.set(this, this.life);
  }

  /** Loads the models. A second call waits for the first, or tries again if that failed. */
  init(): Promise<void> {
    return this.life.init();
  }

  /** The options, with their defaults. If `modelPath` is an adapter, `init` changes the default rate. */
  get options(): ResolvedTrainerOptions {
    return this.life.started?.options ?? withLearningRate(this.given, this.given.loraRank !== undefined);
  }

  /** The backend's handle on the shared policy. */
  get model(): ModelHandle {
    return this.life.parts("model").models.policy();
  }

  /** The backend in use, whether named or chosen. */
  get backendName(): string {
    return this.life.ready("backendName").models.backendName;
  }

  /** True if the model runs elsewhere and gives only replies, so that `runEpisodes` is all there is. */
  get isHosted(): boolean {
    return this.life.ready("isHosted").models instanceof HostedPolicy;
  }

  /** The optimizer steps of every trainable model, summed. */
  get updateCount(): number {
    return this.life.parts("updateCount").models.updateCount;
  }

  /** The optimizer steps of a role's own adapter, or else of the shared policy. */
  weightVersionOf(role?: string): number {
    return this.life.parts("weightVersionOf()").models.policy(role).weightVersion;
  }

  /** The model's tokenizer and chat template. */
  getTokenizer(): ChatTokenizer {
    return this.life.parts("getTokenizer()").models.tokenizer;
  }

  /** Samples `nSamples` replies to each prompt. Without `sampling.seed`, each call draws new ones. */
  rolloutBatch(prompts: readonly Prompt[], options: RolloutOptions = {}): Promise<Rollout[]> {
    return this.life.call("rolloutBatch", "query", ({ models, sampler }) =>
      sampler.rolloutBatch(models, prompts, options),
    );
  }

  /** Runs and scores a group of episodes per task. Without a `seed` or `step`, each call draws new ones. */
  async runEpisodes(tasks: readonly Task[], options: RunEpisodesOptions = {}): Promise<EpisodeGroup[]> {
    const access = options?.background ? "background" : "query";
    const { sampler } = this.life.ready("runEpisodes()");
    return this.life.run("runEpisodes", access, () => sampler.runEpisodes(tasks, options));
  }

  /** Opens the proxy for the caller's own agent loop. */
  rolloutSession(options: { sampling?: SamplingParams } = {}): Promise<RolloutSession> {
    return this.life.call("rolloutSession", "query", ({ sampler }) => sampler.rolloutSession(options));
  }

  /** Takes one optimizer step on each adapter that the batch trains. An error says if any weight changed. */
  train(
    batch: readonly TrainSequence[],
    loss: LossSource,
    options: TrainStepOptions = {},
  ): Promise<TrainStats> {
    return this.compute("train", "write", options, (models, pass) => {
      const { step, ...regularizers } = parseOptions(stepOptions, options);
      if (regularizers.klCoef > 0 && regularizers.klEstimator === "k1") this.warnOnce(K1_WARNING);
      const optimizer = (model: ModelHandle) => optimizerAt(step ?? model.weightVersion + 1, this.options);
      const onUncorrected = (text: string) => this.warnOnce(text);
      return update(models, batch, loss, { ...pass, ...regularizers, optimizer, onUncorrected });
    });
  }

  /** Copies for several updates, with the companions' logprobs, and anchored at the current weights. */
  annotate(batch: readonly TrainSequence[], options: AnnotateOptions = {}): Promise<TrainSequence[]> {
    return this.compute("annotate", "read", options, (models, pass) =>
      annotate(models, batch, { ...pass, ...parseOptions(annotateOptions, options) }),
    );
  }

  /** A loss at the current weights, with no gradient and no update. */
  measureLoss(
    batch: readonly TrainSequence[],
    loss: LossSource,
    options: Cancellable = {},
  ): Promise<LossStats> {
    return this.compute("measureLoss", "read", options, (models, pass) => {
      parseOptions(cancellable, options);
      return measureLoss(models, batch, loss, pass);
    });
  }

  /** For each array of ids, each token's logprob given those before it, with 0 first. */
  logprobs(
    sequences: readonly (readonly number[] | TokensWithImages)[],
    choice: ModelChoice = {},
  ): Promise<number[][]> {
    return this.compute("logprobs", "query", {}, async (models, { limits, time }) => {
      const { role, frozen } = parseOptions(choiceOptions, choice);
      const model = frozen ? await models.find({ role, frozen }) : models.policy(role);
      return time("forward", () => scoreTokenIds(model, sequences, limits));
    });
  }

  /** The critic's value of all that comes before each loss token, with 0 under the mask. */
  values(batch: readonly TrainSequence[], options: Cancellable = {}): Promise<number[][]> {
    return this.compute("values", "query", options, (models, pass) => {
      parseOptions(cancellable, options);
      return criticValues(models, batch, pass);
    });
  }

  /** Takes one optimizer step on the critic. If it throws, no weight has changed. */
  trainCritic(
    batch: readonly TrainSequence[],
    loss: ValueLoss,
    options: CriticStepOptions = {},
  ): Promise<CriticStats> {
    return this.compute("trainCritic", "write", options, (models, pass) => {
      const { step, learningRate } = parseOptions(criticStepOptions, options);
      const optimizer = (critic: ModelHandle) =>
        optimizerAt(step ?? critic.weightVersion + 1, this.options, learningRate);
      return updateCritic(models, batch, loss, { ...pass, optimizer });
    });
  }

  /** A frozen sequence classifier, which is loaded once. It may be used while anything else runs. */
  classifier(path: string): Promise<Classifier> {
    return this.life.call("classifier", "none", ({ models }) => models.classifier(path));
  }

  /** Writes a Hugging Face folder in the Trainer's dtype, or with LoRA a PEFT adapter. */
  save(directory: string, options: SaveOptions = {}): Promise<void> {
    return this.life.call("save", "read", ({ models, time }) =>
      time("saving", () => saveModels(models, directory, parseOptions(saveOptions, options), this.warn)),
    );
  }

  /** As `save`, with the critic and every optimizer's state. */
  saveCheckpoint(directory: string): Promise<void> {
    return this.life.call("saveCheckpoint", "read", ({ models, time }) =>
      time("saving", () => saveCheckpoint(models, directory)),
    );
  }

  /** Goes on from a folder that `saveCheckpoint` wrote: its weights, optimizer state and step. */
  restoreCheckpoint(directory: string): Promise<void> {
    return this.life.call("restoreCheckpoint", "replace", async ({ models, sampler }) => {
      await restoreCheckpoint(models, directory, () => {
        this.life.halfRestored = directory;
      });
      this.life.halfRestored = undefined;
      sampler.weightsChanged();
    });
  }

  /** With `profile: true`, where the time went since the last call, or since `init`. */
  async takeProfile(): Promise<Profile> {
    const { models, profiler } = this.life.parts("takeProfile()");
    if (!profiler) throw new InputError("takeProfile() needs a Trainer made with profile: true.");
    return profiler.take(models.loaded);
  }

  /** Cancels sampling, lets an update or a save finish, and frees everything. It may be called twice. */
  close(): Promise<void> {
    return this.life.close();
  }

  /** A call that runs the models over given tokens. */
  private compute<T>(
    name: string,
    access: Access,
    options: Cancellable,
    work: (models: Started["models"], pass: PassSettings) => Promise<T>,
  ): Promise<T> {
    return this.life.call(name, access, async ({ models, sampler, time }) => {
      if (access === "write" && this.setup.trainable === false) {
        throw new InputError("This Trainer was made with trainable: false.");
      }
      const limits = { maxSequences: this.options.miniBs, signal: options?.signal };
      const result = await time("training", () => work(models, { limits, time, onWarning: this.warn }));
      if (access === "write") sampler.weightsChanged();
      return result;
    });
  }

  private warnOnce(text: string): void {
    if (!this.warned.has(text)) this.warn(text);
    this.warned.add(text);
  }
}
