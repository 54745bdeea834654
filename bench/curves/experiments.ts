import { mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { taskLines } from "../../examples/tictactoe/game.js";

/** One task to learn. */
export interface Experiment {
  readonly name: string;
  /** Of `espalier train`, less the model, the seed and the run's folder. Paths are from the repository's root. */
  readonly flags: Record<string, string | number | string[]>;
  /** Makes the rows, if they are not in the repository. */
  rows?(): string;
  /** True if TRL can train it too, which takes one turn and the reward of `sums.ts`. */
  readonly withTrl?: true;
}

export const MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct";

export const EXPERIMENTS: readonly Experiment[] = [
  {
    name: "tictactoe",
    rows: () => taskLines(20_000, 0),
    flags: {
      "agent-fn": "examples/tictactoe/agent.ts",
      "reward-fn-path": "examples/tictactoe/reward.ts",
      algo: "grpo",
      "max-steps": 80,
      "batch-size": 4,
      "n-samples": 16,
      lr: 1e-5,
      "warmup-steps": 3,
      "lr-decay-style": "linear",
      "adam-beta2": 0.99,
      "weight-decay": 0,
      "entropy-coef": 0.3,
      "final-entropy-coef": 0.05,
    },
  },
  {
    name: "timers",
    flags: {
      "dataset-path": "examples/timers/tasks.jsonl",
      plugin: ["examples/timers/timer.ts", "examples/timers/opo.ts"],
      algo: "opo",
      "max-turns": 2,
      "tool-choice": "required",
      option: "chat.parallelToolCalls=false",
      "max-new-tokens": 48,
      "max-steps": 40,
      "batch-size": 4,
      "n-samples": 8,
      "lora-rank": 16,
      lr: 3e-4,
    },
  },
  {
    name: "sums",
    rows: sumLines,
    withTrl: true,
    flags: {
      "reward-fn-path": "bench/curves/sums.ts",
      algo: "grpo",
      "max-steps": 40,
      "batch-size": 4,
      "n-samples": 8,
      "max-new-tokens": 16,
      lr: 5e-6,
      "lr-decay-style": "constant",
      "adam-beta1": 0.9,
      "adam-beta2": 0.999,
      "weight-decay": 0,
      "grad-clip-norm": 1,
    },
  },
];

/** The experiment's flags as arguments, with its rows written under `folder` if it makes them. */
export async function argumentsOf({ name, flags, rows }: Experiment, folder: string): Promise<string[]> {
  const args = Object.entries(flags).flatMap(([flag, values]) =>
    [values].flat().flatMap((value) => [`--${flag}`, String(value)]),
  );
  if (!rows) return args;
  const path = join(folder, `${name}.jsonl`);
  await mkdir(folder, { recursive: true });
  await writeFile(path, rows());
  return ["--dataset-path", path, ...args];
}

function sumLines(): string {
  const terms = Array.from({ length: 15 }, (_, i) => i + 1);
  const row = (a: number, b: number) => ({ prompt: `What is ${a} + ${b}?`, answer: a + b });
  return terms.flatMap((a) => terms.map((b) => `${JSON.stringify(row(a, b))}\n`)).join("");
}
