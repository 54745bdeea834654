import { createReadStream, existsSync } from "node:fs";
import { appendFile, mkdir, readdir, rm, truncate, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { flush } from "../atomic-file.js";
import { withImagesStored } from "./logged-images.js";

/** One line for each step. */
export const METRICS_FILE = "metrics.jsonl";

const NEWLINE = 0x0a;
const CHUNK_CHARACTERS = 1 << 20;

/** A step's name in the run folder, such as `step-000020`. */
export function stepName(step: number): string {
  return `step-${String(step).padStart(6, "0")}`;
}

/** The steps that a folder has an entry for, in order. */
export async function stepsIn(directory: string, suffix = ""): Promise<number[]> {
  const names = existsSync(directory) ? await readdir(directory) : [];
  return names
    .flatMap((name) => {
      const step = Number(/^step-(\d+)/.exec(name)?.[1]);
      return Number.isInteger(step) && name === stepName(step) + suffix ? [step] : [];
    })
    .sort((a, b) => a - b);
}

/** A run's `metrics.jsonl` and `episodes/`. */
export class RunLogs {
  private readonly metricsPath: string;
  private readonly episodesPath: string;

  constructor(private readonly directory: string) {
    this.metricsPath = join(directory, METRICS_FILE);
    this.episodesPath = join(directory, "episodes");
  }

  /** Drops all that was logged after `step`, a torn last line included, so that logging can go on from it. */
  async cutAfter(step: number): Promise<void> {
    await mkdir(this.episodesPath, { recursive: true });
    for (const later of await stepsIn(this.episodesPath, ".jsonl")) {
      if (later > step) await rm(this.episodesOf(later));
    }
    await appendFile(this.metricsPath, "");
    await truncate(this.metricsPath, await this.metricsBytesUpTo(step));
  }

  /** Logs a step. Its metrics go last, so a reader that sees them finds its episodes whole. */
  async append(metrics: { readonly step: number }, episodes: readonly object[]): Promise<void> {
    const lines = await withImagesStored(this.directory, episodes);
    if (lines.length > 0) await writeFile(this.episodesOf(metrics.step), jsonLines(lines));
    await appendFile(this.metricsPath, `${JSON.stringify(metrics)}\n`);
  }

  /** Waits until the metrics are on disk, so that a checkpoint is never ahead of them. */
  flush(): Promise<void> {
    return flush(this.metricsPath);
  }

  private episodesOf(step: number): string {
    return join(this.episodesPath, `${stepName(step)}.jsonl`);
  }

  private async metricsBytesUpTo(step: number): Promise<number> {
    let bytes = 0;
    let rest: Buffer = Buffer.alloc(0);
    for await (const chunk of createReadStream(this.metricsPath)) {
      rest = Buffer.concat([rest, chunk]);
      for (let end = rest.indexOf(NEWLINE); end >= 0; end = rest.indexOf(NEWLINE)) {
        if (stepOfLine(rest.toString("utf8", 0, end)) > step) return bytes;
        bytes += end + 1;
        rest = rest.subarray(end + 1);
      }
    }
    return bytes;
  }
}

/** A line that a power cut has garbled counts as later than any step. */
function stepOfLine(line: string): number {
  try {
    return JSON.parse(line).step ?? Infinity;
  } catch {
    return Infinity;
  }
}

/** Few large writes, and yet never one string as long as a whole step's episodes. */
export function* jsonLines(rows: readonly object[]): Generator<string> {
  let chunk = "";
  for (const row of rows) {
    chunk += `${toJson(row)}\n`;
    if (chunk.length < CHUNK_CHARACTERS) continue;
    yield chunk;
    chunk = "";
  }
  yield chunk;
}

/** An agent's `info` can hold anything, and a cycle or a bigint in it must not end a run. */
function toJson(row: object): string {
  try {
    return JSON.stringify(row);
  } catch {
    const ancestors: unknown[] = [];
    return JSON.stringify(row, function (this: unknown, _key, value: unknown) {
      if (typeof value === "bigint") return String(value);
      if (typeof value !== "object" || value === null) return value;
      ancestors.length = ancestors.lastIndexOf(this) + 1;
      if (ancestors.includes(value)) return "[circular]";
      ancestors.push(value);
      return value;
    });
  }
}
