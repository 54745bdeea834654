import { existsSync } from "node:fs";
import { readdir, stat } from "node:fs/promises";
import { basename, dirname, join, resolve } from "node:path";
import { InputError, messageOf } from "../errors.js";
import { RUNS_FOLDER } from "../options/output-groups.js";
import { type Claim, holderOf, isClaim } from "./claim.js";
import { CHECKPOINTS_FOLDER, LOG_FILE, RECORD_FILE } from "./layout.js";
import { METRICS_FILE, stepsIn } from "./logs.js";
import { lastMetrics } from "./metrics-file.js";
import { type BestCheckpoint, type RunRecord, type RunState, readRunRecord } from "./record.js";

const MOST_NAMES = 5;

/** What a run's folder says of it now. */
export interface RunSummary {
  /** The name of its folder. */
  readonly name: string;
  readonly path: string;
  /** It `died` if its process recorded no end, and is `unreadable` if `run.json` is damaged or too new. */
  readonly state: RunState | "died" | "unreadable";
  /** True while a running one reads its data and loads its model. */
  readonly loading?: boolean;
  /** The last whole step. */
  readonly step: number;
  /** Until there is a `record`, this is 0, and `model` and `algo` are empty. */
  readonly totalSteps: number;
  /** An ISO time, as is `updatedAt`. */
  readonly startedAt: string;
  readonly updatedAt: string;
  readonly model: string;
  readonly algo: string;
  /** The process that runs it, unless that is on another machine or in another container. */
  readonly pid?: number;
  /** Why it failed, or cannot be read. */
  readonly error?: string;
  /** The steps that have a checkpoint, in order. */
  readonly checkpoints: number[];
  readonly best?: BestCheckpoint;
  /** What it printed, if it ran in the background. */
  readonly logPath?: string;
  readonly record?: RunRecord;
}

/** The runs in a runs folder or a project folder, or the one run that a folder is. The newest is first. */
export async function listRuns(folder: string): Promise<RunSummary[]> {
  const runs = await Promise.all((await runFoldersIn(resolve(folder))).map(readRun));
  return runs.sort((a, b) => b.startedAt.localeCompare(a.startedAt) || b.name.localeCompare(a.name));
}

/** Describes one run, whatever state its files are in. It changes nothing, and never throws. */
export async function readRun(directory: string): Promise<RunSummary> {
  const path = resolve(directory);
  const [folderTime, ...times] = await Promise.all(
    ["", RECORD_FILE, METRICS_FILE].map(async (file) => {
      return (await stat(join(path, file)).catch(() => undefined))?.mtimeMs ?? 0;
    }),
  );
  const updatedAt = new Date(Math.max(...times) || folderTime).toISOString();
  const logPath = join(path, LOG_FILE);
  const unstarted = {
    name: basename(path),
    path,
    step: 0,
    totalSteps: 0,
    startedAt: updatedAt,
    updatedAt,
    model: "",
    algo: "",
    checkpoints: await stepsIn(join(path, CHECKPOINTS_FOLDER)).catch(() => []),
    ...(existsSync(logPath) && { logPath }),
  };
  try {
    // A run takes its claim before it writes `running`, and lets it go after it writes how it ended.
    const earlier = await holderOf(path);
    const record = await readRunRecord(path);
    const holder = earlier ?? (await holderOf(path));
    const known = record && (await recorded(path, record, unstarted.checkpoints));
    return { ...unstarted, ...known, ...stateOf(record, holder), record };
  } catch (error) {
    return { ...unstarted, state: "unreadable", error: messageOf(error) };
  }
}

/** The run with this folder, or with this name in `from` or in the `runs/` there. Else an `InputError`. */
export async function findRun(nameOrPath: string, from = "."): Promise<RunSummary> {
  const named = resolve(from, nameOrPath);
  for (const path of [named, resolve(from, RUNS_FOLDER, nameOrPath)]) {
    if (await isRun(path)) return readRun(path);
  }
  const inside = await listRuns(named);
  const around = await listRuns(from);
  // The folder of "My run" is My-run.
  const called = around.filter(({ record }) => record?.options.runName === nameOrPath);
  const meant = inside.length > 0 ? inside : called;
  if (meant.length === 1) return meant[0];
  if (meant.length > 1) {
    const choices = meant.map(({ name, path }) => (meant === inside ? path : name));
    throw new InputError(`${nameOrPath} stands for ${meant.length} runs. Give one of ${some(choices)}.`);
  }
  for (const parent of [dirname(named), dirname(dirname(named))]) {
    if (!existsSync(named) || !(await isRun(parent))) continue;
    throw new InputError(`${nameOrPath} is a part of a run. Give the run's own folder, ${parent}.`);
  }
  const names = around.map(({ name }) => name);
  const advice = names.length > 0 ? `one of ${some(names)}` : `its name in ${resolve(from, RUNS_FOLDER)}`;
  throw new InputError(`There is no run ${nameOrPath}. Give a run's folder, or ${advice}.`);
}

function stateOf(record: RunRecord | undefined, holder: Claim | undefined) {
  const isLoading = holder !== undefined && holder.id !== record?.writer;
  if (isLoading) return { state: "running", loading: true, pid: holder.pid } as const;
  if (record && record.state !== "running") return { state: record.state, error: record.error };
  return holder ? ({ state: "running", pid: holder.pid } as const) : ({ state: "died" } as const);
}

async function recorded(path: string, record: RunRecord, checkpoints: readonly number[]) {
  const { step, totalSteps, startedAt, options, best } = record;
  // `run.json` follows the steps only once a second.
  const logged = record.state === "running" ? await lastMetrics(path, 1) : [];
  return {
    step: Math.max(step, logged.at(0)?.step ?? 0, checkpoints.at(-1) ?? 0),
    totalSteps,
    startedAt,
    model: String(options.modelPath ?? ""),
    algo: String(options.algo ?? ""),
    best,
  };
}

async function runFoldersIn(folder: string): Promise<string[]> {
  if (await isRun(folder)) return [folder];
  const found: string[] = [];
  for (const parent of [folder, join(folder, RUNS_FOLDER)]) {
    for (const name of await namesIn(parent)) {
      if (!name.startsWith(".") && (await isRun(join(parent, name)))) found.push(join(parent, name));
    }
  }
  return found;
}

/** One that has not started, or never did, has only a claim or a log. */
async function isRun(path: string): Promise<boolean> {
  const names = await namesIn(path);
  return names.some((name) => name === RECORD_FILE || isClaim(name)) || names.join() === LOG_FILE;
}

function namesIn(path: string): Promise<string[]> {
  return readdir(path).catch(() => []);
}

function some(names: readonly string[]): string {
  const rest = names.length - MOST_NAMES;
  return names.slice(0, MOST_NAMES).join(", ") + (rest > 0 ? ` and ${rest} more` : "");
}
