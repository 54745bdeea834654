import { InputError, type ModelSource } from "../../../core/src/index.js";

/** A graph comes from a model's config, so the engine's refusal of one is bad input. Other errors are kept. */
export function graphRefusal({ files }: ModelSource, error: unknown): unknown {
  const isRefusal = error instanceof Error && "code" in error && error.code === "EINVAL";
  return isRefusal ? new InputError(`The engine cannot run ${files.name}: ${error.message}`) : error;
}
