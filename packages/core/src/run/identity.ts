import { createHash, hash } from "node:crypto";
import { existsSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import { isHubDataset } from "../data/source.js";
import { withoutLoss } from "../data/task-store.js";
import type { TrainOptions } from "../options/commands.js";
import { algorithmDefaults } from "../planning/run-algorithm.js";
import type { PluginOptionValues, Registry } from "../registry/index.js";
import { digestOfPath } from "./input-digests.js";
import { comparedOptions, inputPaths } from "./marked-options.js";
import type { RunRecord } from "./record.js";
import type { MarkedRows } from "./row-marks.js";
import { withoutSecrets } from "./secrets.js";

const OTHER_MODEL_KEYS = ["baseCkpt", "refCkpt", "teacherCkpt", "criticCkpt"] as const;
const MODEL_MARKERS = ["config.json", "adapter_config.json"];

/** All that decides a run's result, in the form that `run.json` stores. */
export type RunIdentity = Pick<RunRecord, "totalSteps" | "options" | "digests"> & {
  /** The rows behind the digests, to say how they differ from a run's. It is not stored. */
  readonly data?: MarkedRows;
  /** What stands for an algorithm's option that an older record lacks. It is not stored. */
  readonly pluginDefaults?: PluginOptionValues;
};

/** The digest of data that has not been read, so that only the options can be compared. */
export const UNREAD = "";

/** Describes a run that is about to start. Paths become absolute, so it can be resumed from anywhere. */
export async function identifyRun(
  options: TrainOptions,
  registry: Registry,
  data?: MarkedRows,
  totalSteps = 0,
): Promise<RunIdentity> {
  const absolute = (path: string | undefined) => path && resolve(path);
  const paths = {
    agentFn: absolute(options.agentFn),
    rewardFnPath: absolute(options.rewardFnPath),
    datasetLoaderFn: absolute(options.datasetLoaderFn),
    plugin: options.plugin.map((path) => resolve(path)),
  };
  const files: Record<string, string> = {};
  for (const path of Object.values(paths).flat()) {
    if (path) files[path] = hash("sha256", await readFile(path));
  }
  for (const path of inputPaths(registry, options.plugins)) {
    const digest = await digestOfPath(path);
    if (digest) files[path] ??= digest;
  }
  const { modelPath, datasetPath, resume, ...rest } = options;
  const stored = withoutSecrets({
    modelPath: absoluteIfModel(modelPath),
    datasetPath: datasetPath && absoluteIfLocal(datasetPath),
    ...rest,
    ...paths,
    ...Object.fromEntries(OTHER_MODEL_KEYS.map((key) => [key, absoluteIfModel(options[key])])),
    valPath: options.valPath && absoluteIfLocal(options.valPath),
    evals: options.evals.map((set) => ({ ...set, path: absoluteIfLocal(set.path) })),
    fromTraffic: absolute(options.fromTraffic),
    runsDir: absolute(options.runsDir),
    plugins: mapValues(comparedOptions(registry, options.plugins), (values) =>
      mapValues(values, (value) => asJsonIfItIs(absoluteIfModel(value))),
    ),
  });
  const validation = data?.valRows && { validationTasks: data.valRows.digest };
  const tasks = data?.dataset.digest ?? UNREAD;
  const pluginDefaults = algorithmDefaults(registry, options);
  return { totalSteps, options: stored, digests: { tasks, ...validation, files }, data, pluginDefaults };
}

/** SHA-256 of some rows, or of parts of them. */
export function digestOf(values: Iterable<unknown>): string {
  const digest = createHash("sha256");
  for (const value of values) digest.update(JSON.stringify(value, withoutLoss));
  return digest.digest("hex");
}

/** A Hub id looks like a relative path, so only a folder that holds a model or an adapter is resolved. */
function absoluteIfModel(value: unknown): unknown {
  if (typeof value !== "string" || value === "") return value;
  return MODEL_MARKERS.some((name) => existsSync(join(value, name))) ? resolve(value) : value;
}

/** `0.5` typed after `--option` and 0.5 passed to `train` are one value. */
function asJsonIfItIs(value: unknown): unknown {
  try {
    return typeof value === "string" ? JSON.parse(value) : value;
  } catch {
    return value;
  }
}

function absoluteIfLocal(dataPath: string): string {
  return isHubDataset(dataPath) ? dataPath : resolve(dataPath);
}

function mapValues<From, To>(record: Readonly<Record<string, From>>, map: (value: From) => To) {
  return Object.fromEntries(Object.entries(record).map(([key, value]) => [key, map(value)]));
}
