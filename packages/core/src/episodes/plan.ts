import type { Task } from "../contracts/plugins.js";
import { InputError } from "../errors.js";
import type { ProblemList } from "../problems/problem-list.js";
import type { Registry } from "../registry/registry.js";
import { chooseAgent } from "../registry/selection.js";
import { ToolOffer } from "../tools/offer.js";

/** The plugins that the caller named. */
export interface PluginChoice {
  /** The default is the agent in the user's files, or else the built-in one. */
  readonly agent?: string;
  /** For tasks that name none. The default is every reward in the user's files. */
  readonly rewards?: readonly string[];
  /** @internal Are added to `rewards`, or to its default. */
  readonly extraRewards?: readonly string[];
  /** For tasks that name none. The default is every tool in the user's files. */
  readonly tools?: readonly string[];
  /** Scores an episode 0 if there is no reward at all, which is otherwise an error. */
  readonly rewardOptional?: boolean;
}

/**
 * Which plugins will run. It checks their names and options, and builds nothing. A name that fails is added
 * to the problems and left out, so that the rest can be checked too.
 */
export class EpisodePlan {
  /** Empty if none could be chosen. */
  readonly agent: string = "";
  /** True for the default built-in agent, whose first request is the task's messages as they are. */
  readonly sendsTaskMessages: boolean;
  readonly tools: ToolOffer;
  /** For tasks that name no rewards. */
  private shared?: readonly string[];
  /** By name: what is wrong with a reward, or null. */
  private readonly verdicts = new Map<string, unknown>();
  private adviceForNoMessages?: string;

  constructor(
    private readonly registry: Registry,
    private readonly choice: PluginChoice,
    private readonly problems: ProblemList,
  ) {
    try {
      const agent = chooseAgent(registry, choice.agent);
      if (agent === undefined)
        throw new InputError("There is no agent. Give a file with one: --agent-fn FILE.");
      registry.check("agent", agent);
      this.agent = agent;
    } catch (error) {
      problems.addError(error);
    }
    this.sendsTaskMessages = registry
      .list("agent")
      .some((info) => info.name === this.agent && info.source === "builtin" && info.default);
    if (choice.rewards?.length)
      this.shared = this.usable([...choice.rewards, ...(choice.extraRewards ?? [])]);
    this.tools = new ToolOffer(registry, choice.tools, (error) => problems.addError(error));
  }

  /** The names of a task's rewards. */
  rewardsOf(task: Task): readonly string[] {
    if (task.rewards?.length) return this.usable(task.rewards, task);
    if (this.shared) return this.shared;
    const names = [...this.registry.implied("reward"), ...(this.choice.extraRewards ?? [])];
    // Any other agent may reward its own turns, which shows only once it has run.
    if (names.length === 0 && this.sendsTaskMessages && !this.choice.rewardOptional) {
      const unplayed = unplayedEnvironment(this.registry);
      this.problems.addError(new InputError(unplayed ? `There is no reward. ${unplayed}` : NO_REWARD));
    }
    this.shared = this.usable(names);
    return this.shared;
  }

  /** Refuses a task that leaves the built-in agent with nothing to send. */
  checkMessages(task: Task): void {
    if (!this.sendsTaskMessages || task.messages.length > 0) return;
    this.adviceForNoMessages ??=
      unplayedEnvironment(this.registry) ?? "Add one, or give an agent: --agent-fn FILE.";
    this.problems.addFor(task, `the row has no messages, prompt or question. ${this.adviceForNoMessages}`);
  }

  private usable(names: readonly string[], task?: Task): string[] {
    return [...new Set(names)].filter((name) => {
      const fault = this.faultOf(name);
      if (fault) this.problems.addError(fault, task);
      return !fault;
    });
  }

  private faultOf(name: string): unknown {
    if (this.verdicts.has(name)) return this.verdicts.get(name);
    let fault: unknown = null;
    try {
      this.registry.check("reward", name);
    } catch (error) {
      fault = error;
    }
    // Rows that hold something else under "rewards" may each have another name.
    if (this.verdicts.size < 1000) this.verdicts.set(name, fault);
    return fault;
  }
}

/** The advice for a run of the default agent whose files hold an environment, if they do. */
export function unplayedEnvironment(registry: Registry): string | undefined {
  const found = registry.list("environment").find(({ source }) => source === "file");
  return found && `Nothing plays the environment "${found.name}": add --env ${found.name}.`;
}

/** The advice for a run with nothing to score it. */
export const NO_REWARD = "There is no reward. Give a file with one (--reward-fn-path FILE), or use --reward.";
