import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { train } from "espalier-rl";
import { median } from "../report.js";
import type { Check } from "./check.js";

const STEPS = 2500;
const WINDOW = 500;
const BATCH_SIZE = 2;

/** Resident memory stays flat over a long run in which no prompt comes twice. */
export const check: Check = async ({ threads }) => {
  const folder = await mkdtemp(join(tmpdir(), "espalier-limits-"));
  const resident: number[] = [];
  try {
    const datasetPath = join(folder, "tasks.jsonl");
    const rows = Array.from({ length: STEPS * BATCH_SIZE }, (_, i) => JSON.stringify({ prompt: `Say ${i}` }));
    await writeFile(datasetPath, rows.join("\n"));
    const rewardFnPath = fileURLToPath(new URL("reward.ts", import.meta.url));
    const sizes = { maxSteps: STEPS, batchSize: BATCH_SIZE, nSamples: 4, maxNewTokens: 8 };
    await train(
      {
        modelPath: "tiny",
        backend: "cpu",
        threads,
        datasetPath,
        rewardFnPath,
        savePath: join(folder, "run"),
        ...sizes,
      },
      { onProgress: (event) => event.kind === "step" && resident.push(event.metrics.rssBytes / 2 ** 20) },
    );
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
  const windows = Array.from({ length: STEPS / WINDOW }, (_, i) =>
    median(resident.slice(i * WINDOW, (i + 1) * WINDOW)),
  );
  return [
    {
      // In the first window, V8 is still compiling and sizing its heap.
      what: `resident memory in the last ${WINDOW} of ${STEPS} steps, over that in the second ${WINDOW}`,
      value: windows[windows.length - 1] / windows[1],
      unit: "x",
      must: "at most",
      bound: 1.05,
      detail: `the median of each ${WINDOW} steps: ${windows.map((size) => size.toFixed(0)).join(", ")} MiB`,
    },
  ];
};
