import { setTimeout as sleep } from "node:timers/promises";

/** A gap between requests that is shorter than this is not idleness: the next one is on its way. */
const QUIET_MS = 250;
const POLL_MS = 20;

/** The time, so that a test can supply its own. */
interface Clock {
  now(): number;
  sleep(ms: number, signal: AbortSignal): Promise<unknown>;
}

const realClock: Clock = {
  now: () => performance.now(),
  sleep: (ms, signal) => sleep(ms, undefined, { signal }),
};

/** Gives learning all of an idle server's time, and `share` of a busy one's. */
export class Pacer {
  /** The time that learning has taken. */
  workedSeconds = 0;
  private lastClientAt = -Infinity;
  private restUntil = 0;

  constructor(
    private readonly share: number,
    private readonly activeRequests: () => number,
    private readonly signal: AbortSignal,
    private readonly clock = realClock,
  ) {}

  /** Notes a client, which may have come and gone between two looks. */
  sawClient(): void {
    this.lastClientAt = this.clock.now();
  }

  /** Runs a piece of work, once the last one has been paid for with rest or the server has gone quiet. */
  async run<T>(work: () => Promise<T>): Promise<T> {
    const { clock, share, signal } = this;
    while (clock.now() < this.restUntil && !this.isQuiet()) {
      await clock.sleep(Math.min(POLL_MS, this.restUntil - clock.now()), signal);
    }
    signal.throwIfAborted();
    const startedAt = clock.now();
    try {
      return await work();
    } finally {
      const took = clock.now() - startedAt;
      this.workedSeconds += took / 1000;
      this.restUntil = clock.now() + (took * (1 - share)) / share;
    }
  }

  private isQuiet(): boolean {
    if (this.activeRequests() > 0) this.sawClient();
    return this.clock.now() - this.lastClientAt >= QUIET_MS;
  }
}
