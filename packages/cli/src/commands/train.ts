import { trainOptionGroups } from "../../../core/src/host.js";
import { InputError, type TrainConfig, type TrainResult, train } from "../../../core/src/index.js";
import type { CommandDefinition } from "../command.js";
import { isProject } from "../project/folder.js";

/** `espalier train` */
export const definition: CommandDefinition = {
  groups: trainOptionGroups,
  noArgument: "Give the rows with --dataset-path, or train a project with: espalier run DIR",
  takesPluginFlags: true,
  stopNotice: "Stopping, and saving the last whole step.",
  async run(config: TrainConfig, { hooks, print }) {
    if (!config.datasetPath && !config.fromTraffic && isProject(".")) {
      throw new InputError(
        "train takes flags alone, and needs --dataset-path. To train this project: espalier run",
      );
    }
    const result = await train(config, hooks);
    print(result, trainSummary(result));
  },
};

/** How a run ended, in a line or two. */
export function trainSummary(result: TrainResult): string {
  const { state, step, totalSteps, runPath, modelPath, checkpointPath, best } = result;
  if (state === "finished") {
    const score =
      best && `\nThe best ${best.metric} was ${best.value.toFixed(3)}, at step ${best.step}: ${best.path}`;
    return `Finished at step ${step}. The model is in ${modelPath}${score ?? ""}`;
  }
  if (totalSteps === 0) return "Stopped before it began.";
  const saved = checkpointPath ? `The checkpoint is in ${checkpointPath}` : `The run is in ${runPath}`;
  return `Stopped after step ${step} of ${totalSteps}. ${saved}\nAdd --resume to the same command to go on.`;
}
