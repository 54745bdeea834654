/** The work that a profile times from outside the backend. */
export type Activity =
  | "rollout"
  | "sampling"
  | "templates and tokenizing"
  | "grammars"
  | "rewards"
  | "training"
  | "loss"
  | "forward"
  | "forward+backward"
  | "optimizer"
  | "saving";

/** Runs `work` and returns its very result. If that is a promise, the time runs until it settles. */
export type Timer = <T>(activity: Activity, work: () => T) => T;

/** The timer when there is no profile. */
export const untimed: Timer = (_, work) => work();

/** Adds up the time during which any of some calls is under way, so calls that overlap count once. */
export class Stopwatch {
  private running = 0;
  private since = 0;
  private total = { seconds: 0, calls: 0 };

  constructor(private readonly now: () => number) {}

  time<T>(work: () => T): T {
    if (this.running++ === 0) this.since = this.now();
    this.total.calls++;
    const stop = () => {
      if (--this.running === 0) this.lap();
    };
    let result: T | undefined;
    try {
      result = work();
      return result;
    } finally {
      if (result instanceof Promise) result.then(stop, stop);
      else stop();
    }
  }

  /** The time and the calls since the last `take`. A call that is still running goes on into the next. */
  take(): { seconds: number; calls: number } {
    if (this.running > 0) this.lap();
    const { total } = this;
    this.total = { seconds: 0, calls: 0 };
    return total;
  }

  private lap(): void {
    const now = this.now();
    this.total.seconds += (now - this.since) / 1000;
    this.since = now;
  }
}
