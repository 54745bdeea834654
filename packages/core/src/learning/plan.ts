import { join } from "node:path";
import type { CommandModel } from "../commands/command-model.js";
import type { Hooks } from "../commands/hooks.js";
import type { Resources } from "../commands/resources.js";
import { trafficRewards } from "../from-traffic/index.js";
import { episodeFlags, type ServeOptions } from "../options/commands.js";
import { pluginFileOptions } from "../options/groups.js";
import { DEFAULT_RANK, GATE_EPISODES, learnedAdapterOptions, learnOptions } from "../options/learn-groups.js";
import { OptionError, type OptionsOutput, pickOptions } from "../options/parse.js";
import { flagOptions } from "../options/plugin-flags.js";
import { Checking } from "../planning/checking.js";
import { readRows } from "../planning/read-rows.js";
import { type Workload, WorkloadCheck } from "../planning/workload.js";
import type { TrainerSetup } from "../training/setup.js";
import { VersionStore } from "./versions/index.js";

/** What `serve` has by the time that its plugins are loaded. */
interface ServeStart {
  readonly model: CommandModel;
  readonly options: ServeOptions;
  /** The options as the caller gave them. */
  readonly given: object;
  readonly resources: Resources;
  readonly hooks: Required<Hooks>;
}

/** All of `serve --learn` that is known, and has been checked, before the model is loaded. */
export interface LearningPlan {
  readonly options: ServeOptions;
  readonly hooks: Required<Hooks>;
  readonly directory: string;
  readonly store: VersionStore;
  /** The gate's tasks, and the episodes of each that a side plays. */
  readonly workload: Workload;
  readonly samples: number;
  /** The rewards that score traffic with no feedback. */
  readonly trafficRewards: readonly string[];
  /** What to load the Trainer with. */
  readonly trainerOptions: OptionsOutput<typeof learnedAdapterOptions>;
  readonly setup: Pick<TrainerSetup, "trainable" | "defaultLoraRank" | "needs">;
}

/** Checks the gate's tasks and plugins, and takes the folder. Without `learn`, it refuses its options. */
export async function planLearning(start: ServeStart): Promise<LearningPlan | undefined> {
  const { model, options, resources, hooks } = start;
  if (!options.learn) return refuseIdleOptions(start);
  const { record, evalPath } = options;
  if (record === undefined) {
    throw learnError((name) => `${name("learn")} trains on recorded traffic. Add ${name("record")} DIR.`);
  }
  if (evalPath === undefined) {
    throw learnError(
      (name) =>
        `${name("learn")} needs tasks on which to test a candidate before it goes live. ` +
        `Add ${name("evalPath")} FILE, and a reward for them.`,
    );
  }
  const checking = new Checking(model, resources, hooks);
  const episodes = new WorkloadCheck(checking, { ...options, nSamples: 1 });
  const source = { ...options, path: evalPath, split: options.evalSplit };
  const tasks = await readRows(checking, source, (chunk) => episodes.check(chunk));
  const workload = await episodes.finish(tasks, true);
  checking.problems.throwIfAny();
  checking.rowWarnings.flush(tasks.length);

  const feedbackOnly = options.scoreUnratedS === undefined;
  const rewards = trafficRewards(model.registry, { reward: options.reward, feedbackOnly });
  if (!feedbackOnly && rewards.length === 0) {
    throw learnError(
      (name) => `${name("scoreUnratedS")} needs a reward. Add ${name("rewardFnPath")} or ${name("reward")}.`,
    );
  }

  const directory = options.learnDir ?? join(record, "learning");
  const store = await VersionStore.open(join(directory, "versions"), {
    keep: options.keepVersions,
    onWarning: hooks.onWarning,
  });
  resources.defer(() => store.close());
  return {
    ...{ options, hooks, directory, store, workload },
    samples: options.evalSamples ?? Math.ceil(GATE_EPISODES / tasks.length),
    trafficRewards: rewards,
    trainerOptions: pickOptions(learnedAdapterOptions, options),
    setup: {
      trainable: true,
      defaultLoraRank: DEFAULT_RANK,
      needs: options.klLossCoef > 0 ? ["reference"] : [],
    },
  };
}

function refuseIdleOptions({ model, given }: ServeStart): undefined {
  const flags = episodeFlags(model.registry).filter(({ plugin }) => plugin.kind !== "backend");
  const shape = { ...flagOptions(flags), ...learnOptions };
  const isGiven = (key: string) => (Reflect.get(given, key) ?? false) !== false;
  const idle = Object.keys(shape).find((key) => !(key in pluginFileOptions) && isGiven(key));
  if (idle === undefined) return undefined;
  throw new OptionError(
    shape,
    (name) => `${name(idle)} is only for ${name("learn")}. Add that, or leave it out.`,
  );
}

function learnError(say: ConstructorParameters<typeof OptionError>[1]): OptionError {
  return new OptionError(learnOptions, say);
}
