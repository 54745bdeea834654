import type { SampledToken, SampleRequest, SamplingStats } from "../../../core/src/index.js";
import type { Sampler } from "./generation.js";
import type { Scheduler } from "./scheduler.js";

/** A reply's length is not known beforehand, and a limit far above this says little about it. */
const LONGEST_EXPECTED_REPLY = 256;

/** A group's place. Its tokens count towards its replica's load while any of its requests runs. */
interface Seat {
  readonly replica: number;
  running: number;
  tokens: number;
}

/**
 * Shares requests out among replicas. A group stays on one, so that its prefix is computed once, and a new
 * group goes where it leaves the fewest tokens to compute. Where a request runs never changes its reply.
 */
export class Router {
  private readonly seats = new WeakMap<object, Seat>();
  private readonly loads: number[];

  constructor(private readonly schedulers: readonly Scheduler[]) {
    this.loads = schedulers.map(() => 0);
  }

  stream(request: SampleRequest, sampler: Sampler): AsyncIterable<readonly SampledToken[]> {
    const { schedulers } = this;
    return schedulers.length === 1 ? schedulers[0].stream(request, sampler) : this.routed(request, sampler);
  }

  stats(): SamplingStats {
    const [total, ...others] = this.schedulers.map((scheduler) => ({ ...scheduler.stats() }));
    for (const key of Object.keys(total) as (keyof SamplingStats)[]) {
      for (const stats of others) total[key] += stats[key];
    }
    return total;
  }

  private async *routed(request: SampleRequest, sampler: Sampler): AsyncGenerator<readonly SampledToken[]> {
    const { prompt, group, maxNewTokens } = request;
    // The choices of one prompt share its array.
    const seat = this.seats.get(group ?? prompt) ?? {
      replica: this.choose(prompt, sampler),
      running: 0,
      tokens: 0,
    };
    this.seats.set(group ?? prompt, seat);
    if (seat.running++ === 0) {
      seat.tokens =
        prompt.length + (group?.size ?? 1) * (Math.min(maxNewTokens, LONGEST_EXPECTED_REPLY) || 0);
      this.loads[seat.replica] += seat.tokens;
    }
    try {
      yield* this.schedulers[seat.replica].stream(request, sampler);
    } finally {
      if (--seat.running === 0) this.loads[seat.replica] -= seat.tokens;
    }
  }

  private choose(prompt: readonly number[], { adapter }: Sampler): number {
    const costs = this.schedulers.map(
      (scheduler, i) => this.loads[i] - scheduler.cachedLength(prompt, adapter),
    );
    return costs.indexOf(Math.min(...costs));
  }
}
