import type { Slots } from "../concurrency/slots.js";
import type { Task } from "../contracts/plugins.js";
import { taskAt } from "../data/task-list.js";
import {
  type EpisodeGroup,
  episodeSlots,
  type RunEpisodesOptions,
  throwIfAllFailed,
} from "../episodes/index.js";
import type { Algorithm, StepBatch } from "../loss/algorithm.js";
import { cannotRollOut } from "../loss/declared.js";
import { randomKey } from "../random.js";
import type { TrainingRun } from "./training-run.js";

/** One call to `runEpisodes`. */
interface Rollout {
  readonly groups: Promise<EpisodeGroup[]>;
  readonly controller: AbortController;
  /** Tells the hooks of its episodes from now on. */
  show(): void;
}

/**
 * Gives an algorithm each step's tasks and episodes. With `maxStaleness` N, it starts the first rollout of
 * the next N steps too, which go on while the weights are updated. Step s + N starts only once step s - 1 is
 * over, so no token is trained more than N steps after the weights that sampled it.
 */
export class Collector {
  /** By step, the rollouts that the algorithm has not asked for yet. */
  private readonly ahead = new Map<number, Rollout>();
  private readonly running = new Set<Rollout>();
  private readonly slots?: Slots;
  /** False while the algorithm's first rollout is not of the step's own tasks. */
  private isAheadUseful = true;
  private readonly onStop = () => this.abortAll(this.run.parts.hooks.signal.reason);

  constructor(private readonly run: TrainingRun) {
    const { options, trainer, hooks } = run.parts;
    if (options.maxStaleness > 0) {
      this.slots = episodeSlots(trainer.model.maxRunningRequests, options.maxRunningPrompts);
    }
    hooks.signal.addEventListener("abort", this.onStop);
  }

  /** Has the algorithm collect a step's batch. Steps must come in order, and one at a time. */
  async collect(algorithm: Algorithm, step: number): Promise<StepBatch> {
    const { context, data, order } = this.run.parts;
    this.startAhead(step);
    const own = this.tasksOf(step);
    const spareRows = order.spareRowsOf(step);
    const moreTasks = (count: number) =>
      Array.from({ length: count }, () => taskAt(data.training, spareRows.next().value));

    const sampled: EpisodeGroup[] = [];
    let calls = 0;
    this.isAheadUseful = false;
    const rollout = async (tasks: readonly Task[]) => {
      const call = ++calls;
      const isOwn = call === 1 && tasks.length === own.length && tasks.every((task, i) => task === own[i]);
      this.isAheadUseful ||= isOwn;
      const started = (isOwn ? this.take(step) : undefined) ?? this.start(tasks, step, call);
      started.show();
      const groups = await started.groups;
      // A small refill whose episodes all fail is not a step in which all failed.
      sampled.push(...groups);
      throwIfAllFailed(sampled);
      return groups;
    };
    const batch = await algorithm.collect({ ...context, tasks: [...own], step, rollout, moreTasks });
    this.dropUnused(step);
    return batch;
  }

  /** With sampling ahead, what shares the limit on running episodes with a step's other episodes. */
  admit(step: number): RunEpisodesOptions["admit"] {
    const { slots } = this;
    return slots && ((play) => slots.run(step, play));
  }

  /** Cancels the episodes that are still under way, and waits until they have ended. */
  async close(): Promise<void> {
    this.run.parts.hooks.signal.removeEventListener("abort", this.onStop);
    this.abortAll(new Error("The run has ended."));
    await Promise.allSettled([...this.running].map(({ groups }) => groups));
  }

  private tasksOf(step: number): Task[] {
    const { data, order } = this.run.parts;
    return order.rowsOf(step).map((row) => taskAt(data.training, row));
  }

  private startAhead(step: number): void {
    const { options, order } = this.run.parts;
    if (options.maxStaleness === 0 || !this.isAheadUseful) return;
    for (let next = step; next <= Math.min(step + options.maxStaleness, order.totalSteps); next++) {
      if (!this.ahead.has(next)) this.ahead.set(next, this.start(this.tasksOf(next), next, 1));
    }
  }

  private take(step: number): Rollout | undefined {
    const rollout = this.ahead.get(step);
    this.ahead.delete(step);
    return rollout;
  }

  private dropUnused(step: number): void {
    const unused = this.take(step);
    if (!unused) return;
    unused.controller.abort(new Error("The algorithm did not ask for this episode."));
    this.run.warnings.warn(
      "ahead",
      `Step ${step}: --max-staleness gains nothing, since the first rollout of the algorithm ` +
        `"${this.run.parts.options.algo}" was not of the step's own tasks. Sampling ahead is paused.`,
    );
  }

  /** `call` counts the step's rollouts, from 1. */
  private start(tasks: readonly Task[], step: number, call: number): Rollout {
    const { trainer, workload, algorithm, options, hooks } = this.run.parts;
    if (!workload || algorithm.learnsFrom === "rows") {
      throw cannotRollOut(options.algo);
    }
    hooks.signal.throwIfAborted();
    const progress = { kind: "episodes" as const, step, done: 0, total: tasks.length * options.nSamples };
    let isShown = false;
    const report = () => {
      if (isShown && progress.done > 0) hooks.onProgress({ ...progress });
    };
    const controller = new AbortController();
    const groups = trainer.runEpisodes(tasks, {
      ...workload.episodeOptions,
      // The earliest step goes first, since the next update waits for it.
      ...(this.slots && { background: true, admit: this.admit(step) }),
      // An algorithm that samples a task again within the step wants new episodes.
      seed: call === 1 ? options.seed : randomKey(options.seed, "rollout", call)[0],
      step,
      signal: controller.signal,
      onEpisode: () => {
        progress.done++;
        report();
      },
    });
    const show = () => {
      isShown = true;
      report();
    };
    const rollout = { groups, controller, show };
    this.running.add(rollout);
    // A later step's failure is thrown when that step asks for its episodes, and is not unhandled until then.
    const forget = () => this.running.delete(rollout);
    groups.then(forget, forget);
    return rollout;
  }

  private abortAll(reason: unknown): void {
    for (const { controller } of this.running) controller.abort(reason);
  }
}
