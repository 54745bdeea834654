import { BoundedCache } from "../bounded-cache.js";
import { unlessAborted } from "../concurrency/signals.js";
import type { ChecksTasks, Task } from "../contracts/plugins.js";
import type { SourcedTool } from "../contracts/tools.js";
import type { TaskList } from "../data/task-list.js";
import { TaskSet } from "../data/task-set.js";
import type { Registry } from "../registry/registry.js";
import type { OfferedTool } from "../tools/offer.js";
import { EpisodePlan, type PluginChoice } from "./plan.js";
import { RunState } from "./run-state.js";
import { type CheckSetting, TaskCheck } from "./task-check.js";

type CheckedKind = "agent" | "tool" | "toolSource" | "reward";

/** Who meets which tasks, by the plugin's name. */
type Meetings = Map<string, Task[]>;

/** The tools for one allow-list, and what is wrong with the rest of it. */
interface Allowed {
  readonly tools: readonly OfferedTool[];
  readonly faults: readonly unknown[];
}

const PREPARED_AT_ONCE = 4096;

/**
 * Does all that can refuse a run and needs no model: checks names, starts the rewards, lists the sources'
 * tools, has each plugin check its tasks, and readies the sandbox. It takes the tasks a chunk at a time, and
 * keeps none. Nothing is done twice for one task of a run.
 */
export class Preflight {
  readonly plan: EpisodePlan;
  /** The names of those that some task has. */
  readonly used = { reward: new Set<string>(), tool: new Set<string>() };
  private readonly state: RunState;
  private readonly checks = new Map<string, TaskCheck>();
  /** The sources' tools, once they have been listed. */
  private sourced?: readonly SourcedTool[];
  private listing: "whole" | "partial" | "failed" = "whole";
  /** Thousands of rows have a few allow-lists between them. */
  private readonly allowed = new BoundedCache<Allowed>(2 ** 16);
  private readonly sandboxed = new TaskSet();
  private demand?: { user?: string; imageTask?: Task };

  constructor(
    private readonly registry: Registry,
    private readonly choice: PluginChoice & { readonly sandbox?: string },
    private readonly setting: CheckSetting,
  ) {
    this.state = RunState.of(registry);
    this.plan = new EpisodePlan(registry, choice, setting.problems);
  }

  /** Whether some task so far is known to need a sandbox. */
  get needsSandbox(): boolean {
    return this.demand !== undefined;
  }

  /** Checks a chunk, and adds what is wrong to the problems. */
  async check(tasks: readonly Task[]): Promise<void> {
    const { plan } = this;
    for (const task of tasks) plan.checkMessages(task);
    const rewards = meetingsOf(tasks, (task) => plan.rewardsOf(task));
    if (plan.agent !== "") await this.ask("agent", new Map([[plan.agent, [...tasks]]]));
    await this.ask("reward", rewards);
    await this.ask(
      "toolSource",
      meetingsOf(tasks, (task) => plan.tools.sourcesFor(task)),
    );
    await this.listSources(tasks.filter((task) => plan.tools.sourcesFor(task).length > 0));
    const registered = meetingsOf(tasks, (task) => {
      const { tools, faults } = this.allowedFor(task);
      for (const fault of faults) this.setting.problems.addError(fault, task.tools && task);
      for (const { name } of tools) this.used.tool.add(name);
      return tools.filter(({ sourced }) => !sourced).map(({ name }) => name);
    });
    await this.ask("tool", registered);
    for (const name of rewards.keys()) this.used.reward.add(name);

    this.noteUsers("tool", registered);
    this.noteUsers("reward", rewards);
    for (const task of tasks) {
      if (task.docker === undefined && this.choice.sandbox === undefined) continue;
      this.sandboxed.add(task);
      this.demand ??= {};
      if (task.docker !== undefined) this.demand.imageTask ??= task;
    }
  }

  /** A checked task's tools, as far as they can be known. */
  toolsOf(task: Task): readonly OfferedTool[] {
    return this.allowedFor(task).tools;
  }

  /** Whether a checked task is known to need a sandbox. */
  isSandboxed(task: Task): boolean {
    return this.sandboxed.has(task);
  }

