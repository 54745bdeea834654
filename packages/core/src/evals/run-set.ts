import { rm } from "node:fs/promises";
import type { TaskList } from "../data/task-list.js";
import type { EpisodeGroup, RunEpisodesOptions } from "../episodes/index.js";
import { isJudged } from "../metrics/episode-measures.js";
import { type EvalSet, HELD_OUT } from "../options/eval-sets.js";
import type { RunParts } from "../training-loop/training-run.js";
import { EpisodeFile } from "./episode-file.js";
import { evalEpisodesPath } from "./layout.js";
import { LossMeter } from "./loss-meter.js";
import type { EvalMetrics } from "./metrics.js";
import { NewFile } from "./new-file.js";
import { playEval } from "./play.js";

/** How many rows are held as tokens at once. */
const CHUNK_ROWS = 1024;
/** About how many episodes are held at once. */
const CHUNK_EPISODES = 1024;

/** Tasks that a run is evaluated on: an eval set, or its held-out rows. */
export interface RunSet extends Pick<EvalSet, "name" | "interval" | "passAtK" | "nSamples"> {
  readonly tasks: TaskList;
  readonly isHeldOut: boolean;
}

/** One evaluation of one set. */
export interface Occasion extends Pick<RunEpisodesOptions, "admit"> {
  readonly step: number;
  scrub(text: string): string;
  warn(text: string): void;
}

type Measured = Pick<EvalMetrics, "evals" | "valLoss" | "valAlgorithm">;

/** A run's held-out rows, if it has any, and then its eval sets. */
export function setsOf({ options, data }: RunParts): RunSet[] {
  const heldOut = { name: HELD_OUT, passAtK: [], nSamples: options.valSamples ?? 1, tasks: data.validation };
  return [
    ...(data.validation.length > 0 ? [{ ...heldOut, isHeldOut: true }] : []),
    ...options.evals.map((set) => ({ ...set, tasks: data.evalSets.get(set.name) ?? [], isHeldOut: false })),
  ];
}

/** Measures the current weights on a set. It throws if there is no result, or the run is stopped. */
export async function measureSet(parts: RunParts, set: RunSet, occasion: Occasion): Promise<Measured> {
  const { algorithm, context, hooks } = parts;
  const { name, tasks, nSamples } = set;
  const { step } = occasion;
  const { learnsFrom = "rewards" } = algorithm;
  const onProgress = (done: number, total: number) =>
    hooks.onProgress({ kind: "evaluating", step, name, done, total });
  if (!set.isHeldOut || learnsFrom === "rewards") return play(parts, set, occasion, onProgress);

  const settings = { ...context.settings, refillRounds: undefined };
  const meter = new LossMeter(algorithm, { ...context, step, nSamples, settings });
  if (learnsFrom === "episodes") {
    let hasReward = false;
    const played = await play(parts, set, occasion, onProgress, (groups) => {
      hasReward ||= groups.some(({ episodes }) => episodes.some(isJudged));
      return meter.add(
        groups.map(({ task }) => task),
        groups,
      );
    });
    return { ...(hasReward ? played : {}), ...meter.result() };
  }
  for (let start = 0; start < tasks.length; start += CHUNK_ROWS) {
    onProgress(start, tasks.length);
    hooks.signal.throwIfAborted();
    await meter.add(tasks.slice(start, start + CHUNK_ROWS));
  }
  return meter.result();
}

async function play(
  { trainer, workload, options, folder, hooks }: RunParts,
  { name, tasks, nSamples, passAtK, isHeldOut }: RunSet,
  { step, admit, scrub, warn }: Occasion,
  onProgress: (done: number, total: number) => void,
  onGroups?: (groups: readonly EpisodeGroup[]) => Promise<void>,
): Promise<Measured> {
  const path = evalEpisodesPath(folder.path, name, step);
  await rm(path, { force: true });
  const file = options.logEpisodes === 0 ? undefined : await NewFile.open(path);
  try {
    const episodes = file && new EpisodeFile(file, { scrub, most: options.logEpisodes }, folder.path);
    onProgress(0, tasks.length * nSamples);
    const { result, firstError } = await playEval(trainer, tasks, {
      episodeOptions: {
        ...workload?.episodeOptions,
        ...(!isHeldOut && { rewardOptional: false }),
        nSamples,
        admit,
        signal: hooks.signal,
      },
      batchSize: Math.ceil(CHUNK_EPISODES / nSamples),
      passThreshold: options.passThreshold,
      passAtK,
      onProgress,
      async onGroups(groups) {
        await episodes?.add(groups);
        await onGroups?.(groups);
      },
    });
    // The episodes of an eval that has no result are what shows why.
    await file?.publish();
    if (!result) throw firstError;
    if (firstError && result.failedEpisodes > 0) {
      warn(
        `${result.failedEpisodes} of ${result.episodes} episodes failed. The first: ${firstError.message}`,
      );
    }
    return { evals: { [name]: result } };
  } finally {
    await file?.close();
  }
}
