import { readdir, rm } from "node:fs/promises";
import { join } from "node:path";
import { removeLeftovers } from "../atomic-file.js";
import { evalFolderName } from "../options/eval-sets.js";
import { stepName, stepsIn } from "../run/logs.js";

/** It holds a folder of episodes for each set. */
const EVALS_FOLDER = "evals";

/** Where the episodes of one set and step are in a run's folder. */
export function evalEpisodesPath(runPath: string, name: string, step: number): string {
  return join(runPath, EVALS_FOLDER, evalFolderName(name), `${stepName(step)}.jsonl`);
}

/** Drops the eval episodes from after `step`. The baseline belongs to the first step. */
export async function cutEvalsAfter(runPath: string, step: number): Promise<void> {
  const entries = await readdir(join(runPath, EVALS_FOLDER), { withFileTypes: true }).catch(() => []);
  for (const { name } of entries.filter((entry) => entry.isDirectory())) {
    const folder = join(runPath, EVALS_FOLDER, name);
    await removeLeftovers(folder);
    for (const stored of await stepsIn(folder, ".jsonl")) {
      if (Math.max(stored, 1) > step) await rm(join(folder, `${stepName(stored)}.jsonl`));
    }
  }
}
