import { isDeepStrictEqual } from "node:util";
import type { z } from "zod";
import { InputError } from "../errors.js";
import { pluginPathOptions, type TrainConfig, trainOptions } from "../options/commands.js";
import { flagsOf, infoOf } from "../options/define.js";
import { OptionError, type OptionsOutput, parseOptions } from "../options/parse.js";
import { ProblemsError } from "../problems/problems.js";
import { type RunIdentity, UNREAD } from "./identity.js";
import { listRuns } from "./reader.js";
import type { RunRecord } from "./record.js";
import { describeRowChanges } from "./row-marks.js";

/** Options that a run settles for itself when they are not given. A resumed run takes the stored value. */
const SETTLED_KEYS = ["backend", "maxBatchTokens"];
/** The ways out of a lack of memory. A resumed run may be given new values, and otherwise keeps its own. */
const MEMORY_KEYS = ["backend", "maxBatchTokens", "miniBs", "adam8bit", "dtype", "maxContextLen"] as const;
/** Limits that a run may have died of. They too may be given new values, and are otherwise kept. */
const LIMIT_KEYS = [
  "toolTimeout",
  "maxToolResponse",
  "sandboxTimeout",
  "sandboxMemoryMib",
  "sandboxProcesses",
  "sandboxOutputBytes",
] as const;
const KEPT_KEYS = [...MEMORY_KEYS, ...LIMIT_KEYS];
/** Options that change no result. Leaving one out must not rename a run, or prune what it was to keep. */
const REMEMBERED_KEYS = [
  "keepCheckpoints",
  "runName",
  "description",
  "modelName",
  "modelDescription",
] as const;
/** Options that count only through the tasks or the number of steps that they lead to. */
const INDIRECT_KEYS = ["datasetPath", "split", "valPath", "epochs", "maxSteps"];

const DATA_PARTS = {
  dataset: { keys: ["datasetPath", "split"], use: "trained" },
  validation: { keys: ["valPath", "valPathSplit"], use: "was validated" },
};

/** The options that a resumed run takes from its record when they are not given. */
export interface KeptOptions {
  readonly trainer?: Stored<(typeof MEMORY_KEYS)[number]>;
  readonly limits?: Stored<(typeof LIMIT_KEYS)[number]>;
}

type Stored<Key extends keyof typeof trainOptions> = Partial<Pick<OptionsOutput<typeof trainOptions>, Key>>;

/** A run that is to be resumed. */
export interface EarlierRun {
  readonly path: string;
  readonly record: RunRecord;
  /** The step that it would go on from. */
  readonly savedStep: number;
}

/** Throws if going on as `now` would change the result of a run, other than by a kept option. */
export function checkResumable(run: EarlierRun, now: RunIdentity): void {
  const found = differences(run, now, KEPT_KEYS);
  if (found.length === 0) return;
  const problems = found.map((say, index) => {
    const option = new OptionError(trainOptions, (name) => {
      const undo = found.length === 1 ? "that" : "these changes";
      const advice = `\nUndo ${undo} to go on with ${run.path}, or start a new run in another folder.`;
      return `Cannot resume: ${say(name)}.${index === found.length - 1 ? advice : ""}`;
    });
    return { text: option.message, option };
  });
  throw new ProblemsError(problems);
}

/** Throws if a model that the run's checkpoints rely on, and do not hold, has other weights now. */
export function checkFrozenModels(path: string, before: RunRecord, now: Record<string, string>): void {
  const old = before.digests.frozenModels ?? {};
  const changed = Object.keys(now).find((model) => (old[model] ?? now[model]) !== now[model]);
  if (changed === undefined) return;
  throw new InputError(
    `Cannot resume: the weights of ${changed} are not the ones that the run was trained with.\n` +
      `Put those back to go on with ${path}, or start a new run in another folder.`,
  );
}

/** Whether `given` moves the run to another backend. */
export function changesBackend(before: RunRecord, given: TrainConfig): boolean {
  return given.backend !== undefined && given.backend !== before.options.backend;
}

