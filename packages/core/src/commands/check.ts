import { messageOf } from "../errors.js";
import type { TrainConfig } from "../options/commands.js";
import { Checking } from "../planning/checking.js";
import { examineRun } from "../planning/run-plan.js";
import type { Problem } from "../problems/problems.js";
import { CommandModel } from "./command-model.js";
import { completeHooks, type Hooks } from "./hooks.js";
import { withResources } from "./resources.js";

/** What `checkTraining` found. */
export interface CheckResult {
  /** Empty if the run can start. Of many rows with one fault, the first few are listed and the rest counted. */
  readonly problems: readonly Problem[];
  /** The tasks that could be read from `datasetPath`. */
  readonly rows: number;
  /** Absent if there are problems, or if some rows were not read. */
  readonly totalSteps?: number;
  /** What could not be checked. */
  readonly notes: readonly string[];
}

/**
 * Checks the options, the plugin files and every row as `train` does first, and returns all the problems.
 * It loads no model, connects to no server and makes no run folder.
 */
export async function checkTraining(config: TrainConfig, given: Hooks = {}): Promise<CheckResult> {
  const hooks = completeHooks(given);
  return withResources(hooks, async (resources) => {
    const checking = new Checking(new CommandModel(resources, hooks), resources, hooks, true);
    const { rows, plan } = await examineRun(checking, config).catch((error: unknown) => {
      hooks.signal.throwIfAborted();
      // A plugin may throw anything, and that is no reason to lose the problems so far.
      checking.problems.add({ text: messageOf(error) });
      return { rows: 0, plan: undefined };
    });
    return {
      problems: checking.problems.list(),
      rows,
      totalSteps: plan?.order.totalSteps,
      notes: checking.notes,
    };
  });
}
