import type { ModelHandle, OptimizerStep, TokenScores } from "../contracts/backend.js";
import { InputError, messageOf } from "../errors.js";
import { Vec } from "../loss/vec.js";
import { addCompanionLogprobs } from "./annotate.js";
import { backwardWhereNeeded } from "./backward.js";
import { LossTokens } from "./loss-tokens.js";
import { type LossSource, Objective, type Regularizers } from "./objective.js";
import { type BatchModels, byModel, copyBatch, entriesForLoss, type PassSettings, scoring } from "./parts.js";
import { currentScores } from "./scores.js";
import { type LossStats, lossStats, type Measured, meanOver, sumOver, type TrainStats } from "./stats.js";
import type { TrainSequence } from "./train-sequence.js";

/** How to take one step. */
export interface UpdateSettings extends PassSettings, Regularizers {
  optimizer(model: ModelHandle): OptimizerStep;
  /** Is given a warning at each update whose loss has no ratio for samples that need one. */
  onUncorrected?(message: string): void;
}

/** The sequences of a batch that one policy owns. */
interface Share {
  readonly model: ModelHandle;
  readonly tokens: LossTokens;
}

/**
 * Takes one optimizer step on each policy that owns some of the batch. The loss sees all of a policy's
 * sequences at once, however the backend cuts them up.
 */
export async function update(
  models: BatchModels,
  batch: readonly TrainSequence[],
  loss: LossSource,
  settings: UpdateSettings,
): Promise<TrainStats> {
  const start = performance.now();
  const objective = new Objective(loss, settings);
  const shares = await shareOut(models, batch, objective, settings);
  const done: (Share & Measured & { trained: TokenScores })[] = [];
  const steps: { gradNorm: number; lr: number }[] = [];
  try {
    // No step comes before the last backward pass, so that a failure leaves every adapter as it was.
    for (const share of shares)
      done.push({ ...share, ...(await addGradients(share, objective, models, settings)) });
    for (const { model } of shares) {
      const optimizer = settings.optimizer(model);
      const { gradNorm } = await settings.time("optimizer", () => model.step(optimizer));
      steps.push({ gradNorm, lr: optimizer.learningRate });
    }
  } catch (error) {
    await Promise.allSettled(shares.slice(steps.length).map(({ model }) => model.clearGradients?.()));
    if (steps.length === 0) throw error;
    const updated = `${steps.length} of the batch's ${shares.length} adapters had already been updated`;
    throw new Error(`${messageOf(error)} But ${updated}: go on from a checkpoint.`, { cause: error });
  }

  const { exactLogprobs } = models.capabilities;
  const rewards = shares.flatMap(({ tokens }) => tokens.rewards);
  const sequences = shares.flatMap(({ tokens }) => tokens.sequences);
  return {
    ...lossStats(done),
    gradNorm: Math.hypot(...steps.map((step) => step.gradNorm)),
    lr: Math.max(...steps.map((step) => step.lr)),
    entropy: meanOver(done, ({ trained }) => Vec.from(trained.entropy).mean().item()),
    sequenceTokens: sumOver(sequences, ({ tokens }) => tokens.length),
    computedTokens: sumOver(done, ({ trained }) => trained.computedTokens),
    logprobGap: Math.max(
      ...done.map(({ tokens, trained }) => tokens.logprobGap(trained.logprobs, exactLogprobs)),
    ),
    trainSeconds: (performance.now() - start) / 1000,
    ...(rewards.length > 0 && { reward: Vec.from(rewards).mean().item() }),
  };
}

/** The loss that `update` would report, with no gradient and no step. */
export async function measureLoss(
  models: BatchModels,
  batch: readonly TrainSequence[],
  loss: LossSource,
  settings: PassSettings,
): Promise<LossStats> {
  const objective = new Objective(loss);
  const measured: Measured[] = [];
  for (const share of await shareOut(models, batch, objective, settings)) {
    const { tokens } = share;
    const scores = await scoresOf(share, models, settings);
    measured.push({ tokens, evaluation: settings.time("loss", () => objective.evaluate(tokens, scores)) });
  }
  return lossStats(measured);
}

async function shareOut(
  models: BatchModels,
  batch: readonly TrainSequence[],
  { needs }: Objective,
  settings: PassSettings,
): Promise<Share[]> {
  const entries = entriesForLoss(copyBatch(batch, models.policy()), settings);
  await addCompanionLogprobs(models, entries, needs, settings);
  const shares = await byModel(entries, (role) => models.policy(role));
  return [...shares].map(([model, own]) => ({ model, tokens: new LossTokens(own, model) }));
}

function scoresOf({ model, tokens }: Share, models: BatchModels, settings: PassSettings) {
  const sequences = tokens.entries.map(({ sequence }) => sequence);
  return currentScores(model, sequences, scoring(models, settings));
}

async function addGradients(
  share: Share,
  objective: Objective,
  models: BatchModels,
  settings: UpdateSettings,
) {
  const { model, tokens } = share;
  const { limits, time } = settings;
  const scores = objective.linear ? undefined : await scoresOf(share, models, settings);
  const { evaluation, gradients } = time("loss", () => {
    const evaluation = objective.evaluate(tokens, scores);
    return { evaluation, gradients: objective.differentiate(evaluation, tokens) };
  });
  if (gradients.entropy && !models.capabilities.entropy) {
    throw new InputError(
      "This backend cannot train on entropy. Leave out the entropy bonus, or change backend.",
    );
  }
  limits.signal?.throwIfAborted();
  // A linear loss has no scores yet, so every sequence must run to give the metrics theirs.
  const trained = await time("forward+backward", () =>
    scores
      ? backwardWhereNeeded(model, tokens.sequences, gradients, scores, limits)
      : model.backward(tokens.sequences, gradients, limits),
  );
  if (tokens.lacksRatio((scores ?? trained).logprobs)) {
    settings.onUncorrected?.(
      `${objective.name} has no importance ratio, and the weights have changed since sampling, ` +
        "so its gradient is biased. Take one update per batch (--updates-per-batch 1), or use a loss that " +
        "has a ratio. In the SDK, annotate() before each update also corrects it.",
    );
  }
  if (scores) return { trained, evaluation };
  // Its value and its reports have been computed only from zeros so far.
  return { trained, evaluation: time("loss", () => objective.evaluate(tokens, trained)) };
}
