import { existsSync } from "node:fs";
import { isAbsolute, join, relative, resolve } from "node:path";
import { type LoggedMetrics, RUNS_FOLDER, switchProfile } from "../../../core/src/host.js";
import { listRuns, messageOf, type RunStatus, type RunSummary, runStatus } from "../../../core/src/index.js";
import type { CommandDefinition } from "../command.js";
import { describeInUse } from "../credentials-text.js";
import { formatColumns, formatDuration } from "../format.js";

const MOST_CHECKPOINTS = 10;

type Row = [label: string, text: string | undefined | false];

/** `espalier status` */
export const definition: CommandDefinition = {
  groups: () => ({}),
  argument: { usage: "[run]", key: "run", help: "A run's name or folder, or a folder of runs or a project" },
  async run({ run }: { run?: string }, { hooks, json, print, say }) {
    const warn = hooks.onWarning ?? say;
    // A fault in the credentials must not hide the runs.
    const profiles = await switchProfile({}, warn).catch((error: unknown) => void warn(messageOf(error)));
    const show = (value: unknown, text: string) => {
      if (json && profiles?.inUse) say(describeInUse(profiles));
      print(value, profiles?.profiles.length ? `${text}\n\n${describeInUse(profiles)}` : text);
    };
    const folder = run ?? ".";
    const runs = await listRuns(folder);
    const isList = runs.length > 0 ? runs[0].path !== resolve(folder) : isPlaceForRuns(folder);
    if (isList) return show(runs, runs.length > 0 ? list(runs) : `There are no runs in ${resolve(folder)}.`);
    const status = await runStatus(folder);
    show(status, detail(status));
  },
};

/** A name that is both a run's and some other folder's means the run. */
function isPlaceForRuns(folder: string): boolean {
  return folder === "." || (existsSync(folder) && !existsSync(join(RUNS_FOLDER, folder)));
}

function list(runs: readonly RunSummary[]): string {
  const row = (run: RunSummary) => [
    run.name,
    run.state === "running" && run.loading ? "loading" : run.state,
    run.record ? `${run.step}/${run.totalSteps}` : "",
    run.algo,
    shortPath(run.model),
    ago(run.updatedAt),
  ];
  const rows = runs.map((run) => row(run).map(oneLine));
  return formatColumns([["NAME", "STATE", "STEP", "METHOD", "MODEL", "UPDATED"], ...rows]);
}

function detail(run: RunStatus): string {
  const { record, step, totalSteps, secondsPerStep, secondsLeft, checkpoints, best, evaluated } = run;
  const description = record?.options.description;
  const earlier = checkpoints.length > MOST_CHECKPOINTS ? "..., " : "";
  const rows: Row[] = [
    ["Run", run.name],
    ["About", typeof description === "string" && description],
    ["State", stateInWords(run)],
    ["Error", run.error],
    ["Model", record && `${shortPath(run.model)}, by ${run.algo}`],
    ["Progress", record && `step ${step} of ${totalSteps} (${Math.floor((100 * step) / totalSteps)}%)`],
    ["Pace", secondsPerStep !== undefined && `${pace(secondsPerStep)} a step`],
    ["Time left", secondsLeft !== undefined && `about ${formatDuration(secondsLeft)}`],
    ["Latest", run.metrics && metricsInWords(run.metrics)],
    ...(evaluated ? evalRows(evaluated) : []),
    ["Checkpoints", record && (earlier + checkpoints.slice(-MOST_CHECKPOINTS).join(", ") || "none")],
    ["Best", best && `step ${best.step}, with ${best.metric} ${number(best.value)}`],
    ["Started", `${ago(run.startedAt)} (${run.startedAt.slice(0, 16).replace("T", " ")} UTC)`],
    ["Updated", ago(run.updatedAt)],
    ["Folder", run.path],
    ["Final model", run.modelPath],
    ["Log", run.logPath],
  ];
  return formatColumns(rows.flatMap(([label, text]) => (text ? [[label, oneLine(text)]] : [])));
}

function stateInWords({ state, loading, pid, checkpoints, record, logPath }: RunStatus): string {
  const saved = checkpoints.at(-1);
  const advice = `--resume ${saved === undefined ? "starts it again" : `goes on from step ${saved}`}`;
  if (state === "running") {
    const where = pid === undefined ? "on another machine or in another container" : `as process ${pid}`;
    return `running ${where}${loading ? ", and still loading" : ""}`;
  }
  if (state === "died" && !record) return `died before it began${logPath ? ". Its log may say why" : ""}`;
  if (state === "died") return `died: it was killed, or its machine went down. ${advice}`;
  return state === "stopped" || state === "failed" ? `${state}. ${advice}` : state;
}

function metricsInWords({ reward, loss, entropy, kl, gradNorm, lr, ...rest }: LoggedMetrics): string {
  const failed = rest.failedEpisodes ? [`${rest.failedEpisodes} of ${rest.episodes} episodes failed`] : [];
  return [...numbers({ reward, loss, entropy, kl, "gradient norm": gradNorm, lr }), ...failed].join(", ");
}

function evalRows({ step, evals = {}, valLoss }: LoggedMetrics): Row[] {
  const sets = Object.entries(evals).map(([name, { reward, passAtK = {} }]) => {
    const passes = Object.entries(passAtK).map(([k, share]) => [`pass@${k}`, share]);
    return `${name}: ${numbers({ reward, ...Object.fromEntries(passes) }).join(", ") || "no score"}`;
  });
  return [...numbers({ "validation loss": valLoss }), ...sets].map((text) => [
    "Eval",
    `${text} (step ${step})`,
  ]);
}

function numbers(values: Readonly<Record<string, unknown>>): string[] {
  return Object.entries(values).flatMap(([name, value]) =>
    typeof value === "number" ? `${name} ${number(value)}` : [],
  );
}

function number(value: number): string {
  return value !== 0 && Math.abs(value) < 1e-3 ? value.toExponential(1) : value.toFixed(3);
}

function pace(seconds: number): string {
  return seconds < 10 ? `${seconds.toFixed(2)}s` : formatDuration(seconds);
}

function ago(time: string): string {
  return `${formatDuration(Math.max(Date.now() - Date.parse(time), 0) / 1000)} ago`;
}

function shortPath(path: string): string {
  const near = isAbsolute(path) ? relative(".", path) : path;
  return near.startsWith("..") || near === "" ? path : near;
}

function oneLine(text: string): string {
  return text.replace(/\s*[\n\t]\s*/g, " ");
}
