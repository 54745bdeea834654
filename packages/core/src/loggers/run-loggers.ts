import type { LogEntry, LoggedRun } from "../contracts/logger.js";
import type { StepMetrics } from "../metrics/step-report.js";
import type { Registry } from "../registry/index.js";
import { lastMetrics, readMetrics } from "../run/metrics-file.js";
import type { RunState } from "../run/record.js";
import { chooseLoggers } from "./choose.js";
import { LoggerQueue, type Warn } from "./queue.js";
import { entriesOf } from "./scalars.js";

/** How long the run's end waits for its loggers. Whoever stops a run is waiting too. */
const GRACE_SECONDS = { finished: 30, failed: 30, stopped: 5 };

/** Tells a run's loggers what happens. No logger can make a call here throw, or hold up a step. */
export class RunLoggers {
  private queues: LoggerQueue[] = [];

  constructor(private readonly parts: { registry: Registry; names: readonly string[]; warn: Warn }) {}

  /** Call it once the folder's logs end at `run.step`. */
  async start(run: Omit<LoggedRun, "history">): Promise<void> {
    const { registry, names, warn } = this.parts;
    // A step whose evals were cut off is logged again, whole.
    const [last] = await lastMetrics(run.path, 1).catch(() => []);
    const step = last?.pendingEvals ? run.step - 1 : run.step;
    const history = () => entriesUpTo(run.path, step);
    this.queues = chooseLoggers(registry, names).map((name) => new LoggerQueue(registry, name, warn));
    for (const queue of this.queues) {
      queue.push("start", (logger) => logger.start?.({ ...structuredClone(run), step, history }));
    }
  }

  /** Passes on a step that is in the run's logs. */
  step(metrics: StepMetrics): void {
    for (const queue of this.queues) {
      for (const entry of entriesOf(metrics)) queue.push("log", (logger) => logger.log(entry));
    }
  }

  /** Gives the loggers a while to catch up and be disposed of. A second call does nothing. */
  async end(state: Exclude<RunState, "running">): Promise<void> {
    const queues = this.queues.splice(0);
    for (const queue of queues) {
      queue.push("end", (logger) => logger.end?.(state));
      queue.close();
    }
    let timer: NodeJS.Timeout | undefined;
    const timeUp = new Promise((resolve) => (timer = setTimeout(resolve, GRACE_SECONDS[state] * 1000)));
    await Promise.race([Promise.all(queues.map(({ done }) => done)), timeUp]);
    clearTimeout(timer);
    for (const queue of queues) queue.abandon();
  }
}

async function* entriesUpTo(runPath: string, step: number): AsyncGenerator<LogEntry> {
  if (step === 0) return;
  for await (const line of readMetrics(runPath)) {
    if (line.step > step) return;
    yield* entriesOf(line);
  }
}
