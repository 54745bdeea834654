import { drawAt, lossPositions } from "../batch/scores.js";
import type { TrainSequence } from "../batch/train-sequence.js";
import { layOutTurns, type TokenPlace } from "../batch/turn-sequences.js";
import { DEFAULT_ROLE, type EpisodeResult } from "../episodes/result.js";
import type { AlgorithmMetrics, CreditedEpisode, StepBatch } from "../loss/algorithm.js";
import { turnReturns } from "../loss/turn-returns.js";
import type { TrafficEpisode } from "../traffic/index.js";
import type { Trainer } from "../training/trainer.js";
import { advantagesOver, type Baseline, mean } from "./baseline.js";
import { DIVERGED, endOf, type Moment, stalenessAt, type TrafficLearningOptions } from "./choose.js";
import { scoreTraffic, type TrafficScoring } from "./score.js";

/** What turns recorded episodes into a batch. */
interface TrafficContext extends TrafficScoring {
  readonly trainer: Trainer;
  readonly options: TrafficLearningOptions & { readonly dropTruncated?: boolean };
  readonly baseline: Baseline;
  /** What age and version lag are measured from. Without it, only divergence makes an episode stale. */
  readonly now?: Moment;
}

/** One step's batch, in which `episodes` says what became of each. */
interface TrafficBatch extends StepBatch {
  readonly metrics: AlgorithmMetrics;
  /** For the next batch. */
  readonly baseline: Baseline;
}

/** An episode on its way into the batch. */
interface Candidate {
  readonly result: EpisodeResult;
  sequences: TrainSequence[];
  /** The turns that have loss tokens, with their returns. */
  readonly turns: readonly { readonly places: readonly TokenPlace[]; readonly value: number }[];
  dropped?: string;
}

/**
 * Makes a batch of recorded episodes, which must be of the Trainer's tokenizer. Its sequences are anchored at
 * the current weights, and carry their advantages and clipped importance weights. It changes no weights.
 */
export async function trafficBatch(
  episodes: readonly TrafficEpisode[],
  context: TrafficContext,
): Promise<TrafficBatch> {
  const { trainer, options, now, signal } = context;
  const results = await scoreTraffic(episodes, trainer, context);
  const candidates = results.map((result, i) => {
    const candidate = candidateOf(result, options);
    candidate.dropped ??= now && stalenessAt(endOf(episodes[i]), now, options);
    return candidate;
  });
  const isKept = ({ turns, dropped }: Candidate) => turns.length > 0 && dropped === undefined;

  const measured = candidates.filter(isKept);
  const recorded = measured.flatMap(({ sequences }) => sequences);
  const { maxImportanceWeight } = options;
  const anchored =
    recorded.length > 0 ? await trainer.annotate(recorded, { maxImportanceWeight, signal }) : [];
  const anchoredOf = new Map(recorded.map((sequence, i) => [sequence as TrainSequence, anchored[i]]));
  const divergences = measured.map((candidate) => {
    candidate.sequences = candidate.sequences.flatMap((sequence) => anchoredOf.get(sequence) ?? []);
    const divergence = mean(candidate.sequences.flatMap(logRatiosOf).map(Math.abs));
    if (!(divergence <= options.maxDivergence)) candidate.dropped = DIVERGED;
    return divergence;
  });

  const kept = candidates.filter(isKept);
  const returns = kept.map(({ result, turns }) => ({
    id: result.task.id,
    returns: turns.map(({ value }) => value),
  }));
  const { advantages, next, metrics } = advantagesOver(context.baseline, returns, options);
  for (const [i, { turns }] of kept.entries()) {
    for (const [turn, { places }] of turns.entries()) {
      for (const { sequence, position } of places) {
        const values = anchoredOf.get(sequence)?.advantages;
        if (values) values[position] = advantages[i][turn];
      }
    }
  }

  const credited = candidates.map((candidate): CreditedEpisode => {
    const { result, sequences, dropped } = candidate;
    const place = kept.indexOf(candidate);
    if (place >= 0) return { result, advantage: mean(advantages[place]), sequences };
    return { result, advantage: null, sequences: [], ...(dropped && { dropped }) };
  });
  const sequences = kept.flatMap((candidate) => candidate.sequences);
  return {
    sequences,
    episodes: credited,
    baseline: next,
    metrics: {
      trainedEpisodes: kept.length,
      tooLongResponses: results.flatMap(({ turns }) => turns.filter(({ train }) => !train)).length,
      ...(measured.length > 0 && { divergence: mean(divergences) }),
      ...(kept.length > 0 && { ...metrics, ...weightMetrics(sequences, maxImportanceWeight) }),
    },
  };
}

function candidateOf(result: EpisodeResult, options: TrafficContext["options"]): Candidate {
  const leftOut = (dropped?: string) => ({ result, sequences: [], turns: [], dropped });
  const { reward, turns, task } = result;
  if (reward === null) return leftOut(result.failed ? undefined : "no reward");
  if (!turns.some(({ train }) => train)) return leftOut("too long");
  if (options.dropTruncated && result.hitTokenLimit) return leftOut("truncated");
  const { turnGamma } = options;
  const returns =
    turnGamma === undefined ? turns.map(() => reward) : turnReturns(result, DEFAULT_ROLE, turnGamma);
  // Feedback near the largest number overflows, and infinities of both signs then meet.
  if (returns.some(Number.isNaN)) return leftOut("no reward");
  const zeros = turns.map(() => 0);
  const { sequences, places } = layOutTurns(turns, zeros, { episodeId: task.id, reward }, []);
  if (sequences.length === 0) return leftOut("nothing sampled");
  const trained = places.map(({ sampled }, turn) => ({ places: sampled, value: returns[turn] }));
  return { result, sequences, turns: trained.filter((turn) => turn.places.length > 0) };
}

/** `log π - log μ` at each loss token of an anchored sequence, where μ is what served it. */
function logRatiosOf(sequence: TrainSequence): number[] {
  return lossPositions(sequence).map(
    (position) => (sequence.logprobs?.[position] ?? 0) - (drawAt(sequence, position)?.logprob ?? 0),
  );
}

function weightMetrics(sequences: readonly TrainSequence[], most: number): AlgorithmMetrics {
  const ratios = sequences.flatMap(logRatiosOf).map(Math.exp);
  return {
    importanceWeight: mean(ratios.map((ratio) => Math.min(ratio, most))),
    clippedWeights: mean(ratios.map((ratio) => Number(ratio > most))),
  };
}
