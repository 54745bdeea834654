import { Registry, Trainer, type TrainerOptions } from "espalier-rl";
import { tinyTrainer } from "./tiny-trainer.js";

const PROBE = { tokens: [5, 40, 41, 70, 71, 72], promptMask: [true, false, false, false, false, false] };

/** In float32, which CPUs round nearly alike. */
async function open(options: TrainerOptions, plugins: string): Promise<Trainer> {
  const registry = new Registry();
  await registry.loadFile(plugins);
  return tinyTrainer({ ...options, backend: "cpu", dtype: "float32", learningRate: 0.05 }, { registry });
}

/** The logprobs that a model's or an adapter's folder gives one fixed sequence. */
export async function probeModel(modelPath: string, plugins: string): Promise<number[]> {
  return (await (await open({ modelPath }, plugins)).logprobs([PROBE.tokens]))[0];
}

/**
 * A checkpoint's logprobs and its critic's values, and the same after a step with no gradient. Only Adam's
 * moments and its count of steps move the weights then, so this shows them without reading their file.
 */
export async function probeCheckpoint(checkpoint: string, options: TrainerOptions, plugins: string) {
  const trainer = await open(options, plugins);
  await trainer.restoreCheckpoint(checkpoint);
  const { updateCount } = trainer;
  const hasCritic = updateCount > trainer.weightVersionOf();
  const outputs = async () =>
    [await trainer.logprobs([PROBE.tokens]), hasCritic ? await trainer.values([PROBE]) : []].flat(2);
  const restored = await outputs();
  await trainer.train([PROBE], ({ logprobs }) => logprobs.mul(0).sum());
  if (hasCritic) await trainer.trainCritic([PROBE], ({ values }) => values.mul(0).sum());
  return { updateCount, restored, coasted: await outputs() };
}
