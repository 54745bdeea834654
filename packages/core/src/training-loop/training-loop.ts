import type { TrainStats } from "../batch/stats.js";
import type { AlgorithmMetrics, StepBatch } from "../loss/algorithm.js";
import { stalenessOf } from "../metrics/staleness.js";
import { entropyCoefAt } from "../training/schedules.js";
import { Collector } from "./collector.js";
import type { RunParts, TrainingRun } from "./training-run.js";

/** The training loop: sample, score, advantage, train. It takes the steps that the run has left. */
export async function trainingLoop(run: TrainingRun): Promise<void> {
  const { algorithm, trainer, order, options, hooks } = run.parts;
  const collector = new Collector(run);
  try {
    for (let step = run.step + 1; step <= order.totalSteps; step++) {
      hooks.signal.throwIfAborted();

      // Sample, score, advantage: the agent plays a group of episodes per task, the rewards judge them,
      // and the algorithm turns them into sequences with a weight on each sampled token.
      const [batch, rolloutSeconds] = await timed(() => collector.collect(algorithm, step));
      const staleness = stalenessOf(batch, trainer, options);

      const [trained, trainSeconds] = await timed(() => trainOn(batch, step, run.parts));

      const evals = await run.evals.after(step, collector.admit(step));
      const measured = { rolloutSeconds, trainSeconds, ...staleness, ...evals };
      await run.completeStep({ step, batch, ...trained, measured });
    }
  } finally {
    await collector.close();
  }
}

/** A step's updates. Once any weights have changed, a stop waits for the step to be whole. */
async function trainOn(batch: StepBatch, step: number, parts: RunParts) {
  const { algorithm, needs, trainer, order, options, hooks } = parts;
  const { klLossCoef: klCoef, klEstimator, maxImportanceWeight } = options;
  const { signal } = hooks;
  hooks.onProgress({ kind: "update", step });
  const annotation = { needs, maxImportanceWeight, signal };
  const sequences = batch.sequences.length > 0 ? await trainer.annotate(batch.sequences, annotation) : [];
  signal.throwIfAborted();

  const entropyCoef = entropyCoefAt(step, { ...options, maxSteps: order.totalSteps });
  const updates: TrainStats[] = [];
  const otherUpdates: AlgorithmMetrics[] = [];
  for (let update = 0; update < options.updatesPerBatch; update++) {
    const settings = { step, entropyCoef, klCoef, klEstimator, ...(update === 0 && { signal }) };
    if (sequences.length > 0) updates.push(await trainer.train(sequences, algorithm, settings));
    if (batch.alsoTrain) otherUpdates.push(await batch.alsoTrain());
  }
  return { updates, otherUpdates };
}

async function timed<Result>(work: () => Promise<Result>): Promise<[result: Result, seconds: number]> {
  const startedAt = performance.now();
  return [await work(), (performance.now() - startedAt) / 1000];
}
