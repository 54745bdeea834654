import type { ChecksTasks, CheckTasksContext, Task } from "../contracts/plugins.js";
import { describeTask } from "../data/tasks.js";
import { InputError, messageOf } from "../errors.js";
import type { ProblemList } from "../problems/problem-list.js";
import { withPluginLine } from "./blame.js";

/** Each refusal costs an exception or two, and this many have made the point. */
const MOST_REFUSALS = 10_000;

/** Where the checks of a command's tasks report to. */
export interface CheckSetting {
  readonly problems: ProblemList;
  readonly offline: boolean;
  readonly warn: CheckTasksContext["warn"];
  readonly signal?: AbortSignal;
}

/** Puts chunks of tasks to one plugin's `checkTasks`, and finds out which rows it refuses. */
export class TaskCheck {
  private refusals = 0;
  private hasGivenUp = false;

  /** `subject` names the plugin, as `The reward "math"`. */
  constructor(
    private readonly subject: string,
    private readonly setting: CheckSetting,
  ) {}

  /** False once it has failed for a reason that is no row's, or has refused very many. */
  get isActive(): boolean {
    return !this.hasGivenUp;
  }

  /** Leaves the plugin alone from here on. */
  giveUp(): void {
    this.hasGivenUp = true;
  }

  async run(plugin: ChecksTasks, tasks: readonly Task[]): Promise<void> {
    if (!this.isActive || typeof plugin.checkTasks !== "function") return;
    const { problems } = this.setting;
    const failure = await this.failureOf(plugin, tasks, this.setting.warn);
    if (!failure) return;
    const before = this.refusals;
    // What fails with no tasks at all is not about any of them.
    if (!(await this.failureOf(plugin, []))) await this.narrow(plugin, tasks, failure);
    if (this.refusals === before) {
      problems.addError(failure);
      this.giveUp();
    } else if (this.refusals >= MOST_REFUSALS) {
      problems.add({ text: `${this.subject} refused ${MOST_REFUSALS} rows, so it was not shown the rest.` });
      this.giveUp();
    }
  }

  /** Halves tasks that failed together, down to the single ones that fail. */
  private async narrow(plugin: ChecksTasks, tasks: readonly Task[], failure: InputError): Promise<void> {
    if (tasks.length === 1) {
      this.refusals++;
      return this.setting.problems.addError(failure, tasks[0]);
    }
    const middle = tasks.length >> 1;
    for (const half of [tasks.slice(0, middle), tasks.slice(middle)]) {
      const own = this.refusals < MOST_REFUSALS && (await this.failureOf(plugin, half));
      if (own) await this.narrow(plugin, half, own);
    }
  }

  /** A task that is shown again is not warned of again. */
  private async failureOf(
    plugin: ChecksTasks,
    tasks: readonly Task[],
    warn: CheckSetting["warn"] = () => {},
  ) {
    const { offline, signal } = this.setting;
    signal?.throwIfAborted();
    try {
      await plugin.checkTasks?.(tasks, { offline, warn });
      return undefined;
    } catch (cause) {
      signal?.throwIfAborted();
      if (cause instanceof InputError) return cause;
      const message = messageOf(withPluginLine(cause));
      return new InputError(`${this.subject} failed in checkTasks: ${message}`, { cause });
    }
  }
}

/** Counts the rows that each warning is about, to give it once, when all have been seen. */
export class RowWarnings {
  private readonly found = new Map<string, { readonly first: string; count: number }>();

  constructor(private readonly onWarning: (text: string) => void) {}

  /** A warning with no task is passed on at once. */
  readonly warn = (text: string, task?: Task<unknown>): void => {
    const entry = this.found.get(text);
    if (!task) this.onWarning(text);
    else if (entry) entry.count++;
    else if (this.found.size < 100) this.found.set(text, { first: describeTask(task), count: 1 });
  };

  /** Gives the warnings about rows, of which `total` were checked. */
  flush(total: number): void {
    for (const [text, { first, count }] of this.found) {
      this.onWarning(`${first} (${count} of ${total} rows): ${text}`);
    }
    this.found.clear();
  }
}
