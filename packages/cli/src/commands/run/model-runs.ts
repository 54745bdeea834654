import { basename } from "node:path";
import { type HostHooks, readRun } from "../../../../core/src/host.js";
import {
  listRuns,
  type RunSummary,
  type TrainConfig,
  type TrainResult,
  train,
} from "../../../../core/src/index.js";
import { explain } from "../../errors.js";
import type { Project } from "../../project/load.js";
import { shellPath } from "../../shell-path.js";

/** How the run of one of a project's models ended. */
export type ModelRun = { readonly model: string } & (
  | TrainResult
  | { readonly state: "failed"; readonly error: string }
);

/**
 * Trains each of the project's models in turn, until one is stopped. Once any has got under way, a failure is
 * taken for that model's own, such as a lack of memory, and the rest still run.
 */
export async function runModels(project: Project, hooks: HostHooks): Promise<ModelRun[]> {
  const { configs, registry } = project;
  const began = new Date().toISOString();
  const runs: ModelRun[] = [];
  let isUnderWay = false;
  let since = "";
  let namesake: RunSummary | undefined;
  const onProgress: HostHooks["onProgress"] = (event) => {
    if (event.kind === "start" && namesake) hooks.onWarning?.(namesakeWarning(event.runPath, namesake));
    isUnderWay ||= event.kind === "start";
    hooks.onProgress?.(event);
  };
  for (const [i, given] of configs.entries()) {
    if (i > 0 && hooks.signal?.aborted) break;
    const model = given.modelPath;
    const config = i > 0 && (await isUnbegun(given, since)) ? { ...given, resume: false } : given;
    try {
      namesake = given.resume ? undefined : await newestOfName(config);
      const own: HostHooks = { ...hooks, onProgress, registry: i === 0 ? registry : undefined };
      const result = await train(config, own);
      runs.push({ model, ...result });
      if (result.state === "stopped") break;
      isUnderWay = true;
      if (i > 0) continue;
      const { startedAt } = await readRun(result.runPath);
      since = startedAt < began ? startedAt : "";
    } catch (error) {
      if (configs.length === 1 || !isUnderWay || hooks.signal?.aborted) throw project.locate(error);
      const { text } = explain(project.locate(error), false);
      runs.push({ model, state: "failed", error: text.replace(/^error: /, "") });
      hooks.onWarning?.(`The run of ${model} failed. ${text}`);
    }
  }
  return runs;
}

/** The newest run that has the name that this one asks for. */
async function newestOfName({ savePath, runsDir, runName }: TrainConfig): Promise<RunSummary | undefined> {
  if (savePath !== undefined || runsDir === undefined) return undefined;
  return (await listRuns(runsDir)).find(({ record }) => record?.options.runName === runName);
}

/** A command that is given the name acts on the earlier run, while a bare --resume finds the new one. */
function namesakeWarning(runPath: string, { name, path, state, checkpoints }: RunSummary): string {
  const canResume = state !== "finished" && state !== "running" && checkpoints.length > 0;
  const advice = canResume ? ` To go on with ${name}, give --resume --save-path ${shellPath(path)}` : "";
  return `There is already a run ${name}, so this new one is ${basename(runPath)}.${advice}`;
}

/** True if the list that is being resumed, whose first run began at `since`, never reached this model. */
async function isUnbegun(
  { resume, savePath, runsDir, runName }: TrainConfig,
  since: string,
): Promise<boolean> {
  if (!resume || savePath !== undefined || runsDir === undefined) return false;
  const runs = await listRuns(runsDir);
  return !runs.some(({ record, startedAt }) => record?.options.runName === runName && startedAt >= since);
}
