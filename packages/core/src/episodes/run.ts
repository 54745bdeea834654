import type { Lend } from "../concurrency/slots.js";
import type { SamplingParams } from "../contracts/chat.js";
import type { AgentContext, Task } from "../contracts/plugins.js";
import type { SandboxLimits } from "../contracts/sandbox.js";
import { describeTask } from "../data/tasks.js";
import { InputError } from "../errors.js";
import { ProblemList } from "../problems/problem-list.js";
import { untimed } from "../profile/timer.js";
import type { SessionLimits } from "../proxy/session.js";
import { randomKey } from "../random.js";
import type { Registry } from "../registry/registry.js";
import { secretScrubber } from "../run/secrets.js";
import { failingCallsWarning } from "../tools/uses.js";
import { hideSecrets } from "./blame.js";
import { episodeSlots, mostUnderWay } from "./places.js";
import type { PluginChoice } from "./plan.js";
import { type Attempt, type EpisodeRuntime, type Played, playEpisode, type Stage } from "./play.js";
import { Preflight } from "./preflight.js";
import type { EpisodeGroup, EpisodeResult } from "./result.js";
import { RunState } from "./run-state.js";
import { scoreEpisodes, type WeightedReward } from "./scoring.js";
import { suppliesOf } from "./supplies.js";
import { RowWarnings } from "./task-check.js";
import { tidyUp } from "./tidy.js";
import { Watchdog } from "./watchdog.js";

/** How to run and score episodes. */
export interface RunEpisodesOptions extends PluginChoice {
  /** Episodes per task. The default is 1. */
  readonly nSamples?: number;
  /** In `train`, the default, `sampling` replaces a request's own temperature, top-p and top-k. */
  readonly mode?: AgentContext["mode"];
  readonly seed?: number;
  readonly step?: number;
  readonly sampling?: SamplingParams;
  readonly limits?: SessionLimits;
  /**
   * The most episodes under way at once. It never changes the results. The default keeps the engine full:
   * an episode that waits on a tool lets another start.
   */
  readonly concurrency?: number;
  /** An agent's time limit, not counting its waits on the model. The default is 300. */
  readonly agentTimeoutSeconds?: number;
  /** The time limit of one call to a reward. The default is 60. */
  readonly rewardTimeoutSeconds?: number;
  /** The time limit of one call to a tool. The default is 60. */
  readonly toolTimeoutSeconds?: number;
  /** The most bytes of a tool's result that the model is shown. The default is 1 MiB. */
  readonly maxToolResponse?: number;
  /** The sandbox plugin. The default is the best usable one that suits the tasks. */
  readonly sandbox?: string;
  /** The defaults are those of the `--sandbox-*` flags. */
  readonly sandboxLimits?: Partial<SandboxLimits>;
  /** The most sandboxes that run commands at once. The default is one for each core. */
  readonly sandboxConcurrency?: number;
  /** The reward of an episode whose agent throws or times out. Without it, the episode fails. */
  readonly failedReward?: number;
  /** Puts each reply's thinking, in its tags, at the start of an episode's `text` and `messages`. */
  readonly includeThinking?: boolean;
  /** Lets the Trainer update and save while these episodes run, so one may span several weight versions. */
  readonly background?: boolean;
  /** @internal Runs each episode and its scoring, perhaps after a wait, so that calls can share a limit. */
  readonly admit?: (play: (lend?: Lend) => Promise<void>) => Promise<void>;
  /** Aborting ends every episode, and rejects with the signal's reason. */
  readonly signal?: AbortSignal;
  /** Called as each episode is scored or fails, in no fixed order. */
  readonly onEpisode?: (episode: EpisodeResult) => void;
  readonly onWarning?: (text: string) => void;
}

/** One task's episodes while they run. */
interface OpenGroup {
  readonly task: Task;
  readonly rewards: readonly WeightedReward[];
  readonly played: Played[];
  unfinished: number;
}

const keep: Lend = (wait) => wait;

