import { setTimeout as sleep } from "node:timers/promises";
import { withAnySignal } from "../concurrency/signals.js";
import type { TrafficReader } from "../traffic/index.js";
import type { Trainer } from "../training/trainer.js";
import { playGate } from "./gate.js";
import type { Inbox } from "./inbox.js";
import type { Journal, LearnerMetrics, Stage } from "./journal.js";
import type { Pacer } from "./pacer.js";
import type { LearningPlan } from "./plan.js";
import type { LearnerCheckpoint, LearnerState } from "./state.js";
import { stepOn } from "./step.js";
import { type Comparison, compare, describeComparison } from "./verdict.js";
import type { Candidate, Versions } from "./versions/index.js";

const POLL_MS = 100;
const LONGEST_BACKOFF_MS = 60_000;
/** Checkpoints are at least this far apart, and take at most about a twentieth of the time. */
const CHECKPOINT_MS = 5000;
const CHECKPOINT_SPACING = 20;
/** After this many failed steps or gates in a row, the weights are a likelier cause than a passing fault. */
const MOST_FAILURES = 3;

type Judged = Pick<LearnerMetrics, "gate" | "evalErrors">;

/** What a learner works with. */
interface LearnerParts {
  readonly plan: LearningPlan;
  readonly trainer: Trainer;
  readonly versions: Versions;
  readonly reader: TrafficReader;
  readonly inbox: Inbox;
  readonly checkpoint: LearnerCheckpoint;
  readonly journal: Journal;
  readonly pacer: Pacer;
  /** Ends learning. */
  readonly signal: AbortSignal;
}

/** Trains the candidate batch by batch, and takes it to the gate. The served weights are never its own. */
export class Learner {
  private saved: LearnerState;
  private saveAt = 0;
  private failedSteps = 0;
  private failedGates = 0;

  constructor(
    private readonly parts: LearnerParts,
    private state: LearnerState,
  ) {
    this.saved = state;
  }

  /** Learns until the signal aborts, and then saves. It never rejects. */
  async run(): Promise<void> {
    const { inbox, signal } = this.parts;
    let failures = 0;
    while (!signal.aborted) {
      const isFollowing = await this.attempt("disk", () => this.followLive());
      const isFull = isFollowing && (await this.attempt("traffic", () => inbox.fill()));
      if (isFull) await this.step();
      if (performance.now() >= this.saveAt && !signal.aborted) await this.save();
      failures = isFull === undefined || (isFull && this.failedSteps > 0) ? failures + 1 : 0;
      if (isFull && failures === 0) continue;
      const ms = Math.min(POLL_MS * 2 ** failures, LONGEST_BACKOFF_MS);
      await sleep(ms, undefined, { signal }).catch(() => {});
    }
    await this.save();
  }

  /** After a rejection or a rollback, goes on from the live version's weights and optimizer. */
  private async followLive(): Promise<true> {
    const { versions, trainer, inbox, reader, journal } = this.parts;
    const { live, rollbacks } = versions;
    const isRolledBack = rollbacks !== this.state.rollbacks;
    if (live.number === this.state.parent && !isRolledBack) return true;
    // What waits came in along with whatever the rollback undoes.
    const end = isRolledBack ? await reader.end() : 0;
    this.update({ parent: undefined });
    await trainer.restoreCheckpoint(live.path);
    if (isRolledBack) {
      const cursors = { store: reader.id, rated: end, unrated: end };
      inbox.moveTo(cursors);
      this.update({ cursors });
      journal.say(`Rolled back: learning goes on from version ${live.number}, with new traffic only`);
    }
    this.update({
      parent: live.number,
      rollbacks,
      episodes: live.episodes ?? 0,
      baseline: [],
      stepsSinceGate: 0,
    });
    return true;
  }

  private async step(): Promise<void> {
    const { plan, trainer, versions, inbox, journal, pacer, signal } = this.parts;
    let { cursors } = this.state;
    const outcome = await this.attempt("step", () =>
      pacer.run(async () => {
        const delivery = await inbox.take();
        cursors = delivery.cursors;
        const from = { trainer, baseline: this.state.baseline, live: versions.live };
        return stepOn(delivery.episodes, plan, from, signal);
      }),
    );
    if (!outcome) {
      // A batch that was only interrupted is read again after a restart. One that failed never is.
      if (signal.aborted) return;
      this.update({ cursors, ...(++this.failedSteps % MOST_FAILURES === 0 && { parent: undefined }) });
      return;
    }
    this.failedSteps = 0;
    const { metrics, baseline, rewardError, hasStrayed } = outcome;
    if (rewardError) journal.fail("reward", rewardError);
    if (outcome.warning) journal.warnOnce(outcome.warning);
    const { trainedEpisodes = 0 } = metrics;
    this.update({
      cursors,
      baseline,
      step: this.state.step + 1,
      episodes: this.state.episodes + trainedEpisodes,
      stepsSinceGate: this.state.stepsSinceGate + Math.sign(trainedEpisodes),
    });
    const isDue = hasStrayed || this.state.stepsSinceGate >= plan.options.gateInterval;
    const differs = trainer.model.weightVersion !== versions.live.weightVersion;
    const judged: Judged = isDue && differs ? await this.gate(hasStrayed) : {};
    // A candidate that can no longer learn from the traffic has had its one chance.
    if (hasStrayed && judged.gate?.verdict !== "passed" && !signal.aborted) {
      this.update({ parent: undefined });
    }
    await journal.log({
      step: this.state.step,
      ...metrics,
      ...judged,
      ...{ weightVersion: trainer.model.weightVersion, liveVersion: versions.live.number },
    });
  }

