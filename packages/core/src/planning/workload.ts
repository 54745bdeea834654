import type { SamplingParams } from "../contracts/chat.js";
import type { Task } from "../contracts/plugins.js";
import type { TaskList } from "../data/task-list.js";
import { NO_REWARD, Preflight, type RunEpisodesOptions, unplayedEnvironment } from "../episodes/index.js";
import type { EvalOptions } from "../options/commands.js";
import { toolSettingsOf } from "../options/tool-groups.js";
import type { OfferedTool } from "../tools/offer.js";
import type { Checking } from "./checking.js";
import { givenFlags, refuseIdleFlags } from "./idle-flags.js";
import { PromptSizes } from "./prompt-sizes.js";

/** The options that `train` and `evaluate` share. */
type EpisodeFlags = Omit<
  EvalOptions,
  "datasetPath" | "valSplit" | "loraRoles" | "passThreshold" | "saveSft" | "saveEpisodes"
>;

/** The tasks that a command may play, and how to run their episodes. */
export interface Workload {
  readonly tasks: TaskList;
  readonly sizes: PromptSizes;
  /** A task's tools, as far as they can be known before its episode. */
  toolsOf(task: Task): readonly OfferedTool[];
  readonly episodeOptions: RunEpisodesOptions;
  /** True if the tasks' messages are known to be the prompts. */
  readonly sendsTaskMessages: boolean;
}

/** Chooses the agent and the rewards, and checks all that needs no model, a chunk of tasks at a time. */
export class WorkloadCheck {
  private readonly flags: ReturnType<typeof givenFlags>;
  private readonly choice: RunEpisodesOptions;
  private readonly preflight: Preflight;
  private readonly sizes = new PromptSizes();

  constructor(
    private readonly checking: Checking,
    private readonly options: EpisodeFlags & { readonly rewardOptional?: boolean },
  ) {
    const { registry } = checking.model;
    this.flags = givenFlags(registry, options.plugins);
    const flagged = this.flags.flatMap(({ plugin }) => (plugin.kind === "reward" ? plugin.name : []));
    this.choice = {
      agent: options.agent,
      rewards: options.reward,
      extraRewards: [...new Set(flagged)],
      rewardOptional: options.rewardOptional,
      ...toolSettingsOf(options),
    };
    this.preflight = new Preflight(registry, this.choice, checking);
  }

  /** With `needsReward`, the tasks are refused without one even if the run's algorithm can do without. */
  async check(tasks: readonly Task[], needsReward = false): Promise<void> {
    const { problems } = this.checking;
    const { plan } = this.preflight;
    for (const task of plan.sendsTaskMessages ? tasks : []) {
      // Rows for SFT load as tasks too, but the built-in agent sends their messages as they are.
      if (task.messages.at(-1)?.role === "assistant") {
        problems.addFor(
          task,
          "its messages end in an assistant message, so the model would see the answer. Train on it with " +
            "--algo sft, or take that message off with --dataset-loader-fn.",
        );
      }
      const isUnscored = this.options.rewardOptional && !task.rewards?.length && !plan.rewardsOf(task).length;
      if (needsReward && isUnscored) problems.addFor(task, `it is in an eval set. ${NO_REWARD}`);
    }
    for (const task of tasks) this.sizes.add(task);
    await this.preflight.check(tasks);
  }

  /** Once all of `tasks` have been checked: readies the sandbox, and refuses flags that nothing would use. */
  async finish(tasks: TaskList, isWhole: boolean): Promise<Workload> {
    const { checking, preflight, options } = this;
    const { problems, hooks, offline, model, notes } = checking;
    const { plan, used } = preflight;
    const hasUnknownTools = offline && plan.tools.sources.length > 0;
    if (hasUnknownTools) {
      notes.push(
        `The tools of ${plan.tools.sources.join(" and ")} are known only once connected, so a tool name ` +
          "that no file has is taken to be one of them.",
      );
    }
    if (offline && preflight.needsSandbox) notes.push("The sandbox was not started, and no image was built.");
    const { sandbox: named } = this.choice;
    if (named !== undefined) await problems.attempt(() => model.registry.check("sandbox", named));

    // Which plugins are in use is known only if every row has passed.
    if (problems.count === 0 && isWhole) {
      await problems.attempt(async () => {
        refuseIdleFlags(this.flags, {
          agent: [plan.agent],
          reward: [...used.reward],
          toolSource: plan.tools.sources,
          ...(!hasUnknownTools && { tool: [...used.tool] }),
          ...(plan.sendsTaskMessages && { environment: [] }),
        });
        // What cannot start should say so now, not once the model has been downloaded.
        const sandbox = offline ? named : await preflight.readySandbox(tasks);
        if (sandbox !== undefined) refuseIdleFlags(this.flags, { sandbox: [sandbox] });
      });
      const unplayed = plan.sendsTaskMessages && unplayedEnvironment(model.registry);
      if (unplayed) hooks.onWarning(unplayed);
    }

    const episodeOptions: RunEpisodesOptions = {
      ...this.choice,
      agent: plan.agent,
      nSamples: options.nSamples,
      sampling: samplingOf(options),
      limits: { maxPromptTokens: options.maxPromptTokens },
      concurrency: options.maxRunningPrompts,
      agentTimeoutSeconds: options.agentTimeoutS,
      rewardTimeoutSeconds: options.rewardTimeoutS,
      failedReward: options.failedReward,
      includeThinking: options.includeThinking,
      signal: hooks.signal,
      onWarning: hooks.onWarning,
    };
    const toolsOf = (task: Task) => preflight.toolsOf(task);
    return { tasks, sizes: this.sizes, toolsOf, episodeOptions, sendsTaskMessages: plan.sendsTaskMessages };
  }
}

/** The workload under other tool and sandbox limits, such as those that a resumed run keeps. */
export function withToolFlags(workload: Workload, flags: EpisodeFlags): Workload {
  return { ...workload, episodeOptions: { ...workload.episodeOptions, ...toolSettingsOf(flags) } };
}

/** The sampling flags, as a session takes them. */
export function samplingOf(
  options: Pick<EvalOptions, "greedy" | "temperature" | "topP" | "topK" | "maxNewTokens">,
): SamplingParams {
  const { greedy, temperature, topP, topK, maxNewTokens } = options;
  return { temperature: greedy ? 0 : temperature, topP, topK, maxNewTokens };
}
