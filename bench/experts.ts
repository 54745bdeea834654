// Shows that a mixture of experts takes the time of its active parameters, and not of all of them.
import { openModel } from "espalier-rl";
import { execa } from "execa";
import type { Flags } from "./flags.js";
import { withTrainer } from "./limits/training.js";
import { randomTokens } from "./our-steps.js";
import { installPython, peerFile } from "./peers/install.js";
import { pyTorchEnv } from "./peers/pytorch.js";
import { randomModelFolder } from "./random-model.js";
import { median } from "./report.js";
import { markdownTable } from "./script.js";
import { MIXTURE_SHAPES, type Shape } from "./shape.js";
import { describeSetup } from "./side-by-side.js";

/** The most that 16 times the experts may multiply the time by. */
export const MOST_SLOWDOWN = 1.5;

/** Each timed run of one side. */
interface Timings {
  readonly forward: number[];
  readonly forwardAndBackward: number[];
}

interface Job extends Pick<Flags, "dtype" | "runs"> {
  readonly modelFolder: string;
  readonly tokens: number;
  readonly threads: number;
}

/** Times each shape on our side, and with `--peers` in `transformers`. Progress goes to stderr. */
export async function compareMixtures(flags: Flags) {
  const { cpu, threads } = await describeSetup(flags);
  const python = flags.theirs ? await installPython(flags.cache) : undefined;
  const tokens = flags.quick ? 128 : 2048;
  const rows = [];
  for (const shape of MIXTURE_SHAPES) {
    console.error(shape.name);
    const modelFolder = await randomModelFolder(flags.cache, shape);
    const job: Job = { modelFolder, tokens, threads, dtype: flags.dtype, runs: flags.runs };
    rows.push({
      shape,
      ...(await timeOurs(job)),
      theirs: python ? await timeTheirs(job, python) : undefined,
    });
  }
  const times = rows.map(({ ours }) => median(ours.forwardAndBackward));
  return { cpu, threads, tokens, rows, slowdown: times[times.length - 1] / times[0] };
}

/** The comparison as a Markdown table. */
export function formatMixtures(comparison: Awaited<ReturnType<typeof compareMixtures>>): string {
  const { cpu, threads, tokens, rows, slowdown } = comparison;
  const seconds = ({ forward, forwardAndBackward }: Timings) =>
    `${median(forward).toFixed(2)}, ${median(forwardAndBackward).toFixed(2)}`;
  const head = ["Experts", "Parameters", "Active", "Espalier", ...(rows[0].theirs ? ["transformers"] : [])];
  const body = rows.map(({ shape, parameters, ours, theirs }) => [
    shape.experts?.count,
    ...[parameters, parameters - idleParameters(shape)].map((count) => `${(count / 1e6).toFixed(0)}M`),
    ...[ours, ...(theirs ? [theirs] : [])].map(seconds),
  ]);
  return [
    `${cpu}; ${threads} threads; seconds for ${tokens} tokens, forward and then forward and backward\n`,
    markdownTable(head, body),
    `\nThe most experts take ${slowdown.toFixed(2)} times as long as the fewest (bound ${MOST_SLOWDOWN}).`,
  ].join("\n");
}

function idleParameters({ experts, layers, hidden, intermediate }: Shape): number {
  return experts ? (experts.count - experts.chosen) * layers * 3 * hidden * intermediate : 0;
}

function timeOurs({ modelFolder, tokens, threads, dtype, runs }: Job) {
  return withTrainer({ modelPath: modelFolder, threads, dtype, maxBatchTokens: tokens }, async (trainer) => {
    const ours: Timings = { forward: [], forwardAndBackward: [] };
    const gradients = { logprobs: new Float32Array(tokens).fill(-1 / tokens) };
    for (let run = 0; run <= runs; run++) {
      // The last token is only a target.
      const ids = randomTokens(trainer, tokens + 1);
      const batch = [{ tokens: ids, promptMask: ids.map((_, index) => index === 0) }];
      const start = performance.now();
      await trainer.model.score(batch);
      const middle = performance.now();
      await trainer.model.backward(batch, gradients);
      if (run === 0) continue;
      ours.forward.push((middle - start) / 1000);
      ours.forwardAndBackward.push((performance.now() - middle) / 1000);
    }
    const { graph } = await openModel(modelFolder, trainer.registry);
    const sizes = graph.weights.map(({ shape }) => shape.reduce((a, b) => a * b));
    return { ours, parameters: sizes.reduce((a, b) => a + b) };
  });
}

async function timeTheirs(job: Job, python: string): Promise<Timings> {
  const options = { env: pyTorchEnv(job.threads), stderr: "inherit" } as const;
  const { stdout } = await execa(python, [peerFile("torch_experts.py"), JSON.stringify(job)], options);
  return JSON.parse(stdout);
}
