import { evalOptionGroups, type HostHooks } from "../../../core/src/host.js";
import {
  type EvalConfig,
  type EvalResult,
  evaluate,
  InputError,
  type PluginKind,
} from "../../../core/src/index.js";
import type { CommandContext, CommandDefinition } from "../command.js";
import { formatColumns } from "../format.js";
import { loadProjectEval } from "../project/eval-config.js";
import { isProject } from "../project/folder.js";

/** With one of these, even a project that learns from its rows may have episodes to score. */
const PLAYERS: readonly PluginKind[] = ["reward", "agent", "environment", "datasetLoader"];

/** `espalier eval` */
export const definition: CommandDefinition = {
  groups: evalOptionGroups,
  argument: {
    usage: "[dir]",
    key: "dir",
    help: "A project folder, whose settings, model and held-out rows then stand in for flags",
  },
  takesPluginFlags: "always",
  async run({ dir, ...flags }: EvalConfig & { dir?: string }, context) {
    if (dir === undefined && !flags.datasetPath && isProject(".")) {
      throw new InputError("Give --dataset-path, or evaluate this folder's project with: espalier eval .");
    }
    const result = await (dir === undefined
      ? evaluate(flags, context.hooks)
      : evaluateProject(dir, flags, context));
    context.print(result, summary(result));
  },
};

async function evaluateProject(dir: string, flags: Record<string, unknown>, { hooks, say }: CommandContext) {
  const setup = { enter: true, onWarning: hooks.onWarning };
  const { project, config, isTrainedOn } = await loadProjectEval(dir, flags, setup);
  const hasOwn = (kind: PluginKind) => project.registry.list(kind).some(({ source }) => source === "file");
  const isPlayable = ["datasetPath", "reward"].some((key) => key in flags) || PLAYERS.some(hasOwn);
  if (project.learnsFromRows && !isPlayable) {
    throw new InputError(
      "This project learns from its rows, and eval scores episodes: give it --dataset-path and --reward.\n" +
        "A run measures the loss on the held-out rows itself, and espalier status NAME shows it.",
    );
  }
  if (!("modelPath" in flags))
    say(`Evaluating ${config.modelPath}, as it is before training. Name a trained model with --ckpt.`);
  if (isTrainedOn) say("The project holds out no rows, so these are the ones that it trains on.");
  const own: HostHooks = { ...hooks, registry: project.registry };
  return evaluate(config, own).catch((error) => {
    throw project.locate(error);
  });
}

function summary(result: EvalResult): string {
  const { episodes, failedEpisodes, truncatedEpisodes, reward, interval, episodesPath, sft } = result;
  const { rewards, roles = {}, info, passAtK, passAtKIntervals } = result;
  const rows = (prefix: string, means: Readonly<Record<string, number>>) =>
    Object.entries(means).map(([name, mean]) => [prefix + name, mean.toFixed(3)]);
  return formatColumns([
    ["episodes", `${episodes}${failedEpisodes > 0 ? ` (${failedEpisodes} failed)` : ""}`],
    ["reward", estimate(reward, interval)],
    ...rows("rewards.", rewards),
    ...rows("roles.", roles),
    ...rows("info.", info),
    ...Object.entries(passAtK).map(([k, rate]) => [`pass@${k}`, estimate(rate, passAtKIntervals[k])]),
    ["tokens", `${result.responseTokens.toFixed(1)} an episode`],
    ...(truncatedEpisodes > 0 ? [["truncated", `${truncatedEpisodes} of ${episodes}`]] : []),
    ...(episodesPath ? [["saved in", episodesPath]] : []),
    ...(sft
      ? [["SFT rows", sft.rows > 0 ? `${sft.rows}, from ${sft.tasks} tasks, in ${sft.path}` : "0"]]
      : []),
  ]);
}

function estimate(value: number, interval?: EvalResult["interval"]): string {
  const range = interval ? ` (95% interval ${interval[0].toFixed(3)} to ${interval[1].toFixed(3)})` : "";
  return value.toFixed(3) + range;
}
