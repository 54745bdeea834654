import { createReadStream } from "node:fs";
import { open, readFile } from "node:fs/promises";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { z } from "zod";
import { removeLeftovers, writeAtomically } from "../atomic-file.js";
import type { StepMetrics } from "../metrics/step-report.js";
import { METRICS_FILE } from "./logs.js";

const FIRST_READ_BYTES = 16 * 1024;
const lineSchema = z.looseObject({ step: z.int().min(1) });

/** A line of `metrics.jsonl` as it was read back. Only its step has been checked. */
export type LoggedMetrics = Partial<StepMetrics> & { readonly step: number };

/** Up to `count` of a run's last metrics lines that pass `test`, in order. It reads from the file's end. */
export async function lastMetrics(
  runPath: string,
  count: number,
  test: (line: LoggedMetrics) => boolean = () => true,
): Promise<LoggedMetrics[]> {
  const file = await open(join(runPath, METRICS_FILE)).catch(() => undefined);
  if (!file) return [];
  try {
    const { size } = await file.stat();
    for (let length = FIRST_READ_BYTES; ; length *= 8) {
      const position = Math.max(size - length, 0);
      const { buffer, bytesRead } = await file.read({ buffer: Buffer.alloc(size - position), position });
      // The last piece is empty or still being written, and the first may have lost its start.
      const lines = buffer.toString("utf8", 0, bytesRead).split("\n").slice(Math.sign(position), -1);
      const found = lines.flatMap(parseMetricsLine).filter(test);
      if (found.length >= count || position === 0) return found.slice(-count);
    }
  } finally {
    await file.close();
  }
}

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

/** The metrics in a line, or none if it is damaged. */
function parseMetricsLine(line: string): LoggedMetrics[] {
  try {
    return [lineSchema.parse(JSON.parse(line))];
  } catch {
    return [];
  }
}
