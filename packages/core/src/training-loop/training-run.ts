import type { Hooks } from "../commands/hooks.js";
import { messageOf } from "../errors.js";
import { RunEvals } from "../evals/run-evals.js";
import { beats } from "../evals/score.js";
import { RunLoggers } from "../loggers/run-loggers.js";
import type { PrepareContext } from "../loss/algorithm.js";
import { metricsOf, type StepMetrics, type StepReport } from "../metrics/step-report.js";
import { writeTokenizerFolder } from "../model/save.js";
import { OptionError } from "../options/parse.js";
import type { RunPlan } from "../planning/run-plan.js";
import { episodeLines } from "../run/episode-line.js";
import type { RunFolder } from "../run/folder.js";
import { optionScrubber } from "../run/marked-options.js";
import type { BestCheckpoint, RunState } from "../run/record.js";
import { saveRowMarks } from "../run/row-marks.js";
import { withoutSecrets } from "../run/secrets.js";
import { modelsOf, type Trainer } from "../training/trainer.js";
import { GarbageCollector } from "./garbage.js";
import { RunWarnings } from "./run-warnings.js";

/** Without `saveInterval`, about the most work that a kill can cost. */
const ROLLING_CHECKPOINT_MS = 10 * 60_000;
/** A large model's checkpoints are further apart, so that they take at most this share of the time. */
const MOST_SAVING_SHARE = 0.1;
const MOST_ERROR_CHARACTERS = 4000;

/** What a run is made of, all checked and loaded. */
export interface RunParts extends RunPlan {
  readonly context: PrepareContext;
  readonly trainer: Trainer;
  readonly folder: RunFolder;
  readonly hooks: Required<Hooks>;
}

/** Keeps a run's folder in step with its model: what is logged and saved, when, and how the run ends. */
export class TrainingRun {
  private whole: { readonly step: number; readonly updateCount: number };
  /** The last step whose checkpoint was tried, so that one which failed is not tried twice. */
  private triedStep: number;
  private nextRollingAt = performance.now() + ROLLING_CHECKPOINT_MS;
  private best?: BestCheckpoint;
  private baseline: StepMetrics["baseline"];
  readonly warnings: RunWarnings;
  readonly evals: RunEvals;
  private readonly loggers: RunLoggers;
  private readonly garbage = new GarbageCollector();
  private readonly scrub: (text: string) => string;

  /** The trainer must hold the weights of the folder's newest checkpoint, if it has one. */
  constructor(readonly parts: RunParts) {
    this.scrub = optionScrubber(parts.trainer.registry);
    const warn = (text: string) => parts.hooks.onWarning(this.scrub(text));
    this.warnings = new RunWarnings(parts.options, parts.algorithm.learnsFrom ?? "rewards", warn);
    const warnOf = (topic: string, text: string) => this.warnings.warn(topic, text);
    this.evals = new RunEvals(parts, warnOf);
    this.loggers = new RunLoggers({
      registry: parts.trainer.registry,
      names: parts.options.logger,
      warn: warnOf,
    });
    this.best = parts.folder.best;
    this.triedStep = parts.folder.checkpointStep;
    this.whole = { step: this.triedStep, updateCount: parts.trainer.updateCount };
  }

  /** The last whole step. */
  get step(): number {
    return this.whole.step;
  }

  /** Does what comes before the first step, or the first after a resume. */
  async start(): Promise<void> {
    const { trainer, folder, traffic, hooks } = this.parts;
    const { path } = folder;
    const { startedAt, totalSteps, options } = folder.begun();
    hooks.onProgress({
      kind: "start",
      runPath: path,
      step: this.step,
      totalSteps,
      backend: trainer.backendName,
    });
    await saveRowMarks(path, this.parts.data);
    if (traffic) await folder.saveTraffic((directory) => traffic.saveSnapshot(directory));
    await folder.saveTokenizer((directory) => writeTokenizerFolder(directory, modelsOf(trainer).files));
    await this.keepFormerBest();
    // A kill may have come between a save and its pruning.
    await this.prune();
    await this.loggers.start({ path, startedAt, step: this.step, totalSteps, options });
    // The first step's profile should not include the checks and the restoring before it.
    if (this.parts.options.profile) await trainer.takeProfile();

    const completed = await this.evals.resumeAt(this.step);
    if (completed) await this.amendStep(completed);
    if (completed?.pendingEvals) hooks.signal.throwIfAborted();
    if (this.step === 0) this.baseline = await this.evals.baseline();
  }

  /** Logs a step, and saves a checkpoint if one is due. It throws if a stop has cut off the step's evals. */
  async completeStep(report: StepReport): Promise<void> {
    const { options, order, trainer, folder, hooks } = this.parts;
    const { step, batch } = report;
    this.garbage.collectIfDue();
    const profile = options.profile ? { profile: await trainer.takeProfile() } : {};
    const measured = { ...report.measured, ...(step === 1 && this.baseline && { baseline: this.baseline }) };
    const metrics = { ...metricsOf({ ...report, measured }, order.epochOf(step)), ...profile };
    const lines = { scrub: this.scrub, isAsynchronous: options.maxStaleness > 0, most: options.logEpisodes };
    await folder.logStep(metrics, episodeLines(batch.episodes, lines));
    this.whole = { step, updateCount: trainer.updateCount };
    const best = this.asBest(metrics);
    this.best = best ?? this.best;
    this.warnings.review(report);
    this.announce(metrics);
    if (step < order.totalSteps) await this.checkpointIfDue(best !== undefined);
    if (measured.pendingEvals) hooks.signal.throwIfAborted();
  }

