import type { ModelHandle } from "../contracts/backend.js";
import { describeTask } from "../data/tasks.js";
import { type EpisodeResult, runEpisodes } from "../episodes/index.js";
import { messageOf } from "../errors.js";
import type { Workload } from "../planning/workload.js";
import { Proxy as ModelProxy } from "../proxy/proxy.js";
import { randomKey } from "../random.js";
import { modelsOf, type Trainer } from "../training/trainer.js";
import type { Pacer } from "./pacer.js";
import { type Pairing, pairUp, type Score } from "./pairs.js";
import type { RewardPair } from "./verdict.js";

/** The episodes that run between two rests. */
const PIECE_EPISODES = 64;

/** What a gate plays, and how. */
interface GateSettings {
  readonly trainer: Trainer;
  readonly workload: Workload;
  readonly samples: number;
  readonly pacer: Pacer;
}

/**
 * Plays every task with both models and the same luck, through proxies of their own, so that nothing here is
 * traffic. Each `round` has other luck, or a version that was lucky once would never be beaten.
 */
export async function playGate(
  settings: GateSettings,
  sides: Readonly<Record<keyof RewardPair, ModelHandle>>,
  round: number,
  signal: AbortSignal,
): Promise<Pairing> {
  const live = await scoresOf(settings, sides.live, "live version", round, signal);
  const candidate = await scoresOf(settings, sides.candidate, "candidate", round, signal);
  return pairUp(live, candidate);
}

async function scoresOf(
  { trainer, workload, samples, pacer }: GateSettings,
  weights: ModelHandle,
  side: string,
  round: number,
  signal: AbortSignal,
): Promise<Score[]> {
  const { tasks, episodeOptions } = workload;
  const models = modelsOf(trainer);
  const model = inBackground(weights);
  const proxy = await ModelProxy.start({
    model,
    models: { find: async ({ frozen }) => (frozen ? inBackground(await models.find({ frozen })) : model) },
    tokenizer: models.tokenizer,
    modelName: trainer.options.modelPath,
    onWarning: episodeOptions.onWarning,
  });
  const runtime = { registry: trainer.registry, proxy, places: model.maxRunningRequests };
  const scores: Score[] = [];
  try {
    for (const [index, piece] of pieces(tasks, samples)) {
      const [seed] = randomKey("gate", trainer.options.seed, round, index);
      const options = { ...episodeOptions, mode: "eval", nSamples: 1, seed, signal } as const;
      const groups = await pacer.run(() => runEpisodes(runtime, piece, options));
      for (const { task, episodes } of groups) scores.push(scoreOf(episodes[0], side, describeTask(task)));
    }
  } finally {
    await proxy.close();
  }
  return scores;
}

/** A task is repeated, and not sampled as a group, whose episodes would share their environment's luck. */
function* pieces(tasks: Workload["tasks"], samples: number) {
  const total = tasks.length * samples;
  for (let start = 0; start < total; start += PIECE_EPISODES) {
    const first = Math.floor(start / samples);
    const end = Math.min(start + PIECE_EPISODES, total);
    const rows = tasks.slice(first, Math.ceil(end / samples));
    const piece = Array.from(
      { length: end - start },
      (_, i) => rows[Math.floor((start + i) / samples) - first],
    );
    yield [start, piece] as const;
  }
}

function scoreOf({ failed, error, reward }: EpisodeResult, side: string, task: string): Score {
  if (!failed) return reward;
  return new Error(`An episode of the ${side} failed on ${task}: ${messageOf(error)}`, { cause: error });
}

/** The same model, whose requests give way to those of clients. */
function inBackground(model: ModelHandle): ModelHandle {
  const sample: ModelHandle["sample"] = (request) => model.sample({ ...request, background: true });
  return Object.create(model, { sample: { value: sample } });
}
