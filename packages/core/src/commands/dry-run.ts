import { inspect } from "node:util";
import type { TrainSequence } from "../batch/train-sequence.js";
import type { ChatTokenizer } from "../chat/tokenizer.js";
import type { Message, ToolDefinition } from "../contracts/chat.js";
import type { Task } from "../contracts/plugins.js";
import { describeTask } from "../data/tasks.js";
import type { EpisodeResult } from "../episodes/index.js";
import { chainsOf } from "../evals/sft-rows.js";
import type { TrafficMethod } from "../from-traffic/method.js";
import { scoreTraffic } from "../from-traffic/score.js";
import { cannotRollOut } from "../loss/declared.js";
import { isJudged } from "../metrics/episode-measures.js";
import { hasNamedRole } from "../metrics/role-metrics.js";
import type { TrainConfig } from "../options/commands.js";
import { requestLimitOptions } from "../options/groups.js";
import { pickOptions } from "../options/parse.js";
import { modelOptions } from "../options/trainer-groups.js";
import { checkPrompts } from "../planning/check-prompts.js";
import { blamingPlugins, planRun, type RunPlan } from "../planning/run-plan.js";
import { type Workload } from "../planning/workload.js";
import { withoutSecrets } from "../run/secrets.js";
import { joinLaunchedRanks } from "../training/launch.js";
import type { Trainer } from "../training/trainer.js";
import { CommandModel } from "./command-model.js";
import { completeHooks, type Hooks, type HostHooks } from "./hooks.js";
import { withResources } from "./resources.js";

/** How much to try. */
export interface DryRunSize {
  /** How many rows, from the first. */
  readonly tasks: number;
  /** Episodes of each. The default is 1, or more if the data has too few rows. */
  readonly samples?: number;
}

/** An episode, as plain data. */
export interface TriedEpisode
  extends Pick<
    EpisodeResult,
    | "sample"
    | "messages"
    | "toolUses"
    | "reward"
    | "rewards"
    | "missedPrecondition"
    | "info"
    | "truncated"
    | "hitTokenLimit"
    | "failed"
  > {
  readonly taskId: string;
  /** The row's file and line. */
  readonly origin: string;
  readonly metadata: unknown;
  /** One, unless the agent began again or played several parts. */
  readonly conversations: readonly {
    readonly messages: readonly Message[];
    readonly tools: readonly ToolDefinition[];
  }[];
  /** The weight of each of `rewards`. */
  readonly weights: Readonly<Record<string, number>>;
  /** The rewards that the agent or the environment put on turns. */
  readonly turnRewards: readonly number[];
  readonly roleRewards?: EpisodeResult["roleRewards"];
  readonly error?: string;
  /** The error with its causes. */
  readonly stack?: string;
}

/** A row, as the algorithm would train on it. It has no sequences if it would be left out. */
export interface TriedRow {
  readonly taskId: string;
  readonly origin: string;
  readonly sequences: readonly {
    /** On its last token that carries loss. In a pair, it is positive on the preferred side. */
    readonly advantage?: number;
    readonly spans: readonly { readonly text: string; readonly tokens: number; readonly loss: boolean }[];
  }[];
}

/** What a run would begin with: episodes, or rows for a method that samples none. */
export interface DryRun {
  readonly model: string;
  readonly algo: string;
  readonly episodes: readonly TriedEpisode[];
  readonly failedEpisodes: number;
  readonly rows: readonly TriedRow[];
}

/** Checks a run as `train` does, and tries its first rows on the starting model. It writes nothing. */
export async function dryRun(config: TrainConfig, size: DryRunSize, given: HostHooks = {}): Promise<DryRun> {
  await joinLaunchedRanks(config);
  const hooks = completeHooks(given);
  return withResources(hooks, async (resources) => {
    const model = new CommandModel(resources, hooks);
    const plan = await planRun(model, config, resources, hooks);
    const { options, algorithm, traffic } = plan;
    const workload = algorithm.learnsFrom === "rows" ? undefined : plan.workload;
    // A new adapter changes no reply, and the other models serve only the loss.
    const trainer = await model.load(pickOptions(modelOptions, options), {
      ...pickOptions(requestLimitOptions, options),
      trainable: false,
    });
    const tasks = plan.data.dataset.slice(0, size.tasks);
    const episodes = traffic
      ? await scoreRecorded(tasks, plan, traffic, trainer, hooks)
      : workload
        ? await playEpisodes(tasks, size, workload, trainer, hooks)
        : [];
    const rows = workload || traffic ? [] : await encodeRows(tasks, plan, trainer, hooks);
    const failedEpisodes = episodes.filter(({ failed }) => failed).length;
    return { model: options.modelPath, algo: options.algo, episodes, failedEpisodes, rows };
  });
}

