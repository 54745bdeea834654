import { resolve } from "node:path";
import { episodeFlags, evalOptions } from "../../../core/src/host.js";
import type { EvalConfig } from "../../../core/src/index.js";
import { loadProject, type Project, type ProjectSetup } from "./load.js";

/** What means something else in training, and so comes from the flags alone. */
const FLAGS_ONLY = ["batchSize", "nSamples", "loraRoles"];
/** The files to write, which `config.yml` has no keys for. */
const OUTPUTS = ["saveSft", "saveEpisodes"];

/** A project's settings as those of `evaluate`, on the rows that it holds out unless a flag names others. */
export async function loadProjectEval(
  dir: string,
  flags: Readonly<Record<string, unknown>>,
  setup: ProjectSetup,
): Promise<{ project: Project; config: EvalConfig; isTrainedOn: boolean }> {
  const [own, shared]: Record<string, unknown>[] = [{}, {}];
  for (const [key, value] of Object.entries(flags)) {
    if (OUTPUTS.includes(key)) own[key] = resolve(String(value));
    else (FLAGS_ONLY.includes(key) ? own : shared)[key] = value;
  }
  const project = await loadProject(dir, shared, setup);
  const [training] = project.configs;
  const keys = [...Object.keys(evalOptions), ...episodeFlags(project.registry).map(({ key }) => key)];
  // A flag that only training has stays in, to be refused.
  const applies = (key: string) => key in shared || (keys.includes(key) && !FLAGS_ONLY.includes(key));
  const config = { ...Object.fromEntries(Object.entries(training).filter(([key]) => applies(key))), ...own };

  const ifFlagged = (key: "split" | "valSplit") => (key in flags ? training[key] : undefined);
  if ("datasetPath" in flags) {
    Object.assign(config, { split: ifFlagged("split"), valSplit: ifFlagged("valSplit") });
  } else if (training.valPath !== undefined) {
    Object.assign(config, {
      datasetPath: training.valPath,
      split: ifFlagged("split") ?? training.valPathSplit,
    });
  }
  const isTrainedOn = !("datasetPath" in flags) && (training.valPath ?? training.valSplit) === undefined;
  return { project, config: config as EvalConfig, isTrainedOn };
}
