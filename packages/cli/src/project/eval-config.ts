import { basename, dirname, isAbsolute, resolve } from "node:path";
import { episodeFlags, evalOptions, type RunRecord, readRunRecord } from "../../../core/src/host.js";
import type { EvalConfig, TrainConfig } from "../../../core/src/index.js";
import { loadProject, type Project, type ProjectSetup } from "./load.js";

/** What means something else in training, and so comes from the flags alone. */
const FLAGS_ONLY = ["batchSize", "nSamples", "loraRoles"];
/** The files to write, which `config.yml` has no keys for. */
const OUTPUTS = ["saveSft", "saveEpisodes"];
/** What decides, beside the data, which rows a share holds out. */
const SPLITTING = [
  { key: "seed", flag: "--seed" },
  { key: "valSplit", flag: "--val-split" },
  { key: "split", flag: "--split" },
] as const;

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
  if (!("datasetPath" in flags) && training.valPath === undefined && training.valSplit !== undefined) {
    const warning = await leakWarning(training, flags);
    if (warning) setup.onWarning?.(warning);
  }
  const isTrainedOn = !("datasetPath" in flags) && (training.valPath ?? training.valSplit) === undefined;
  return { project, config: config as EvalConfig, isTrainedOn };
}

/** A warning if the rows that `training` holds out may not be those that its model was kept from. */
async function leakWarning(training: TrainConfig, flags: object): Promise<string | undefined> {
  if (!("modelPath" in flags)) return undefined;
  const risk = "so the model may have trained on some of the rows that are held out here";
  const trained = await optionsOfRun(training.modelPath);
  if (!trained) {
    const typed = SPLITTING.filter(({ key }) => key in flags).map(({ flag }) => flag);
    if (typed.length === 0) return undefined;
    return `The held-out rows depend on ${typed.join(" and ")}, ${risk}, unless its run had the same.`;
  }
  const now = { ...training, seed: training.seed ?? 0 };
  const had = SPLITTING.filter(({ key }) => trained[key] !== now[key]).map(({ key, flag }) =>
    trained[key] === undefined ? `no ${flag}` : `${flag} ${trained[key]}`,
  );
  return had.length > 0 ? `The model's run had ${had.join(" and ")}, ${risk}.` : undefined;
}

/** The options of the run whose final model or checkpoint this is, if it is one. */
async function optionsOfRun(model: string): Promise<RunRecord["options"] | undefined> {
  if (!isAbsolute(model)) return undefined;
  const parent = dirname(model);
  const run = basename(parent) === "checkpoints" ? dirname(parent) : parent;
  return (await readRunRecord(run).catch(() => undefined))?.options;
}
