import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { resolve } from "node:path";
import { isHubDataset, trainOptions } from "../../../../core/src/host.js";
import { Registry } from "../../../../core/src/index.js";
import type { ConfigKey } from "./keys.js";

/** Options with every path made absolute, taking relative ones from `base`. */
export function withAbsolutePaths(
  options: Readonly<Record<string, unknown>>,
  keys: readonly ConfigKey[],
  base: string,
): Record<string, unknown> {
  const placeholders = new Map(keys.map(({ option, value }) => [option, value]));
  const absolute = Object.fromEntries(
    Object.entries(options).map(([key, value]) => [key, resolvePaths(value, placeholders.get(key), base)]),
  );
  const sets = options.evals === undefined ? undefined : trainOptions.evals.safeParse(options.evals).data;
  if (sets) absolute.evals = sets.map((set) => ({ ...set, path: resolvePaths(set.path, "PATH", base) }));
  return absolute;
}

/** An option's placeholder says whether it takes paths: `FILE`, `DIR`, data (`PATH`) or a `MODEL`. */
export function resolvePaths(value: unknown, placeholder: string | undefined, base: string): unknown {
  if (Array.isArray(value)) return value.map((item) => resolvePaths(item, placeholder, base));
  if (typeof value !== "string" || value === "") return value;
  const path = resolve(
    base,
    value.replace(/^~(?=\/|$)/, () => homedir()),
  );
  if (placeholder === "FILE" || placeholder === "DIR") return path;
  if (placeholder === "PATH") return !value.startsWith("~") && isHubDataset(value, base) ? value : path;
  if (placeholder !== "MODEL" || isBuiltinModel(value)) return value;
  return /^[.~/]/.test(value) || existsSync(path) ? path : value;
}

/** True for a model such as `tiny`. */
export function isBuiltinModel(name: unknown): boolean {
  return typeof name === "string" && new Registry().has("builtinModel", name);
}
