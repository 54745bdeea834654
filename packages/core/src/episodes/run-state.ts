import { availableParallelism } from "node:os";
import { once } from "../concurrency/once.js";
import { Slots } from "../concurrency/slots.js";
import type { Task } from "../contracts/plugins.js";
import { TaskSet } from "../data/task-set.js";
import type { Registry } from "../registry/registry.js";
import { type ChosenSandbox, chooseSandbox, type SandboxDemand } from "../sandbox/choose.js";

const states = new WeakMap<Registry, RunState>();

/** What lasts from one call of `runEpisodes` to the next. A registry stands for a run. */
export class RunState {
  private readonly warned = new Set<string>();
  private readonly done = new Map<string, TaskSet>();
  private readonly sandboxes = new Map<string, Promise<ChosenSandbox>>();
  private readonly busy = new Map<number, Slots>();
  private imageTask?: Task;
  private preparing: Promise<unknown> = Promise.resolve();

  private constructor(private readonly registry: Registry) {}

  /** The state of a registry's run. */
  static of(registry: Registry): RunState {
    const state = states.get(registry) ?? new RunState(registry);
    states.set(registry, state);
    return state;
  }

  /** Returns a function that passes on the first warning of each topic. By default each text is a topic. */
  warner(onWarning?: (text: string) => void): (text: string, topic?: string) => void {
    return (text, topic = text) => {
      if (!this.warned.has(topic)) onWarning?.(text);
      this.warned.add(topic);
    };
  }

  /** Does `work` on those of the tasks that it has not yet passed under this key. `false` is no pass. */
  async once(key: string, tasks: readonly Task[], work: (fresh: Task[]) => unknown): Promise<void> {
    const done = this.done.get(key) ?? new TaskSet();
    this.done.set(key, done);
    const fresh = tasks.filter((task) => !done.has(task));
    if (fresh.length === 0 || (await work(fresh)) === false) return;
    for (const task of fresh) done.add(task);
  }

  /** The run's sandbox. Once a row has needed an image, all rows get the kind that runs them. */
  sandbox(demand: SandboxDemand): Promise<ChosenSandbox> {
    this.imageTask ??= demand.imageTask;
    const imageTask = demand.name === undefined ? this.imageTask : demand.imageTask;
    const key = `${imageTask !== undefined} ${demand.name ?? ""}`;
    // A failure is forgotten, since a program that is told what to install may try again.
    return once(this.sandboxes, key, () => chooseSandbox(this.registry, { ...demand, imageTask }));
  }

  /** Has a sandbox prepare for those of the tasks that it has not yet seen. Calls that overlap take turns. */
  prepare({ name, provider }: ChosenSandbox, tasks: readonly Task[], signal?: AbortSignal): Promise<void> {
    const prepared = this.preparing.then(() =>
      this.once(`prepare ${name}`, tasks, (fresh) => provider.prepare?.(fresh, { signal })),
    );
    this.preparing = prepared.catch(() => undefined);
    return prepared;
  }

  /** Turns at being busy, which rollouts that overlap share. By default a command has a core to itself. */
  busySandboxes(most = availableParallelism()): Slots {
    const slots = this.busy.get(most) ?? new Slots(most);
    this.busy.set(most, slots);
    return slots;
  }
}
