import { evalFolderName } from "../../core/src/host.js";
import { parseJsonObject } from "../../core/src/index.js";
import type { Column, EvalFailure, MetricsPage } from "../wire/metrics.js";

type Fields = Readonly<Record<string, unknown>>;

const MOST_DEPTH = 8;

/** A place in the lines. Following these costs no joining of keys, of which a long run has 300,000. */
interface Place {
  readonly column: Column;
  readonly inner: Map<string, Place>;
}

/** Turns metrics lines into a column for each number in them, whether or not this version knows its key. */
export function columnsOf(
  lines: readonly string[],
): Pick<MetricsPage, "columns" | "evalFailures" | "damagedLines"> {
  const places: Place[] = [];
  const evalFailures: EvalFailure[] = [];
  let damagedLines = 0;

  const newPlace = (path: readonly string[]): Place => {
    const episodeSet = path[0] === "evals" && path.length > 1 ? evalFolderName(path[1]) : undefined;
    const place = { column: { path, episodeSet, steps: [], values: [] }, inner: new Map() };
    places.push(place);
    return place;
  };
  const root = newPlace([]);
  const add = ({ column, inner }: Place, step: number, value: unknown): void => {
    if (typeof value === "number" && Number.isFinite(value)) {
      column.steps.push(step);
      column.values.push(value);
    }
    // The only lists to be drawn are intervals.
    if (!isObject(value) || column.path.length === MOST_DEPTH) return;
    if (Array.isArray(value) && (value.length !== 2 || typeof value[0] !== "number")) return;
    for (const key in value) {
      if (inner === root.inner && (key === "step" || key === "baseline")) continue;
      const place = inner.get(key) ?? newPlace([...column.path, key]);
      inner.set(key, place);
      add(place, step, value[key]);
    }
  };
  const addStep = (step: number, fields: Fields) => {
    add(root, step, fields);
    for (const [name, text] of Object.entries(isObject(fields.evalErrors) ? fields.evalErrors : {})) {
      evalFailures.push({ step, name, text: String(text) });
    }
  };

  for (const line of lines.filter((text) => text.trim())) {
    const fields = parseJsonObject(line);
    const step = fields?.step;
    if (!fields || typeof step !== "number" || !Number.isSafeInteger(step) || step < 1) {
      damagedLines++;
      continue;
    }
    if (isObject(fields.baseline)) addStep(step - 1, fields.baseline);
    addStep(step, fields);
    add(root, step, { speed: speedOf(fields) });
    // A gate's `interval` is of this difference, which it does not log.
    if (isObject(fields.gate)) {
      add(root, step, {
        gate: { gain: numberIn(fields.gate, "reward") - numberIn(fields.gate, "liveReward") },
      });
    }
  }
  const columns = places.flatMap(({ column }) => (column.steps.length > 0 ? column : []));
  return { columns, evalFailures, damagedLines };
}

/** Rates that follow from a line. One that lacks a part is NaN, and so gets no point. */
function speedOf(line: Fields) {
  const read = (key: string) => numberIn(line, key);
  const stepSeconds = read("rolloutSeconds") + read("trainSeconds");
  return {
    stepSeconds,
    // Over the whole step, since asynchronous training samples during the updates too.
    sampledTokens: (read("responseTokens") * (read("episodes") - read("failedEpisodes"))) / stepSeconds,
    trainedTokens: read("computedTokens") / read("trainSeconds"),
  };
}

function numberIn(fields: Fields, key: string): number {
  return typeof fields[key] === "number" ? fields[key] : Number.NaN;
}

function isObject(value: unknown): value is Fields {
  return typeof value === "object" && value !== null;
}
