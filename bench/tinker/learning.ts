import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { evaluate, type Hooks, type StepMetrics, train } from "espalier-rl";

const STEPS = 24;
const EDGE_STEPS = 4;
const LEAST_RISE = 0.15;

/** The share of a reply's characters that are small letters. */
const REWARD = `export default ({ text }) => text.replace(/[^a-z]/g, "").length / (text.length || 1);\n`;

/**
 * Teaches `tiny` to answer in small letters, with a KL penalty. The run stops half way, and resumes after
 * `between`. The adapter that it downloads is then played on the cpu backend.
 */
export async function checkLearning(baseUrl: string, folder: string, between: () => Promise<void>) {
  const [datasetPath, rewardFnPath] = [join(folder, "tasks.jsonl"), join(folder, "reward.ts")];
  await writeFile(
    datasetPath,
    ["a", "b", "c", "d"].map((prompt) => `${JSON.stringify({ prompt })}\n`).join(""),
  );
  await writeFile(rewardFnPath, REWARD);
  const task = { datasetPath, rewardFnPath, maxNewTokens: 6, nSamples: 16 };
  const config = {
    ...{ ...task, modelPath: "tiny", backend: "tinker", baseUrl, savePath: join(folder, "run") },
    ...{ loraRank: 8, learningRate: 5e-3, klLossCoef: 0.001, batchSize: 4, maxSteps: STEPS },
  };

  const steps: StepMetrics[] = [];
  const stop = new AbortController();
  const onProgress: Hooks["onProgress"] = (event) => {
    if (event.kind !== "step") return;
    steps.push(event.metrics);
    console.error(`step ${event.metrics.step}: reward ${event.metrics.reward?.toFixed(3)}`);
    if (event.metrics.step === STEPS / 2) stop.abort();
  };
  const hooks = { onProgress, onWarning: console.error };
  await train(config, { ...hooks, signal: stop.signal });
  await between();
  const { modelPath = "" } = await train({ ...config, resume: true }, hooks);

  const mean = (some: StepMetrics[]) =>
    some.reduce((sum, { reward }) => sum + (reward ?? 0), 0) / some.length;
  const [firstReward, lastReward] = [mean(steps.slice(0, EDGE_STEPS)), mean(steps.slice(-EDGE_STEPS))];
  const { reward: rewardOnCpu } = await evaluate({ ...task, modelPath, backend: "cpu", dtype: "float32" });
  const logprobGap = Math.max(...steps.map((step) => step.logprobGap));
  const passed = steps.length === STEPS && Math.min(lastReward, rewardOnCpu ?? 0) > firstReward + LEAST_RISE;
  return { passed, steps: steps.length, firstReward, lastReward, rewardOnCpu, logprobGap };
}
