import { createReadStream } from "node:fs";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { removeLeftovers, writeAtomically } from "../atomic-file.js";
import { type LoggedMetrics, parseMetricsLine } from "./last-metrics.js";
import { METRICS_FILE } from "./logs.js";

/** A run's metrics lines, from the first. One that is torn or garbled is left out. */
export async function* readMetrics(runPath: string): AsyncGenerator<LoggedMetrics> {
  const input = createReadStream(join(runPath, METRICS_FILE), "utf8");
  try {
    for await (const line of createInterface({ input })) yield* parseMetricsLine(line);
  } finally {
    input.destroy();
  }
}

/** Replaces the last metrics line. A kill leaves the old line or the new. */
export async function replaceLastMetrics(runPath: string, metrics: LoggedMetrics): Promise<void> {
  const path = join(runPath, METRICS_FILE);
  const lines = await readFile(path);
  const earlier = lines.subarray(0, lines.lastIndexOf("\n", -2) + 1);
  await removeLeftovers(runPath);
  await writeAtomically(path, [earlier, Buffer.from(`${JSON.stringify(metrics)}\n`)]);
}
