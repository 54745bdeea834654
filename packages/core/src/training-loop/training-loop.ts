import type { TrainStats } from "../batch/stats.js";
import type { AlgorithmMetrics } from "../loss/algorithm.js";
import { stalenessOf } from "../metrics/staleness.js";
import { entropyCoefAt } from "../training/schedules.js";
import { Collector } from "./collector.js";
import type { TrainingRun } from "./training-run.js";

/** The training loop: sample, score, advantage, train. It takes the steps that the run has left. */
export async function trainingLoop(run: TrainingRun): Promise<void> {
  const { algorithm, needs, trainer, order, options, hooks } = run.parts;
  const { klLossCoef: klCoef, klEstimator, maxImportanceWeight } = options;
  const { signal } = hooks;
  const annotation = { needs, maxImportanceWeight, signal };
  const completed = await run.evals.resumeAt(run.step);
  if (completed) await run.amendStep(completed);
  if (completed?.pendingEvals) signal.throwIfAborted();
  const baseline = run.step === 0 ? await run.evals.baseline() : undefined;

  const collector = new Collector(run);
  try {
    for (let step = run.step + 1; step <= order.totalSteps; step++) {
      signal.throwIfAborted();

      // Sample, score, advantage: the agent plays a group of episodes per task, the rewards judge them,
      // and the algorithm turns them into sequences with a weight on each sampled token.
      const startedAt = performance.now();
      const batch = await collector.collect(algorithm, step);
      const collectedAt = performance.now();
      const staleness = stalenessOf(batch, trainer, options);

      // Train. Once any weights have changed, a stop waits for the step to be whole.
      hooks.onProgress({ kind: "update", step });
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

      const rolloutSeconds = (collectedAt - startedAt) / 1000;
      const trainSeconds = (performance.now() - collectedAt) / 1000;
      const evals = await run.evals.after(step, collector.admit(step));
      const measured = {
        rolloutSeconds,
        trainSeconds,
        ...staleness,
        ...evals,
        ...(step === 1 && baseline && { baseline }),
      };
      await run.completeStep({ step, batch, updates, otherUpdates, measured });
      if (evals.pendingEvals) signal.throwIfAborted();
    }
  } finally {
    await collector.close();
  }
}
