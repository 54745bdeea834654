import {
  fromTrafficOptions,
  hasValue,
  idleWithAgent,
  idleWithRows,
  idleWithTraffic,
  needsOf,
} from "../../../../core/src/host.js";
import { Registry } from "../../../../core/src/index.js";
import type { Reading } from "./shorthands.js";

/** What an algorithm asks of a run. */
export interface Method {
  readonly learnsFromRows: boolean;
  readonly learnsFromTraffic?: boolean;
  /** True if it learns from episodes, or has evals to play. */
  readonly playsEpisodes: boolean;
  /** `undefined` where that cannot be told yet. */
  readonly hasTeacher?: boolean;
}

/** A user's own algorithm is built only by its run, so `dataset_type` speaks for it. */
export async function methodOf({ draft, flags, settings }: Reading): Promise<Method> {
  const name = flags.algo ?? draft.values.algo;
  const registry = new Registry();
  const builtin = registry.list("algorithm").find((each) => each.name === name && each.source === "builtin");
  const algorithm = builtin && (await registry.resolve("algorithm", builtin.name));
  const type = settings.get("dataset_type")?.value ?? "rl";
  const learnsFromRows = algorithm ? algorithm.learnsFrom === "rows" : type !== "rl" && type !== "distill";
  return {
    learnsFromRows,
    learnsFromTraffic: hasValue(
      flags.fromTraffic ?? (flags.datasetPath ? undefined : draft.values.fromTraffic),
    ),
    playsEpisodes: !learnsFromRows || hasValue(flags.evals ?? draft.values.evals),
    hasTeacher: algorithm && needsOf(algorithm).includes("teacher"),
  };
}

/**
 * Leaves out the file's keys that the run has no use for, where core would refuse the same as flags. One file
 * often serves several methods, and ReinforceNow ignores such keys.
 */
export function dropIdleKeys(reading: Reading, method: Method, registry: Registry): void {
  const { draft, flags, settings, warn } = reading;
  const { values } = draft;
  const drop = (options: readonly string[], reason: string, also: readonly string[] = []) => {
    const names = new Set([...draft.drop(options.filter((key) => flags[key] === undefined)), ...also]);
    if (names.size > 0)
      warn(`${[...names].join(", ")} ${names.size > 1 ? "are" : "is"} not used: ${reason}.`);
  };

  if (method.learnsFromRows) {
    const isPenalty = draft.origins.get("klLossCoef")?.name !== "algorithm.kl_loss_coef";
    drop(
      [...idleWithRows(values, registry), "advEstimator", ...(isPenalty ? ["klLossCoef"] : [])],
      `${values.algo} learns from the rows, not from episodes`,
      settings.has("algorithm.loss_fn") ? ["algorithm.loss_fn"] : [],
    );
  }
  if (method.learnsFromTraffic) drop(idleWithTraffic(values, registry), "the run trains on recorded traffic");
  else drop(Object.keys(fromTrafficOptions), "there is no data.from_traffic");
  if (method.playsEpisodes) drop(idleWithAgent(values, registry), "the agent in use has no such option");
  if (flags.algo !== undefined && method.hasTeacher === false) {
    drop(["teacherCkpt", "distillKlCoef"], `${flags.algo} has no teacher`);
  }
  if (![values.valSplit, values.valPath, values.evals].some(hasValue)) {
    drop(["valInterval"], "there is no data.val_split, data.val_path or evals");
  }
}
