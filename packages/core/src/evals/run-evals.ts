import type { RunEpisodesOptions } from "../episodes/index.js";
import { withPluginLine } from "../episodes/index.js";
import { messageOf } from "../errors.js";
import type { Warn } from "../loggers/queue.js";
import type { StepMetrics } from "../metrics/step-report.js";
import { digestOf } from "../run/identity.js";
import { optionScrubber } from "../run/marked-options.js";
import { lastMetrics } from "../run/metrics-file.js";
import type { RunParts } from "../training-loop/training-run.js";
import { cutEvalsAfter } from "./layout.js";
import type { EvalMetrics } from "./metrics.js";
import { measureSet, type RunSet, setsOf } from "./run-set.js";
import { type Criterion, criterionOf, criterionValue, type Score } from "./score.js";

/** A share of large data can be far more rows than was meant, and put off the first step for hours. */
const MOST_SPLIT_ROWS = 2000;

type Admit = RunEpisodesOptions["admit"];

/** A run's evals. One that fails is a warning, and one that is stopped is left for the resumed run. */
export class RunEvals {
  private readonly sets: readonly RunSet[];
  private readonly criterion?: Criterion;
  private readonly scrub: (text: string) => string;

  constructor(
    private readonly parts: RunParts,
    private readonly warn: Warn,
  ) {
    this.sets = setsOf(parts);
    this.criterion = criterionOf(parts.options, parts.algorithm.learnsFrom);
    this.scrub = optionScrubber(parts.trainer.registry);
  }

  /** Clears away what came after `step`. If a stop cut off its evals, returns its line with them done. */
  async resumeAt(step: number): Promise<StepMetrics | undefined> {
    const { path } = this.parts.folder;
    await cutEvalsAfter(path, step);
    const [last] = await lastMetrics(path, 1);
    if (last?.step !== step || !last.pendingEvals) return undefined;
    const { pendingEvals, ...line } = last as StepMetrics;
    const sets = this.sets.filter(({ name }) => pendingEvals?.includes(name));
    return this.measure(sets, step, line);
  }

  /** The evals of the starting weights, if the run has any. It throws if the run is stopped. */
  async baseline(): Promise<StepMetrics["baseline"]> {
    const { options, hooks } = this.parts;
    if (options.skipBaseline) return undefined;
    const large = this.sets.find(
      ({ isHeldOut, tasks }) => isHeldOut && options.valSplit !== undefined && tasks.length > MOST_SPLIT_ROWS,
    );
    if (large) {
      this.warn(
        "large split",
        `--val-split holds out ${large.tasks.length} rows, so each eval of them will be slow, and there is ` +
          `none before the first step. For one, hold out at most ${MOST_SPLIT_ROWS}, or use --val-path.`,
      );
    }
    const sets = this.sets.filter((set) => set !== large);
    if (sets.length === 0) return undefined;
    const metrics = await this.measure(sets, 0, { evalSeconds: 0 });
    hooks.signal.throwIfAborted();
    hooks.onProgress({ kind: "baseline", metrics });
    return { ...metrics, time: new Date().toISOString() };
  }

  /** The evals that are due after a step's updates. */
  after(step: number, admit?: Admit): Promise<EvalMetrics> {
    const { options, order } = this.parts;
    const isDue = ({ interval = options.valInterval ?? order.stepsPerEpoch }: RunSet) =>
      step % interval === 0 || step === order.totalSteps;
    return this.measure(this.sets.filter(isDue), step, { evalSeconds: 0 }, admit);
  }

  /** A step's score, if it has one. */
  scoreOf(metrics: Partial<EvalMetrics>): Score | undefined {
    const { criterion } = this;
    const value = criterion && criterionValue(metrics, criterion);
    if (!criterion || value === undefined) return undefined;
    return { metric: criterion.metric, value, mode: criterion.mode, basis: this.basisOf(criterion) };
  }

  /** Whether the run now measures its best in another way than it did for this score. */
  supersedes({ basis }: Score): boolean {
    return this.criterion !== undefined && this.basisOf(this.criterion) !== basis;
  }

  /** More samples estimate the same thing, and held-out rows cannot change, so neither is part of it. */
  private basisOf({ metric, mode, set }: Criterion): string {
    const { options, data } = this.parts;
    const threshold = metric.includes("/pass@") ? options.passThreshold : null;
    return digestOf([[metric, mode, threshold, data.evalSets.get(set)?.digest]]).slice(0, 16);
  }

  private async measure<Metrics extends EvalMetrics>(
    sets: readonly RunSet[],
    step: number,
    before: Metrics,
    admit?: Admit,
  ): Promise<Metrics> {
    if (sets.length === 0) return before;
    const { scrub } = this;
    const { signal } = this.parts.hooks;
    const startedAt = performance.now();
    let metrics = before;
    for (const set of sets) {
      const { name } = set;
      const subject = `${step > 0 ? `Step ${step}` : "Before training"}, the eval "${name}"`;
      const warn = (text: string) => this.warn(`eval ${name}`, `${subject}: ${text}`);
      try {
        signal.throwIfAborted();
        const { evals, ...loss } = await measureSet(this.parts, set, { step, admit, scrub, warn });
        metrics = { ...metrics, ...loss, ...(evals && { evals: { ...metrics.evals, ...evals } }) };
        if (name === this.criterion?.set && !this.scoreOf(metrics)) {
          const text = `${subject} has no usable ${this.criterion.metric}, so it cannot count as the best.`;
          this.warn("best", text);
        }
      } catch (error) {
        if (signal.aborted) {
          metrics = { ...metrics, pendingEvals: [...(metrics.pendingEvals ?? []), name] };
          continue;
        }
        const reason = scrub(messageOf(withPluginLine(error)));
        metrics = { ...metrics, evalErrors: { ...metrics.evalErrors, [name]: reason } };
        this.warn(`failed eval ${name}`, `${subject} has no result, and training goes on: ${reason}`);
      }
    }
    return { ...metrics, evalSeconds: before.evalSeconds + (performance.now() - startedAt) / 1000 };
  }
}