async function scoreRecorded(
  tasks: readonly Task[],
  { context }: RunPlan,
  traffic: TrafficMethod,
  trainer: Trainer,
  { signal, onWarning }: Required<Hooks>,
): Promise<TriedEpisode[]> {
  await traffic.prepare({ ...context, trainer, tokenizer: trainer.getTokenizer(), signal });
  const scoring = { ...traffic.scoring, signal, onWarning };
  const episodes = await scoreTraffic(traffic.episodesOf(tasks), trainer, scoring);
  const { registry } = trainer;
  const weightOf = (name: string) =>
    scoring.rewards?.includes(name) ? registry.settings("reward", name).weight : 1;
  return episodes.map((episode) => triedEpisode(episode.task, episode, weightOf));
}

async function playEpisodes(
  tasks: readonly Task[],
  size: DryRunSize,
  workload: Workload,
  trainer: Trainer,
  hooks: Required<Hooks>,
): Promise<TriedEpisode[]> {
  await checkPrompts(workload, trainer, hooks);
  const nSamples = size.samples ?? Math.ceil(size.tasks / tasks.length);
  let done = 0;
  const groups = await trainer.runEpisodes(tasks, {
    ...workload.episodeOptions,
    nSamples,
    step: 1,
    onEpisode: () => hooks.onProgress({ kind: "episodes", done: ++done, total: tasks.length * nSamples }),
  });
  const weightOf = (name: string) => trainer.registry.settings("reward", name).weight;
  return groups
    .flatMap(({ task, episodes }) => episodes.map((episode) => triedEpisode(task, episode, weightOf)))
    .slice(0, size.samples === undefined ? size.tasks : undefined);
}

function triedEpisode(task: Task, episode: EpisodeResult, weightOf: (name: string) => number): TriedEpisode {
  const { sample, messages, turns, toolUses, reward, rewards, roleRewards, info, error } = episode;
  const { missedPrecondition, truncated, hitTokenLimit, failed } = episode;
  const conversations = chainsOf(turns.flatMap(({ records }) => records)).map((chain) => {
    const last = chain[chain.length - 1];
    return { messages: [...last.messages, last.reply], tools: last.tools ?? [] };
  });
  return {
    taskId: task.id,
    origin: describeTask(task),
    sample,
    metadata: withoutSecrets(task.metadata),
    messages,
    conversations,
    toolUses,
    reward: isJudged(episode) ? reward : null,
    rewards,
    weights: Object.fromEntries(Object.keys(rewards).map((name) => [name, weightOf(name)])),
    turnRewards: turns.flatMap((turn) => turn.reward ?? []),
    ...(hasNamedRole(episode) && { roleRewards }),
    missedPrecondition,
    info,
    truncated,
    hitTokenLimit,
    failed,
    ...(error && { error: error.message, stack: inspect(error) }),
  };
}

async function encodeRows(
  tasks: readonly Task[],
  { algorithm, context: checked, options }: RunPlan,
  trainer: Trainer,
  { signal }: Required<Hooks>,
): Promise<TriedRow[]> {
  const tokenizer = trainer.getTokenizer();
  const context = { ...checked, trainer, tokenizer, signal };
  await blamingPlugins(() => algorithm.prepare?.(context));
  const rollout = () => Promise.reject(cannotRollOut(options.algo));
  const rows: TriedRow[] = [];
  for (const task of tasks) {
    signal.throwIfAborted();
    const moreTasks = (count: number) => Array.from({ length: count }, (_, i) => tasks[i % tasks.length]);
    await blamingPlugins(async () => {
      const batch = await algorithm.collect({ ...context, tasks: [task], step: 1, rollout, moreTasks });
      const sequences = batch.sequences.map((sequence) => ({
        advantage: sequence.advantages?.[sequence.promptMask.lastIndexOf(false)],
        spans: spansOf(sequence, tokenizer),
      }));
      rows.push({ taskId: task.id, origin: describeTask(task), sequences });
    });
  }
  return rows;
}

/** A sequence's text, cut wherever the loss starts or stops. */
function spansOf({ tokens, promptMask }: TrainSequence, tokenizer: ChatTokenizer) {
  const starts = [...tokens.keys()].filter((at) => at === 0 || promptMask[at] !== promptMask[at - 1]);
  return starts.map((start, index) => {
    const ids = tokens.slice(start, starts[index + 1]);
    return { text: tokenizer.decode(ids), tokens: ids.length, loss: !promptMask[start] };
  });
}