  /** Freezes a copy of the weights, has it judged, and acts on the verdict. */
  private async gate(hasStrayed: boolean): Promise<Judged> {
    const { trainer, versions, journal, pacer, signal } = this.parts;
    const { episodes, rollbacks, cursors, stepsSinceGate } = this.state;
    this.update({ stepsSinceGate: 0 });
    let candidate: Candidate | undefined;
    try {
      const save = (directory: string) => trainer.saveCheckpoint(directory);
      const { weightVersion } = trainer.model;
      candidate = await pacer.run(() =>
        versions.stage({ save, weightVersion, episodes, rollbacks, state: cursors }),
      );
      const staged = candidate;
      return await withAnySignal([signal, staged.signal], (either) => this.judge(staged, hasStrayed, either));
    } catch (error) {
      if (signal.aborted) this.update({ stepsSinceGate });
      if (signal.aborted || candidate?.signal.aborted) return {};
      return { evalErrors: { gate: journal.fail("disk", error) } };
    } finally {
      if (candidate) await versions.discard(candidate).catch((error) => journal.fail("disk", error));
    }
  }

  private async judge(candidate: Candidate, hasStrayed: boolean, signal: AbortSignal): Promise<Judged> {
    const { plan, trainer, versions, journal, pacer } = this.parts;
    const { step } = this.state;
    const lost = versions.live.gate?.lost ?? 0;
    const lease = versions.lease();
    let gate: Comparison;
    try {
      const sides = { live: lease.model, candidate: candidate.model };
      const { pairs, failures } = await playGate({ ...plan, trainer, pacer }, sides, step, signal);
      if (failures.length > 0) journal.fail("episode", failures[0]);
      gate = compare(pairs, plan.options.gateTolerance, lost);
    } catch (error) {
      signal.throwIfAborted();
      const reason = journal.fail("gate", error);
      if (++this.failedGates % MOST_FAILURES === 0) this.update({ parent: undefined });
      await versions.reject(candidate, { reason });
      return { evalErrors: { gate: reason } };
    } finally {
      lease.release();
    }
    this.failedGates = 0;
    const { verdict, reward, liveReward, episodes } = gate;
    const back = `training goes back to version ${versions.live.number}`;
    let sequel = hasStrayed ? `it is beyond --max-divergence, so ${back}` : "training goes on";
    if (verdict === "passed") {
      const version = await versions.publish(candidate, { reward, liveReward, episodes, lost: gate.lost });
      if (version.status === "live") this.update({ parent: version.number });
      sequel = `version ${version.number} is ${version.status}`;
    } else if (verdict === "rejected") {
      this.update({ parent: undefined });
      await versions.reject(candidate, {
        reward,
        liveReward,
        episodes,
        reason: "It is worse than the live version.",
      });
      sequel = back;
    }
    journal.say(`Step ${step}: gate ${describeComparison(gate)}; ${sequel}`);
    return { gate };
  }

  private async save(): Promise<void> {
    const { checkpoint, journal } = this.parts;
    const { state } = this;
    if (state === this.saved) return;
    const startedAt = performance.now();
    try {
      await checkpoint.save(state);
      this.saved = state;
    } catch (error) {
      journal.fail("disk", error);
    }
    const now = performance.now();
    this.saveAt = now + Math.max(CHECKPOINT_MS, CHECKPOINT_SPACING * (now - startedAt));
  }

  private update(changes: Partial<LearnerState>): void {
    this.state = { ...this.state, ...changes };
  }

  /** What `work` returns, or undefined once its failure has been told. */
  private async attempt<T>(stage: Stage, work: () => Promise<T>): Promise<T | undefined> {
    try {
      return await work();
    } catch (error) {
      if (!this.parts.signal.aborted) this.parts.journal.fail(stage, error);
      return undefined;
    }
  }
}
