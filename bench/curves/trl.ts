import { existsSync } from "node:fs";
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { execa } from "execa";
import { pyTorchEnv } from "../peers/pytorch.js";
import { type Experiment, MODEL } from "./experiments.js";
import { type Curve, episodesOf, readLines } from "./ours.js";

const SCRIPT = fileURLToPath(new URL("trl_side.py", import.meta.url));

/** Where and how TRL runs. */
export interface TrlSetup {
  readonly python: string;
  readonly threads: number;
  readonly float32: boolean;
  readonly seed: number;
  /** Espalier's finished run of the same experiment and seed. */
  readonly ourRun: string;
  /** The experiment's rows. */
  readonly rowsPath: string;
}

/** Trains TRL's GRPO with the experiment's settings, on the prompts that our run met, in the same order. */
export async function trainTrl({ flags }: Experiment, setup: TrlSetup): Promise<Curve> {
  const { python, threads, float32, seed, ourRun, rowsPath } = setup;
  const resultPath = `${ourRun}-trl.json`;
  if (existsSync(resultPath)) return JSON.parse(await readFile(resultPath, "utf8"));

  const rows = await readLines<{ prompt: string; answer: number }>(rowsPath);
  const steps = Array.from({ length: Number(flags["max-steps"]) }, (_, i) => episodesOf(ourRun, i + 1));
  const episodes = (await Promise.all(steps)).flat();
  const job = {
    model: MODEL,
    threads,
    float32,
    seed,
    flags,
    rows: episodes.filter(({ sample }) => sample === 0).map(({ taskId }) => rows[Number(taskId)]),
    scored: episodes.map(({ taskId, messages, reward }) => ({
      text: messages.at(-1)?.content ?? "",
      answer: rows[Number(taskId)].answer,
      reward,
    })),
  };
  const jobPath = join(ourRun, "..", "trl-job.json");
  await writeFile(jobPath, JSON.stringify(job));
  const { stdout } = await execa(python, [SCRIPT, jobPath], { env: pyTorchEnv(threads), stderr: "inherit" });
  await writeFile(resultPath, stdout);
  return JSON.parse(stdout);
}