/** The stored values of the options that `given` leaves out and a resumed run keeps. */
export function keptOptions(before: RunRecord, given: TrainConfig): KeptOptions {
  // One backend's token budget does not suit another.
  const dropped = changesBackend(before, given) ? "maxBatchTokens" : undefined;
  const stored = (among: typeof MEMORY_KEYS | typeof LIMIT_KEYS) => {
    const keys = among.filter((key) => given[key] === undefined && key !== dropped);
    const shape = Object.fromEntries(keys.map((key) => [key, trainOptions[key]]));
    return parseOptions(shape, Object.fromEntries(keys.map((key) => [key, before.options[key]])));
  };
  return { trainer: stored(MEMORY_KEYS), limits: stored(LIMIT_KEYS) };
}

/** The stored values of the names and the like that `given` leaves out. */
export function rememberedOptions(before: RunRecord, given: TrainConfig): RunRecord["options"] {
  const stored: RunRecord["options"] = { keepCheckpoints: "all", ...before.options };
  return Object.fromEntries(
    REMEMBERED_KEYS.flatMap((key) => (given[key] === undefined ? [[key, stored[key]]] : [])),
  );
}

/** A warning for each kept option that `given` changes. */
export function changeWarnings(before: RunRecord, given: TrainConfig): string[] {
  return KEPT_KEYS.flatMap((key) => {
    const was = storedValue(before, key, trainOptions[key]);
    if (given[key] === undefined || given[key] === was) return [];
    const isLimit = LIMIT_KEYS.some((limit) => limit === key);
    const effect = isLimit
      ? "calls that reach the limit"
      : key === "maxContextLen"
        ? "long episodes"
        : "rounding";
    const [flag] = flagsOf(key, trainOptions[key]);
    return `${flag} ${change(was, given[key])}, so ${effect} will differ from here on.`;
  });
}

/** The plugins' files and inputs that have changed. Fixing one is a usual reason to resume, so it may. */
export function editedFiles(before: RunRecord, now: RunIdentity): string[] {
  const old = before.digests.files;
  return Object.keys(old).filter((path) => (now.digests.files[path] ?? old[path]) !== old[path]);
}

/**
 * The newest run under `parent` that `now` can continue, and that has its name if it has one. One with the
 * same kept options comes first, and then one of the same length. If there is none, it is the newest run of
 * that name and model, which the user must mean, or else the nearest, with what stands in the way.
 */
export async function findResumable(
  parent: string,
  now: RunIdentity,
): Promise<{ path: string; obstacles?: string } | undefined> {
  const { runName, modelPath } = now.options;
  const runs = (await listRuns(parent)).flatMap(({ path, record }) => {
    if (!record || (runName !== undefined && record.options.runName !== runName)) return [];
    const run = { path, record, savedStep: record.step };
    const isSame = differences(run, now, []).length === 0;
    const distance = (isSame ? 0 : 2) + (record.totalSteps === now.totalSteps ? 0 : 1);
    return { ...run, isSame, distance, found: differences(run, now, KEPT_KEYS) };
  });
  // A finished run did not die of its limits, so other ones mean another experiment.
  const matches = runs.filter(
    ({ found, isSame, record }) => !found.length && (isSame || record.state !== "finished"),
  );
  const unlike = runs.filter(({ found }) => found.length > 0);
  const meant =
    matches.sort((a, b) => a.distance - b.distance).at(0) ??
    unlike.find(({ record }) => runName !== undefined && record.options.modelPath === modelPath);
  if (meant) return { path: meant.path };
  const nearest = unlike.sort((a, b) => a.found.length - b.found.length).at(0);
  if (!nearest) return undefined;
  const words = new OptionError(trainOptions, (name) => nearest.found.map((say) => say(name)).join("; "));
  return { path: nearest.path, obstacles: words.withFlags };
}

/** Says one difference, given the way to name an option. */
type Difference = (name: (key: string) => string) => string;

