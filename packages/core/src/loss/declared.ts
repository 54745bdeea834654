import { inspect } from "node:util";
import { InputError } from "../errors.js";
import type { Algorithm } from "./algorithm.js";
import type { Average, Need } from "./token-batch.js";

const NEEDS: readonly string[] = ["reference", "teacher", "critic"] satisfies Need[];

/** An algorithm's `needs`, checked. */
export function needsOf({ needs = [] }: Pick<Algorithm, "needs">): Need[] {
  if (Array.isArray(needs) && needs.every((need) => NEEDS.includes(need))) return [...new Set<Need>(needs)];
  throw new InputError(
    `An algorithm's needs must be a list from ${NEEDS.join(", ")}, not ${inspect(needs)}.`,
  );
}

/** An algorithm's `average`, checked, with its default. */
export function averageOf({ average = "tokens" }: Pick<Algorithm, "average">): Average {
  if (average === "tokens") return "tokens";
  if (average === "episodes") return "episodes";
  if (typeof average === "number" && Number.isFinite(average) && average > 0) return average;
  throw new InputError(`average must be "tokens", "episodes" or a positive number, not "${average}".`);
}

/** The error for an algorithm that declares `learnsFrom: "rows"`, and samples all the same. */
export function cannotRollOut(algo: string): InputError {
  return new InputError(`The algorithm "${algo}" learns from "rows", so it cannot call rollout.`);
}
