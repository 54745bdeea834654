import type { EvalMetrics, ProgressEvent, StepMetrics, TransferProgress } from "../../core/src/index.js";
import { formatBytes, formatCount, formatDuration } from "./format.js";
import { formatProfile } from "./profile-table.js";
import type { Terminal } from "./terminal.js";

/** Speed is a mean over this many steps. The trend compares them with as many before. */
const WINDOW_STEPS = 10;
const BAR_WIDTH = 20;
/** Of more values of pass@k than this, an eval's line shows the first and the last. */
const MOST_RATES = 3;
/** In a step that is quicker than this, its phases would only flicker. */
const SLOW_STEP_SECONDS = 2;

/** Shows a command's progress events on a terminal. */
export class ProgressView {
  private recent: StepMetrics[] = [];
  private totalSteps = 0;
  /** Evals are rare and long, so their share of the time is taken over all the steps seen. */
  private evalSeconds = 0;
  private steps = 0;

  constructor(private readonly terminal: Terminal) {}

  show(event: ProgressEvent): void {
    switch (event.kind) {
      case "transfer":
        this.terminal.status(transferLine(event));
        break;
      case "rows":
        this.terminal.status(`Checked ${formatCount(event.rows)} rows of ${event.path}`);
        break;
      case "loading":
        this.terminal.liveStatus(`Loading ${event.model}`);
        break;
      case "start": {
        const { step, totalSteps, runPath, backend } = event;
        const what =
          step > 0 ? `Resuming after step ${step} of ${totalSteps}` : `Training to step ${totalSteps}`;
        this.totalSteps = totalSteps;
        this.terminal.say(`${what} on ${backend} in ${runPath}`);
        break;
      }
      case "episodes":
        if (event.step === undefined) this.terminal.status(`episodes ${event.done}/${event.total}`);
        else this.showPhase(event.step, `episodes ${event.done}/${event.total}`);
        break;
      case "update":
        this.showPhase(event.step, "updating");
        break;
      case "evaluating": {
        const { step, name, done, total } = event;
        this.terminal.liveStatus(`step ${step}/${this.totalSteps}  evaluating ${name} ${done}/${total}`);
        break;
      }
      case "baseline":
        for (const line of [...lossParts(event.metrics), ...evalLines(event.metrics)]) {
          this.terminal.say(`before training  ${line}`);
        }
        break;
      case "step": {
        const { step, profile, valLoss, pendingEvals } = event.metrics;
        const evals = evalLines(event.metrics);
        const isMilestone = this.recent.length === 0 || step === this.totalSteps || valLoss !== undefined;
        this.steps++;
        this.evalSeconds += event.metrics.evalSeconds ?? 0;
        this.recent = [...this.recent.slice(1 - 2 * WINDOW_STEPS), event.metrics];
        if (isMilestone || profile || evals.length > 0) this.terminal.say(this.stepLine(step));
        else this.terminal.status(this.stepLine(step));
        for (const line of evals) this.terminal.say(`  ${line}`);
        if (pendingEvals) this.terminal.say(`  Left for --resume to evaluate: ${pendingEvals.join(", ")}`);
        if (profile) this.terminal.say(formatProfile(profile, `Step ${step}`));
        break;
      }
      case "learning":
        this.terminal.say(event.text);
        break;
      case "saving":
        this.terminal.liveStatus(`Saving ${event.path}`);
        break;
      case "saved":
        this.terminal.say(formatProfile(event.profile, `Saving ${event.path}`));
        break;
    }
  }

  private showPhase(step: number, phase: string): void {
    const last = this.recent.at(-1);
    if (last && secondsOf(last) < SLOW_STEP_SECONDS) return;
    this.terminal.liveStatus(`${this.stepLine(step)}  ${phase}`);
  }

  private stepLine(step: number): string {
    const parts = [`step ${step}/${this.totalSteps}`];
    const last = this.recent.at(-1);
    if (last) {
      const window = this.recent.slice(-WINDOW_STEPS);
      const stepSeconds = mean(window.map(secondsOf));
      const tokensPerSecond = mean(window.map((metrics) => metrics.sequenceTokens)) / stepSeconds;
      parts.push(...this.objective(last), `${formatCount(tokensPerSecond)} tok/s`);
      if (last.failedEpisodes > 0) parts.push(`${last.failedEpisodes} failed`);
      if (last.step < this.totalSteps) {
        const withEvals = stepSeconds + this.evalSeconds / this.steps;
        parts.push(`${formatDuration((this.totalSteps - last.step) * withEvals)} left`);
      }
    }
    return parts.join("  ");
  }

  /** What the run is improving: the reward, or the loss where it learns without one. */
  private objective(last: StepMetrics): string[] {
    const key = last.episodes === 0 || (last.reward === null && last.lossTokens > 0) ? "loss" : "reward";
    const parts = [`${key} ${last[key]?.toFixed(3) ?? "none"}${this.trend(key)}`];
    if (last.roles && Object.keys(last.roles).length > 1) {
      for (const [role, { reward }] of Object.entries(last.roles)) {
        if (reward !== null) parts.push(`${role} ${reward.toFixed(3)}`);
      }
    }
    if (last.kl !== undefined) parts.push(`kl ${last.kl.toFixed(4)}`);
    return [...parts, ...lossParts(last)];
  }

  private trend(key: "reward" | "loss"): string {
    const values = this.recent.flatMap((metrics) => metrics[key] ?? []);
    const span = Math.floor(values.length / 2);
    if (span === 0) return "";
    const change = mean(values.slice(-span)) - mean(values.slice(-2 * span, -span));
    return ` (${change < 0 ? "" : "+"}${change.toFixed(3)})`;
  }
}

function lossParts({ valLoss, valAlgorithm }: EvalMetrics): string[] {
  if (valLoss === undefined) return [];
  const measured = Object.entries({ loss: valLoss, ...valAlgorithm });
  return [`val ${measured.map(([name, value]) => `${name} ${value.toFixed(3)}`).join(", ")}`];
}

function evalLines({ evals = {} }: EvalMetrics): string[] {
  return Object.entries(evals).map(([name, { reward, interval, passAtK, failedEpisodes }]) => {
    const range = interval ? ` (${interval[0].toFixed(3)} to ${interval[1].toFixed(3)})` : "";
    const rates = Object.entries(passAtK).map(([k, rate]) => `pass@${k} ${rate.toFixed(3)}`);
    const shown = rates.length > MOST_RATES ? [rates[0], rates[rates.length - 1]] : rates;
    const failed = failedEpisodes > 0 ? [`${failedEpisodes} failed`] : [];
    return [`eval ${name}`, `reward ${reward.toFixed(3)}${range}`, ...shown, ...failed].join("  ");
  });
}

function transferLine({ label, doneBytes, totalBytes }: TransferProgress): string {
  if (totalBytes <= 0) return `${formatBytes(doneBytes)}  ${label}`;
  const share = Math.min(1, doneBytes / totalBytes);
  const bar = "#".repeat(Math.floor(share * BAR_WIDTH)).padEnd(BAR_WIDTH, "-");
  return `[${bar}] ${Math.floor(share * 100)}% of ${formatBytes(totalBytes)}  ${label}`;
}

function secondsOf(metrics: StepMetrics): number {
  return metrics.rolloutSeconds + metrics.trainSeconds;
}

function mean(values: readonly number[]): number {
  return values.reduce((sum, value) => sum + value, 0) / values.length;
}
