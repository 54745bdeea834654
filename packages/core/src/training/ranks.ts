import type { LoadOptions } from "../contracts/backend.js";
import type { ChosenBackend } from "./choose-backend.js";
import { launchOf } from "./launch.js";
import { type CheckedTrainerOptions, optionError } from "./options.js";

type RankOptions = Pick<CheckedTrainerOptions, "worldSize" | "tpSize" | "shardWeights">;

/** The ranks to load a model on, or nothing for one device. It refuses sizes that do not fit together. */
export function ranksFor(
  { worldSize: given, tpSize, shardWeights }: RankOptions,
  { name: backendName, backend }: ChosenBackend,
): Pick<LoadOptions, "worldSize" | "tpSize" | "shardWeights"> {
  const launched = launchOf()?.size;
  const worldSize = given ?? launched ?? tpSize;
  if (worldSize % tpSize !== 0) {
    throw optionError((name) => {
      const world = given
        ? `${name("worldSize")} (${given})`
        : `The launcher's number of ranks (${worldSize})`;
      return `${world} must be a multiple of ${name("tpSize")} (${tpSize}).`;
    });
  }
  if (worldSize === 1) return {};
  if (launched && launched !== worldSize) {
    throw optionError(
      (name) =>
        `${name("worldSize")} is ${worldSize}, but the launcher started ${launched} ranks. Make them equal.`,
    );
  }
  if (!backend.capabilities.ranks) {
    throw optionError(
      (name) =>
        `The backend "${backendName}" does not run on several ranks. Leave out ${name("worldSize")} and ` +
        `${name("tpSize")}, and start the command without mpirun or srun.`,
    );
  }
  return { worldSize, tpSize, shardWeights };
}
