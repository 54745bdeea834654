import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import type { Message, StepMetrics } from "espalier-rl";
import { execaNode } from "execa";

const COMMAND = fileURLToPath(new URL("../../dist/cli/src/main.js", import.meta.url));

/** One run's course. Both lists have an entry for each step. */
export interface Curve {
  readonly rewards: number[];
  /** From the start of the first step to the end of this one. */
  readonly seconds: number[];
}

/** An episode as a run logs it. */
export interface LoggedEpisode {
  readonly taskId: string;
  readonly sample: number;
  readonly messages: Message[];
  readonly reward: number;
}

/** Runs `espalier train` into `folder`. A run that is already there is finished, or only read. */
export async function trainOurs(args: string[], folder: string): Promise<Curve> {
  const command = ["train", ...args, "--save-path", folder];
  console.error(`espalier ${command.join(" ")}`);
  await execaNode(COMMAND, [...command, "--resume"], { stdout: 2, stderr: 2, ipc: false });
  const steps = await readLines<StepMetrics>(join(folder, "metrics.jsonl"));
  const [{ time, rolloutSeconds, trainSeconds }] = steps;
  const start = Date.parse(time) / 1000 - rolloutSeconds - trainSeconds;
  return {
    rewards: steps.map(({ reward }) => reward ?? Number.NaN),
    seconds: steps.map(({ time }) => Date.parse(time) / 1000 - start),
  };
}

/** The episodes of one step of the run in `folder`. */
export function episodesOf(folder: string, step: number): Promise<LoggedEpisode[]> {
  return readLines(join(folder, "episodes", `step-${String(step).padStart(6, "0")}.jsonl`));
}

/** The values of a JSON Lines file. */
export async function readLines<Line>(path: string): Promise<Line[]> {
  const text = await readFile(path, "utf8");
  return text.split("\n").flatMap((line) => (line ? JSON.parse(line) : []));
}