  /** Once all the tasks are checked: chooses the sandbox, if one is needed, and has it prepare for them. */
  async readySandbox(tasks: TaskList): Promise<string | undefined> {
    if (!this.demand) return undefined;
    const { user = "The run", imageTask } = this.demand;
    const chosen = await this.state.sandbox({ name: this.choice.sandbox, user, imageTask });
    const needy: Task[] = [];
    const prepare = () => this.state.prepare(chosen, needy.splice(0), this.setting.signal);
    for (const task of tasks)
      if (this.isSandboxed(task) && needy.push(task) === PREPARED_AT_ONCE) await prepare();
    await prepare();
    return chosen.name;
  }

  private noteUsers(kind: "tool" | "reward", meetings: Meetings): void {
    for (const [name, tasks] of meetings) {
      if (!this.registry.traits(kind, name).sandbox) continue;
      this.demand ??= {};
      this.demand.user ??= `The ${kind} "${name}"`;
      for (const task of tasks) this.sandboxed.add(task);
    }
  }

  private async ask(kind: CheckedKind, meetings: Meetings): Promise<void> {
    const { problems, signal } = this.setting;
    for (const [name, tasks] of meetings) {
      const subject = `The ${kind} "${name}"`;
      const check = this.checks.get(subject) ?? new TaskCheck(subject, this.setting);
      this.checks.set(subject, check);
      if (!check.isActive || !this.isWorthBuilding(kind, name)) continue;
      await this.state.once(`check ${kind} ${name}`, tasks, async (fresh) => {
        await unlessAborted(this.askOne(kind, name, check, fresh), signal);
        return problems.count === 0;
      });
    }
  }

  /** A plugin that is built for each episode is built here only for its check. So, offline, is one with `init`. */
  private isWorthBuilding(kind: CheckedKind, name: string): boolean {
    const has = (method: string) => this.registry.hasMethod(kind, name, method);
    if (has("checkTasks")) return true;
    return kind !== "agent" && kind !== "tool" && !(this.setting.offline && has("init"));
  }

  private async askOne(kind: CheckedKind, name: string, check: TaskCheck, tasks: Task[]): Promise<void> {
    const { registry } = this;
    const perEpisode = kind === "agent" || kind === "tool";
    const build = (): Promise<ChecksTasks> =>
      perEpisode ? registry.create(kind, name) : registry.resolve(kind, name);
    const plugin = await this.setting.problems.attempt(build);
    if (!plugin) return check.giveUp();
    try {
      await check.run(plugin, tasks);
    } finally {
      if (perEpisode) await registry.release(plugin);
    }
  }

  private async listSources(tasks: readonly Task[]): Promise<void> {
    const { problems, offline, signal } = this.setting;
    // A server that is down would hide the faults that have been found.
    if (offline || this.listing === "failed" || problems.count > 0) return;
    const { sources } = this.plan.tools;
    await this.state.once(`list ${sources}`, tasks, async (fresh) => {
      const lists = await unlessAborted(
        problems.attempt(() => listsOf(this.registry, sources, fresh)),
        signal,
      );
      if (!lists) this.listing = "failed";
      else if (lists.includes(undefined)) this.listing = "partial";
      this.sourced = lists?.flatMap((list) => list ?? []);
      this.allowed.clear();
      return fresh.every((task) => lists && this.allowedFor(task).faults.length === 0);
    });
  }

  private allowedFor(task: Task): Allowed {
    const key = task.tools ? JSON.stringify(task.tools) : "";
    return this.allowed.get(key) ?? this.allowed.set(key, this.resolve(task));
  }

  private resolve(task: Task): Allowed {
    const { tools: offer } = this.plan;
    const faults: unknown[] = [];
    const onFault = (error: unknown) => void faults.push(error);
    const certain = offer.certain(task, onFault);
    if (!this.sourced || faults.length > 0 || offer.sourcesFor(task).length === 0)
      return { tools: certain, faults };
    const names = this.listing === "whole" ? task.tools : certain.map(({ name }) => name);
    return { tools: offer.resolve({ ...task, tools: names }, this.sourced, onFault), faults };
  }
}

async function listsOf(registry: Registry, sources: readonly string[], tasks: readonly Task[]) {
  const lists: (readonly SourcedTool[] | undefined)[] = [];
  for (const name of sources) lists.push(await (await registry.resolve("toolSource", name)).list?.(tasks));
  return lists;
}

function meetingsOf(tasks: readonly Task[], namesOf: (task: Task) => readonly string[]): Meetings {
  const meetings: Meetings = new Map();
  for (const task of tasks) {
    for (const name of namesOf(task)) {
      const own = meetings.get(name);
      if (own) own.push(task);
      else meetings.set(name, [task]);
    }
  }
  return meetings;
}
