import { readdir } from "node:fs/promises";
import { stepName, stepsIn } from "../../../core/src/host.js";
import type { EpisodeSet } from "../../wire/episodes.js";
import type { ServedRun } from "../served-run.js";
import { StepFile } from "./step-file.js";

const SUFFIX = ".jsonl";

/** Where a run logs the episodes of its training, or of one eval. */
export class EpisodeFolder {
  private readonly parts: readonly string[];

  /** `set` is an eval's name, or "" for training. */
  constructor(
    private readonly run: ServedRun,
    set: string,
  ) {
    this.parts = set ? ["evals", set] : ["episodes"];
  }

  /** The steps that have a file, in order. */
  async steps(): Promise<number[]> {
    const path = await this.run.locate(...this.parts);
    return path ? stepsIn(path, SUFFIX) : [];
  }

  /** Opens a step's file for the length of `use`. Undefined if there is none: resuming deletes some. */
  async open<Result>(step: number, use: (file: StepFile) => Promise<Result>): Promise<Result | undefined> {
    const path = await this.run.locate(...this.parts, stepName(step) + SUFFIX);
    return path === undefined ? undefined : StepFile.with(path, use);
  }
}

/** The sets that have any episodes: training first, and then the evals by name. */
export async function setsOf(run: ServedRun): Promise<EpisodeSet[]> {
  const evals = await run.locate("evals");
  const entries = evals ? await readdir(evals, { withFileTypes: true }) : [];
  const names = ["", ...entries.flatMap((entry) => (entry.isDirectory() ? entry.name : [])).sort()];
  const sets = names.map(async (name) => ({ name, steps: await new EpisodeFolder(run, name).steps() }));
  return (await Promise.all(sets)).filter(({ steps }) => steps.length > 0);
}