/** Runs and scores a group of episodes for each task. Results are in the order of task and then sample. */
export async function runEpisodes(
  { registry, proxy, time, places = 64 }: EpisodeRuntime,
  tasks: readonly Task[],
  options: RunEpisodesOptions = {},
): Promise<EpisodeGroup[]> {
  const {
    nSamples = 1,
    concurrency = mostUnderWay(places),
    seed = 0,
    step = 0,
    mode = "train",
    signal,
  } = options;
  const { maxToolResponse = 1, sandboxConcurrency = 1 } = options;
  checkNumbers({ nSamples, concurrency, maxToolResponse, sandboxConcurrency }, options);
  signal?.throwIfAborted();
  const preflight = await passPreflight(registry, tasks, options);
  const { plan } = preflight;
  const unprepared = new Set(tasks.filter((task) => !preflight.isSandboxed(task)));
  const supplies = suppliesOf({ registry, proxy }, plan, options, unprepared);
  const rewardNames = tasks.map((task) => plan.rewardsOf(task));
  const rewards = await buildRewards(registry, rewardNames);
  const groups = tasks.map(
    (task, index): OpenGroup => ({ task, rewards: rewards[index], played: [], unfinished: nSamples }),
  );

  const watchdog = new Watchdog();
  const {
    sampling,
    limits,
    failedReward,
    includeThinking,
    agentTimeoutSeconds: timeoutSeconds = 300,
  } = options;
  const shared = { registry, proxy, time, sampling, limits, failedReward, timeoutSeconds, watchdog };
  const warn = RunState.of(registry).warner((text) => options.onWarning?.(supplies.tools.scrub(text)));
  const stage: Stage = {
    ...shared,
    ...supplies,
    includeThinking,
    agent: plan.agent,
    step,
    mode,
    warn: (text) => warn(text),
  };
  const queue = attempts(groups, nSamples, mode === "train" ? [seed, step] : [seed]);
  const { admit = (play) => play() } = options;
  const slots = episodeSlots(places, options.concurrency);
  const work = async () => {
    for (const [group, attempt] of queue) {
      if (watchdog.aborted) return;
      await slots.run(0, (lendOwn) =>
        admit(async (lendShared = keep) => {
          if (watchdog.aborted) return;
          // More episodes would only mean more open sandboxes, all waiting for the same cores.
          const lend: Lend = preflight.isSandboxed(group.task) ? keep : (wait) => lendOwn(lendShared(wait));
          await finish(group, await playEpisode(stage, attempt, lend), stage, options);
        }),
      );
    }
  };

  const onAbort = () => watchdog.abort(signal?.reason);
  if (signal?.aborted) onAbort();
  signal?.addEventListener("abort", onAbort);
  const workers = Math.min(concurrency, tasks.length * nSamples);
  await Promise.all(Array.from({ length: workers }, () => work().catch((error) => watchdog.abort(error))));
  signal?.removeEventListener("abort", onAbort);

  const everyPlayed = groups.flatMap((group) => group.played);
  if (watchdog.aborted) await tidyUp(everyPlayed, stage, options.onWarning);
  watchdog.throwIfAborted();
  const failing = failingCallsWarning(everyPlayed.map(({ episode }) => episode));
  if (failing) warn(failing, "failing tool calls");
  return groups.map(({ task, played }) => ({ task, episodes: played.map(({ episode }) => episode) }));
}

async function passPreflight(registry: Registry, tasks: readonly Task[], options: RunEpisodesOptions) {
  registry.checkOptions();
  const problems = new ProblemList();
  const warnOnce = RunState.of(registry).warner(options.onWarning);
  const warnings = new RowWarnings((text) => warnOnce(text));
  const setting = { problems, offline: false, warn: warnings.warn, signal: options.signal };
  const preflight = new Preflight(registry, options, setting);
  await preflight.check(tasks);
  problems.throwIfAny();
  warnings.flush(tasks.length);
  await preflight.readySandbox(tasks);
  return preflight;
}

/** Every episode, with keys that depend on what it is and never on when it runs. */
function* attempts(
  groups: readonly OpenGroup[],
  nSamples: number,
  run: readonly number[],
): Generator<[OpenGroup, Attempt]> {
  // A small dataset can put one task in a batch twice, and the two groups should differ.
  const repeats = new Map<string, number>();
  for (const group of groups) {
    const { task } = group;
    const repeat = repeats.get(task.id) ?? 0;
    repeats.set(task.id, repeat + 1);
    const shared = { task, group: { size: nSamples }, luckKey: randomKey("luck", ...run, task.id, repeat) };
    for (let sample = 0; sample < nSamples; sample++) {
      yield [group, { ...shared, sample, samplingKey: randomKey(...run, task.id, repeat, sample) }];
    }
  }
}

/** Scores an episode at once; or, if a reward compares the group, all of it when its last episode ends. */
async function finish(group: OpenGroup, played: Played, stage: Stage, options: RunEpisodesOptions) {
  const { task, rewards } = group;
  const { watchdog, warn, time = untimed } = stage;
  group.played[played.episode.sample] = played;
  group.unfinished--;
  const together = rewards.some(({ plugin }) => plugin.scoreGroup);
  if (watchdog.aborted || (together && group.unfinished > 0)) return;

  const ready = together ? group.played : [played];
  const episodes = ready.map(({ episode }) => episode);
  const { rewardTimeoutSeconds: timeoutSeconds = 60, rewardOptional } = options;
  const sandboxOf = ({ sample }: EpisodeResult) => group.played[sample].sandbox;
  const context = {
    rewards,
    where: describeTask(task),
    watchdog,
    timeoutSeconds,
    rewardOptional,
    sandboxOf,
    warn,
  };
  await time("rewards", () => scoreEpisodes(episodes, context));
  for (const { error } of episodes) {
    if (error) hideSecrets(error, [stage.tools.scrub, secretScrubber({}, task.dockerEnv)]);
  }
  await tidyUp(ready, stage, options.onWarning);
  if (!watchdog.aborted) for (const episode of episodes) options.onEpisode?.(episode);
}

/** For each list of names, the rewards with their weights. */
export async function buildRewards(registry: Registry, namesByTask: readonly (readonly string[])[]) {
  const built: Record<string, WeightedReward> = Object.create(null);
  for (const name of new Set(namesByTask.flat())) {
    built[name] = {
      name,
      plugin: await registry.resolve("reward", name),
      ...registry.settings("reward", name),
    };
  }
  return namesByTask.map((names) => names.map((name) => built[name]));
}

function checkNumbers(counts: Record<string, number>, options: RunEpisodesOptions): void {
  for (const [name, value] of Object.entries(counts)) {
    if (!Number.isInteger(value) || value < 1)
      throw new InputError(`${name} must be a whole number above 0.`);
  }
  for (const name of ["agentTimeoutSeconds", "rewardTimeoutSeconds", "toolTimeoutSeconds"] as const) {
    if (!((options[name] ?? 1) > 0)) throw new InputError(`${name} must be above 0.`);
  }
  if (!Number.isFinite(options.failedReward ?? 0)) throw new InputError("failedReward must be finite.");
}
