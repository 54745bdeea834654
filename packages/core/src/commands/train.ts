import { existsSync } from "node:fs";
import { withAnySignal } from "../concurrency/signals.js";
import { withPluginLine } from "../episodes/index.js";
import type { TrainConfig } from "../options/commands.js";
import { requestLimitOptions } from "../options/groups.js";
import { outputOptions } from "../options/output-groups.js";
import { parseKnownOptions, pickOptions } from "../options/parse.js";
import { checkPrompts } from "../planning/check-prompts.js";
import { blamingPlugins, planRun } from "../planning/run-plan.js";
import { withToolFlags } from "../planning/workload.js";
import type { RunFolder } from "../run/folder.js";
import { identifyRun, type RunIdentity } from "../run/identity.js";
import { digestsOfModels } from "../run/input-digests.js";
import {
  keepEarlierEnd,
  planBeginning,
  settledRecord,
  takeNamedFolder,
  takeResumableFolder,
} from "../run/open.js";
import { pruningNotice } from "../run/pruning-notice.js";
import type { BestCheckpoint } from "../run/record.js";
import { checkFrozenModels } from "../run/resume.js";
import { joinLaunchedRanks } from "../training/launch.js";
import { modelsOf } from "../training/trainer.js";
import { trainingLoop } from "../training-loop/training-loop.js";
import { TrainingRun } from "../training-loop/training-run.js";
import { CommandModel } from "./command-model.js";
import { completeHooks, type Hooks } from "./hooks.js";
import { type Resources, withResources } from "./resources.js";

/** How a run ended, if it did not fail. */
export type TrainResult = {
  /** The last whole step. */
  readonly step: number;
  readonly totalSteps: number;
  readonly runPath: string;
  /** The newest checkpoint, if there is one. */
  readonly checkpointPath?: string;
  /** The checkpoint whose evals scored best, if the run has evals. */
  readonly best?: BestCheckpoint & { readonly path: string };
} & (
  | { readonly state: "finished"; readonly modelPath: string }
  | { readonly state: "stopped"; readonly modelPath?: undefined }
);

/**
 * Trains a model into a run folder, as `espalier train` does. If the signal aborts a run that has started,
 * the last whole step is saved and the result's state is `stopped`. So it is after `stopRun`, at any time.
 */
export async function train(config: TrainConfig, given: Hooks = {}): Promise<TrainResult> {
  await joinLaunchedRanks(config);
  const place = parseKnownOptions(outputOptions, config);
  const request = new AbortController();
  return withAnySignal([given.signal, request.signal], (signal) => {
    const hooks = completeHooks({ ...given, signal });
    return withResources(hooks, async (resources) => {
      let held: RunFolder | undefined;
      const hold = (folder: RunFolder) => {
        resources.defer(() => folder.close());
        folder.onStopRequest(() => request.abort());
        held = folder;
        return folder;
      };
      // Taken first, so that the run can be seen and stopped while it reads its data.
      const named = await takeNamedFolder(place);
      if (named) hold(named);
      const folderFor = async (identity: RunIdentity) =>
        named ?? hold(await takeResumableFolder(place, identity, hooks.onWarning));
      try {
        return await trainIn(folderFor, config, resources, hooks);
      } catch (error) {
        if (!held || !request.signal.aborted || error !== request.signal.reason) throw error;
        return resultOf("stopped", held, held.checkpointStep, held.previous?.totalSteps ?? 0);
      }
    });
  });
}

async function trainIn(
  folderFor: (identity: RunIdentity) => Promise<RunFolder>,
  config: TrainConfig,
  resources: Resources,
  hooks: Required<Hooks>,
): Promise<TrainResult> {
  const model = new CommandModel(resources, hooks);
  const plan = await planRun(model, config, resources, hooks);
  const { options, algorithm, data, order } = plan;
  const { totalSteps } = order;

  const identity = await identifyRun(options, model.registry, data, totalSteps);
  const folder = await folderFor(identity);
  const { record, kept } = planBeginning(folder, identity, config, hooks.onWarning);
  const { previous } = folder;
  if (previous?.state === "finished" && previous.step === totalSteps && existsSync(folder.modelPath)) {
    return resultOf("finished", folder, totalSteps, totalSteps);
  }
  const notice = config.keepCheckpoints === undefined && pruningNotice(folder, record);
  if (notice) hooks.onWarning(notice);

  const { templateDate: date, tuning } = record;
  const trainer = await model.load(
    { ...plan.trainerOptions, ...kept.trainer },
    { ...pickOptions(requestLimitOptions, options), date, tuning, needs: plan.needs },
  );
  const frozenModels = await digestsOfModels(modelsOf(trainer).frozenSources);
  if (previous && folder.checkpointStep > 0) checkFrozenModels(folder.path, previous, frozenModels);
  const workload = plan.workload && withToolFlags(plan.workload, { ...options, ...kept.limits });
  if (workload) await checkPrompts(workload, trainer, hooks);
  const context = { ...plan.context, trainer, tokenizer: trainer.getTokenizer(), signal: hooks.signal };
  // Before the checkpoint, so that it sees the same weights whether or not the run is resumed.
  await blamingPlugins(() => algorithm.prepare?.(context));
  if (folder.checkpointStep > 0) {
    const checkpoint = folder.checkpointPath(folder.checkpointStep);
    await plan.traffic?.restoreBaseline(checkpoint, folder.checkpointStep);
    await trainer.restoreCheckpoint(checkpoint);
  }
  hooks.signal.throwIfAborted();

  await keepEarlierEnd(folder, totalSteps, hooks.onWarning);
  const settled = settledRecord({ record, kept }, options, trainer, hooks.onWarning);
  await folder.begin({ ...settled, digests: { ...record.digests, frozenModels } });
  const run = new TrainingRun({ ...plan, workload, context, trainer, folder, hooks });
  return resultOf(await runToItsEnd(run), folder, run.step, totalSteps);
}

async function runToItsEnd(run: TrainingRun): Promise<TrainResult["state"]> {
  const { signal } = run.parts.hooks;
  try {
    try {
      await run.start();
      await trainingLoop(run);
    } catch (error) {
      if (!signal.aborted || error !== signal.reason) throw error;
      await run.stop();
      return "stopped";
    }
    await run.finish();
    return "finished";
  } catch (error) {
    const located = withPluginLine(error);
    await run.fail(located);
    throw located;
  }
}

function resultOf(
  state: TrainResult["state"],
  folder: RunFolder,
  step: number,
  totalSteps: number,
): TrainResult {
  const checkpointPath = folder.checkpointStep > 0 ? folder.checkpointPath(folder.checkpointStep) : undefined;
  const best = folder.best && { ...folder.best, path: folder.checkpointPath(folder.best.step) };
  const common = { step, totalSteps, runPath: folder.path, checkpointPath, ...(best && { best }) };
  return state === "finished" ? { state, ...common, modelPath: folder.modelPath } : { state, ...common };
}
