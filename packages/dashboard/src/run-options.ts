import { z } from "zod";
import { flagsOf, type OptionShape, trainOptions } from "../../core/src/host.js";
import type { RunOptions } from "../wire/runs.js";
import type { ServedRun } from "./served-run.js";

/** These say which run it is, and nothing of how it trains. */
const LABELS = new Set(["savePath", "runsDir", "runName", "description", "resume"]);

/** A run's options, with the defaults that its model decided. `run.json` holds no secrets. */
export async function optionsOf(run: ServedRun): Promise<RunOptions> {
  const record = await run.record();
  const known = new Map(Object.entries<OptionShape[string]>(trainOptions));
  return Object.entries({ ...record?.defaults, ...record?.options }).flatMap(([key, value]) => {
    const [flag] = flagsOf(key, known.get(key) ?? z.unknown());
    return LABELS.has(key) ? [] : rowsOf(flag, [], value);
  });
}

/** Each plugin's option gets a row of its own, as in `--option grpo.clipEps`. */
function rowsOf(flag: string, path: readonly string[], value: unknown): RunOptions {
  if (typeof value === "object" && value !== null && !Array.isArray(value)) {
    return Object.entries(value).flatMap(([key, inner]) => rowsOf(flag, [...path, key], inner));
  }
  const text = textOf(value);
  return text ? [[`${flag} ${path.join(".")}`.trimEnd(), text]] : [];
}

function textOf(value: unknown): string {
  if (Array.isArray(value)) return value.map(textOf).join(", ");
  if (typeof value === "number" && value !== 0 && Math.abs(value) < 1e-3) return value.toExponential();
  return typeof value === "object" ? JSON.stringify(value) : String(value);
}