  /** Saves the model, and a checkpoint from which the run can be made longer. */
  async finish(): Promise<void> {
    const { trainer, folder } = this.parts;
    // The model goes first: it is the smaller, and the one that matters if there is room for only one.
    await this.save(folder.modelPath, () => folder.saveModel((directory) => trainer.save(directory)));
    await this.checkpoint({ rolling: false });
    await this.end("finished");
  }

  /** Saves the last whole step after a request to stop. */
  async stop(): Promise<void> {
    await this.checkpoint({ rolling: false });
    await this.end("stopped");
  }

  /** Saves what can be saved after a failure. It never throws, which would hide that failure. */
  async fail(failure: unknown): Promise<void> {
    const { folder, hooks } = this.parts;
    const warn = (error: unknown) => hooks.onWarning(messageOf(error));
    const text = failure instanceof OptionError ? failure.withFlags : messageOf(failure);
    const { error } = withoutSecrets({ error: this.scrub(text).slice(0, MOST_ERROR_CHARACTERS) });
    await this.checkpoint({ rolling: false }).catch(warn);
    await this.end("failed", String(error)).catch(warn);
    await this.loggers.end("failed");
    if (folder.checkpointStep === 0) return;
    hooks.onWarning(
      `The run failed. Add --resume to go on from its checkpoint of step ${folder.checkpointStep}.`,
    );
  }

  /** Logs the step that the run was resumed from again, now with the evals that a stop had cut off. */
  private async amendStep(metrics: StepMetrics): Promise<void> {
    const best = this.asBest(metrics);
    await this.parts.folder.amendStep(metrics, best);
    this.best = best ?? this.best;
    this.announce(metrics);
    await this.prune();
  }

  private async end(state: Exclude<RunState, "running">, error?: string): Promise<void> {
    await this.parts.folder.end(state, error);
    await this.loggers.end(state);
  }

  private announce(metrics: StepMetrics): void {
    this.loggers.step(metrics);
    this.parts.hooks.onProgress({ kind: "step", metrics });
  }

  private asBest(metrics: StepMetrics): BestCheckpoint | undefined {
    const score = this.evals.scoreOf(metrics);
    return score && beats(score, this.best) ? { step: metrics.step, ...score } : undefined;
  }

  /** The next score takes its place however poor that is, which must not cost the user the weights. */
  private async keepFormerBest(): Promise<void> {
    const { best } = this;
    if (!best || !this.evals.supersedes(best)) return;
    const { folder, hooks } = this.parts;
    await folder.pinCheckpoint(best.step);
    hooks.onWarning(
      "The best checkpoint is now measured in another way, so the next score becomes the best. " +
        `Step ${best.step}, the best so far by ${best.metric}, is kept too.`,
    );
  }

  /** A checkpoint that cannot be removed costs space, which is no reason to end a run. */
  private async prune(): Promise<void> {
    await this.parts.folder.prune().catch((error: unknown) => {
      this.warnings.warn("pruning", `Could not remove an old checkpoint: ${messageOf(error)}`);
    });
  }

  private async checkpointIfDue(isBest: boolean): Promise<void> {
    const { options, hooks } = this.parts;
    const { saveInterval } = options;
    const isTime = !saveInterval && performance.now() >= this.nextRollingAt;
    if (saveInterval && this.step % saveInterval === 0) await this.checkpoint({ rolling: false });
    else if (isTime || isBest) await this.checkpoint({ rolling: !hooks.signal.aborted });
  }

  private async checkpoint({ rolling }: { rolling: boolean }): Promise<void> {
    const { trainer, folder, traffic } = this.parts;
    const { step, updateCount } = this.whole;
    // Between a step's several updates, the weights belong to no step.
    if (step === this.triedStep || trainer.updateCount !== updateCount) return;
    this.triedStep = step;
    const startedAt = performance.now();
    await this.save(folder.checkpointPath(step), () =>
      folder.saveCheckpoint({ step, rolling, best: this.best }, async (directory) => {
        await trainer.saveCheckpoint(directory);
        await traffic?.saveBaseline(directory, step);
      }),
    );
    const now = performance.now();
    this.nextRollingAt = Math.max(
      now + ROLLING_CHECKPOINT_MS,
      startedAt + (now - startedAt) / MOST_SAVING_SHARE,
    );
    await this.prune();
  }

  private async save(path: string, write: () => Promise<void>): Promise<void> {
    const { options, trainer, hooks } = this.parts;
    hooks.onProgress({ kind: "saving", path });
    await write();
    if (options.profile) hooks.onProgress({ kind: "saved", path, profile: await trainer.takeProfile() });
  }
}
