import type { TaskList } from "../data/task-list.js";
import type { EpisodeGroup, RunEpisodesOptions } from "../episodes/index.js";
import { InputError } from "../errors.js";
import type { Trainer } from "../training/trainer.js";
import { type EvalResult, EvalSummary } from "./summary.js";

/** How to evaluate some tasks. */
export interface EvalSettings {
  readonly episodeOptions: RunEpisodesOptions;
  /** How many tasks' episodes are held at once. */
  readonly batchSize: number;
  readonly passThreshold: number;
  readonly passAtK?: readonly number[];
  onProgress(done: number, total: number): void;
  /** Is given each batch's episodes, in the order of the tasks. */
  onGroups(groups: readonly EpisodeGroup[]): Promise<void>;
}

/** What came of an evaluation. Without a result, the error says why. */
export type EvalOutcome =
  | { readonly result: EvalResult; readonly firstError?: Error }
  | { readonly result?: undefined; readonly firstError: Error };

/**
 * Plays and scores tasks without training. Luck follows the seed, the task and the sample, never the step,
 * so every evaluation of a run meets the same luck, and training's own is left alone.
 */
export async function playEval(
  trainer: Trainer,
  tasks: TaskList,
  settings: EvalSettings,
): Promise<EvalOutcome> {
  const { episodeOptions, batchSize } = settings;
  const summary = new EvalSummary(settings.passThreshold, settings.passAtK);
  const total = tasks.length * (episodeOptions.nSamples ?? 1);
  let done = 0;
  let firstError: Error | undefined;
  const onEpisode = () => settings.onProgress(++done, total);
  for (let start = 0; start < tasks.length; start += batchSize) {
    const batch = tasks.slice(start, start + batchSize);
    const groups = await trainer.runEpisodes(batch, { ...episodeOptions, mode: "eval", onEpisode });
    for (const { episodes } of groups) {
      summary.add(episodes);
      firstError ??= episodes.find((episode) => episode.error)?.error;
    }
    await settings.onGroups(groups);
  }
  const result = summary.result();
  if (result) return { result, firstError };
  return { firstError: firstError ?? new InputError("No episode has a reward: every reward returned null.") };
}
