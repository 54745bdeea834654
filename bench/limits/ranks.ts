import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import type { Trainer } from "espalier-rl";
import { randomTokens, timeWorkload } from "../our-steps.js";
import { rankPids } from "../rank-pids.js";
import { median } from "../report.js";
import { SMOLLM2_135M } from "../shape.js";
import { AGENTIC, OPTIMIZER, warmUpSizes } from "../workloads.js";
import type { Check } from "./check.js";
import { withTrainer } from "./training.js";

const ROUNDS = 9;
const STEP = { learningRate: 0, beta1: 0.9, beta2: 0.999, epsilon: 1e-8, weightDecay: 0, gradClipNorm: 0 };

/** Two ranks of one thread, against one: the time of the agentic step, and what each holds of Adam's moments. */
export const check: Check = ({ threads = 1 }) => {
  const job = randomUUID();
  process.env.TEST_JOB = job;
  const options = { modelPath: SMOLLM2_135M.name, threads, ...OPTIMIZER };
  return withTrainer(options, (one) =>
    withTrainer({ ...options, worldSize: 2 }, async (two) => {
      const [whole] = await momentBytes(one, [process.pid]);
      const shares = await momentBytes(two, rankPids(job));
      const seconds: number[][] = [[], []];
      for (const trainer of [one, two]) await timeWorkload(trainer, "grpo", warmUpSizes(AGENTIC));
      for (let round = 0; round < ROUNDS; round++) {
        for (const [i, trainer] of [one, two].entries())
          seconds[i].push(await timeWorkload(trainer, "grpo", AGENTIC.sizes));
      }
      const [alone, together] = seconds.map(median);
      const inMib = (bytes: number) => `${(bytes / 2 ** 20).toFixed(0)} MiB`;
      return [
        {
          what: "speed of the agentic step on two ranks",
          value: alone / together,
          unit: "x",
          must: "at least",
          bound: 1.6,
          detail: `${together.toFixed(2)} s against ${alone.toFixed(2)} s: medians of ${ROUNDS}, in turn`,
        },
        {
          what: "the larger of two ranks' shares of the optimizer's moments",
          value: Math.max(...shares) / whole,
          unit: "",
          must: "at most",
          bound: 0.55,
          detail: `${shares.map(inMib).join(" and ")} resident, against ${inMib(whole)}`,
        },
      ];
    }),
  );
};

/** How much each process grows in a model's first step, which is when its moments are made. */
async function momentBytes(trainer: Trainer, pids: readonly number[]): Promise<number[]> {
  const resident = (pid: number) =>
    1024 * Number(/^VmRSS:\s+(\d+)/m.exec(readFileSync(`/proc/${pid}/status`, "utf8"))?.[1]);
  const sequence = { tokens: randomTokens(trainer, 2), promptMask: [true, false] };
  await trainer.model.backward([sequence], { logprobs: Float32Array.of(1) });
  const before = pids.map(resident);
  await trainer.model.step(STEP);
  return pids.map((pid, i) => resident(pid) - before[i]);
}
