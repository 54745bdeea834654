import { type HostHooks, readRun } from "../../../../core/src/host.js";
import { listRuns, type TrainConfig, type TrainResult, train } from "../../../../core/src/index.js";
import { explain } from "../../errors.js";
import type { Project } from "../../project/load.js";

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
  const onProgress: HostHooks["onProgress"] = (event) => {
    isUnderWay ||= event.kind === "start";
    hooks.onProgress?.(event);
  };
  for (const [i, given] of configs.entries()) {
    if (i > 0 && hooks.signal?.aborted) break;
    const model = given.modelPath;
    const config = i > 0 && (await isUnbegun(given, since)) ? { ...given, resume: false } : given;
    try {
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

/** True if the list that is being resumed, whose first run began at `since`, never reached this model. */
async function isUnbegun(
  { resume, savePath, runsDir, runName }: TrainConfig,
  since: string,
): Promise<boolean> {
  if (!resume || savePath !== undefined || runsDir === undefined) return false;
  const runs = await listRuns(runsDir);
  return !runs.some(({ record, startedAt }) => record?.options.runName === runName && startedAt >= since);
}
