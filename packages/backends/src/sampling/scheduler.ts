import { setImmediate as nextTurn } from "node:timers/promises";
import type { SampledToken, SampleRequest, SamplingStats } from "../../../core/src/index.js";
import type { Lock } from "../engine/lock.js";
import { Batcher, type BatchLimits } from "./batcher.js";
import { Generation, type Sampler } from "./generation.js";
import { CLIENT_PASSES } from "./lanes.js";
import type { SamplingPass } from "./sampling-pass.js";

/** Continuous batching: while there are requests, it takes the lock for one pass at a time. */
export class Scheduler {
  private readonly batcher: Batcher;
  private running = false;
  private woken = false;
  /** The job that has lent the lock, and how many more passes it waits for. */
  private lender: { passes: number; resume(): void } | undefined = undefined;

  constructor(
    private readonly runPass: (pass: SamplingPass) => Promise<void>,
    private readonly lock: Lock,
    limits: BatchLimits,
    cacheSlots: number,
  ) {
    this.batcher = new Batcher(limits, cacheSlots);
  }

  async *stream(request: SampleRequest, sampler: Sampler): AsyncGenerator<readonly SampledToken[]> {
    const { signal } = request;
    sampler.checkCanSample();
    signal?.throwIfAborted();
    const generation = new Generation(request, sampler, () => this.wake());
    const abort = (): void => generation.fail(signal?.reason);
    signal?.addEventListener("abort", abort);
    try {
      this.batcher.add(generation);
      generation.advance();
      for (let tokens = await generation.read(); tokens.length > 0; tokens = await generation.read())
        yield tokens;
    } finally {
      signal?.removeEventListener("abort", abort);
      generation.finish();
    }
  }

  stats(): SamplingStats {
    return this.batcher.stats();
  }

  /** How many of a prompt's first tokens are in the cache now. */
  cachedLength(prompt: readonly number[], adapter: number): number {
    return this.batcher.cachedLength(prompt, adapter);
  }

  /** Call under the lock when the cache is lost. Running requests prefill again. */
  forgetPrefixes(): void {
    this.batcher.forget();
  }

  /** Call under the lock when an adapter's weights change, or the model's own. Its requests prefill again. */
  forgetPrefixesOf(adapter: number): void {
    this.batcher.forget(adapter);
  }

  /** Ends the requests of a sampler that is closing, or those of all. */
  cancel(sampler?: Sampler): void {
    for (const generation of this.batcher.generations) {
      if (!sampler || generation.model === sampler) generation.fail(new Error("The model is closed."));
    }
  }

  /** Call under the lock, from one job at a time. Clients' requests get a few passes, if there are any. */
  async giveWay(): Promise<void> {
    if (!this.running) return;
    await this.lock.lend(
      new Promise((resume) => {
        this.lender = { passes: CLIENT_PASSES, resume };
      }),
    );
  }

  private wake(): void {
    this.woken = true;
    if (!this.running) void this.loop();
  }

  private async loop(): Promise<void> {
    this.running = true;
    while (this.woken) {
      // Requests that arrive in one turn of the event loop share a pass.
      await nextTurn();
      this.woken = false;
      await this.lock.run(() => this.step());
    }
    this.running = false;
    this.resumeLender();
  }

  private async step(): Promise<void> {
    const pass = this.batcher.next();
    if (!pass) return;
    try {
      await this.runPass(pass);
    } catch (error) {
      for (const generation of pass.membersAtFault) generation.fail(error);
      this.forgetPrefixes();
    }
    this.woken = true;
    if (this.lender && (--this.lender.passes === 0 || pass.members[0].background)) this.resumeLender();
  }

  private resumeLender(): void {
    this.lender?.resume();
    this.lender = undefined;
  }
}
