import { markdownTable } from "../script.js";
import type { Curve } from "./ours.js";

/** One seed's curve, and who trained it. */
export interface Run extends Curve {
  readonly trainer: "Espalier" | "TRL";
  readonly seed: number;
}

/** A single step's reward is noisy, so the end of a run is the mean of this many. */
const LAST_STEPS = 10;

/** One line for each step of each run. */
export function toCsv(runs: readonly Run[]): string {
  const lines = runs.flatMap(({ trainer, seed, rewards, seconds }) =>
    rewards.map((reward, i) => `${trainer},${seed},${i + 1},${seconds[i].toFixed(1)},${reward.toFixed(4)}\n`),
  );
  return `trainer,seed,step,seconds,reward\n${lines.join("")}`;
}

/** A Markdown table, with a row for each run. */
export function summarise(runs: readonly Run[]): string {
  const mean = (values: number[]) => (values.reduce((a, b) => a + b) / values.length).toFixed(2);
  const rows = runs.map(({ trainer, seed, rewards, seconds }) => [
    trainer,
    seed,
    rewards[0].toFixed(2),
    mean(rewards.slice(-LAST_STEPS)),
    mean(rewards),
    Math.round(seconds[seconds.length - 1]),
  ]);
  const head = ["Trainer", "Seed", "First step", `Last ${LAST_STEPS}`, "All steps", "Seconds"];
  return markdownTable(head, rows);
}