function differences(run: EarlierRun, now: RunIdentity, ignored: readonly string[]): Difference[] {
  const { record: before, savedStep } = run;
  const found: Difference[] = [];
  for (const [key, schema] of Object.entries(trainOptions)) {
    if (ignored.includes(key)) continue;
    const was = storedValue(before, key, schema);
    const is = now.options[key] ?? before.defaults?.[key];
    if (infoOf(schema).mayChange || INDIRECT_KEYS.includes(key) || isDeepStrictEqual(was, is)) continue;
    if (SETTLED_KEYS.includes(key) && is === undefined) continue;
    if (key in pluginPathOptions && hasOnlyMoved(was, before, is, now)) continue;
    if (key !== "plugins") {
      found.push((name) => `${name(key)} ${change(was, is)}`);
      continue;
    }
    const [old, current, defaults] = [was, is, now.pluginDefaults].map(byPluginAndKey);
    for (const path of new Set([...old.keys(), ...current.keys()])) {
      // As with the run's own options, one that is newer than the record stood at its default.
      const [from, to] = [old.get(path) ?? defaults.get(path), current.get(path)];
      if (isDeepStrictEqual(from, to) || hasOnlyMoved(from, before, to, now)) continue;
      found.push(() => `the option ${path} ${change(from, to)}`);
    }
  }
  if (now.digests.tasks === UNREAD) return found;
  // A run on traffic goes on with its own copy, so there the option that differs says it all.
  const isExplained = found.length > 0 && (before.options.fromTraffic ?? now.options.fromTraffic);
  if (before.digests.tasks !== now.digests.tasks && !isExplained)
    found.push(...dataDifferences(run, now, "dataset"));
  if (before.digests.validationTasks !== now.digests.validationTasks) {
    found.push(...dataDifferences(run, now, "validation"));
  }
  // Other rows or another batch size change the length too, and have been named.
  const isAskedFor = ["maxSteps", "epochs"].some((key) => before.options[key] !== now.options[key]);
  if ((found.length === 0 || isAskedFor) && before.totalSteps !== now.totalSteps) {
    const obstacle = lengthObstacle(before, now, savedStep);
    const length = `its length ${change(before.totalSteps, now.totalSteps)} steps`;
    if (obstacle)
      found.push((name) => `${length} (${name("maxSteps")}, ${name("epochs")}), but ${obstacle(name)}`);
  }
  return found;
}

/** Says that some rows are not as they were, and which of the options that name them have changed. */
function dataDifferences(run: EarlierRun, now: RunIdentity, part: keyof typeof DATA_PARTS): Difference[] {
  const { keys, use } = DATA_PARTS[part];
  const [was, is] = [run.record.options, now.options];
  return [
    (name) => {
      const moved = keys.filter((key) => was[key] !== is[key]);
      const details = moved.map((key) => `${name(key)} ${change(was[key], is[key])}`);
      const rows = now.data && describeRowChanges(run.path, part, now.data);
      if (rows) details.push(rows);
      const rest = details.length > 0 ? `: ${details.join("; ")}` : "";
      return `the tasks in ${name(keys[0])} are not the ones that it ${use} on${rest}`;
    },
  ];
}

/** A run may be lengthened or shortened if the steps so far would have been the same. */
function lengthObstacle(before: RunRecord, now: RunIdentity, savedStep: number): Difference | undefined {
  if (now.totalSteps < savedStep) return () => `it has already taken ${savedStep}`;
  if (now.options.lrDecayStyle !== "constant") return (name) => `${name("lrDecayStyle")} depends on it`;
  if (now.options.finalEntropyCoef !== undefined)
    return (name) => `${name("finalEntropyCoef")} depends on it`;
  if (before.state === "finished" && savedStep < before.step) return () => "its last checkpoint is gone";
  return undefined;
}

/** Whether two values of an option name files with the same contents. */
function hasOnlyMoved(was: unknown, before: RunIdentity, is: unknown, now: RunIdentity): boolean {
  const contents = (paths: unknown, run: RunIdentity): (string | undefined)[] =>
    [paths].flat().map((path) => run.digests.files[String(path)]);
  const old = contents(was, before);
  return !old.includes(undefined) && isDeepStrictEqual(old, contents(is, now));
}

function byPluginAndKey(plugins: unknown): Map<string, unknown> {
  const entries = Object.entries(plugins ?? {}).flatMap(([plugin, values]) =>
    Object.entries(values ?? {}).map(([key, value]) => [`${plugin}.${key}`, value] as const),
  );
  return new Map(entries);
}

/** A run from before an option existed behaved as its default does. */
function storedValue(run: RunRecord, key: string, schema: z.ZodType): unknown {
  return run.options[key] ?? schema.safeParse(undefined).data;
}

function change(was: unknown, is: unknown): string {
  return `was ${shown(was)} and is now ${shown(is)}`;
}

function shown(value: unknown): string {
  if (value === undefined) return "unset";
  return typeof value === "object" ? JSON.stringify(value) : String(value);
}
