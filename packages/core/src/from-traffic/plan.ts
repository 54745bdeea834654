import type { StoredTasks } from "../data/task-store.js";
import { buildRewards } from "../episodes/run.js";
import type { Algorithm } from "../loss/algorithm.js";
import { PolicyGradient } from "../loss/policy-gradient.js";
import { recombine } from "../loss/recombine.js";
import type { TrainOptions } from "../options/commands.js";
import type { Checking } from "../planning/checking.js";
import { givenFlags } from "../planning/idle-flags.js";
import { trafficRewards } from "./choose.js";
import { TrafficMethod } from "./method.js";
import { snapshotFor } from "./run-snapshot.js";
import { newSnapshot } from "./take.js";

/** What a run on recorded traffic has in place of a data set, and of its algorithm's own sampling. */
interface TrafficPlan {
  /** Empty if the traffic could not be read, which is then among the problems. */
  readonly tasks: StoredTasks;
  readonly method?: TrafficMethod;
}

/** Starts the rewards, and takes the run's snapshot of the store in `directory`, or finds it again. */
export async function planTraffic(
  checking: Checking,
  options: TrainOptions,
  directory: string,
  algorithm: Algorithm | undefined,
): Promise<TrafficPlan> {
  const { problems, model } = checking;
  const { registry } = model;
  const flagged = givenFlags(registry, options.plugins).flatMap(({ plugin }) =>
    plugin.kind === "reward" && !options.feedbackOnly ? plugin.name : [],
  );
  const rewards = [...new Set([...trafficRewards(registry, options), ...flagged])];
  await problems.attempt(() => buildRewards(registry, [rewards]));
  const choice = { ...options, directory, takesUnrated: rewards.length > 0 };
  const source = await problems.attempt(() => snapshotFor(checking, options, choice));
  if (!source) return { tasks: newSnapshot(checking).tasks };

  const { snapshot } = source;
  const { tasks } = snapshot;
  if (snapshot.unrated > 0 && playsEvals(options)) {
    checking.hooks.onWarning(
      `The run's rewards (${rewards.join(", ")}) also score the ${snapshot.unrated} episodes that have no ` +
        "feedback, whose tasks have no metadata. If they are only for the evals, add --feedback-only.",
    );
  }
  const method =
    algorithm && new TrafficMethod(averagedByToken(algorithm, options), source, options, rewards);
  return { tasks, method };
}

/** Whether a run on traffic has tasks to play, which only its evals do. */
export function playsEvals({ evals, valPath }: { evals?: readonly unknown[]; valPath?: unknown }): boolean {
  return Boolean(evals?.length) || valPath !== undefined;
}

/** Dividing by an episode's own length would tie its weight to its tokens, and let the baseline bias that. */
function averagedByToken(algorithm: Algorithm, { lossAverage }: TrainOptions): Algorithm {
  const isOpen = lossAverage === undefined && algorithm.loss === PolicyGradient.prototype.loss;
  const isStandard = algorithm instanceof PolicyGradient && isOpen;
  return isStandard ? recombine(algorithm, { average: "tokens" }) : algorithm;
}
