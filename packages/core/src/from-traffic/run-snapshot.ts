import { existsSync } from "node:fs";
import { join } from "node:path";
import { InputError } from "../errors.js";
import type { TrainOptions } from "../options/commands.js";
import type { Checking } from "../planning/checking.js";
import { identifyRun } from "../run/identity.js";
import { TRAFFIC_FILE } from "../run/layout.js";
import { readRunRecord } from "../run/record.js";
import { findResumable } from "../run/resume.js";
import type { Snapshot } from "./snapshot.js";
import { digestOfChoice, newSnapshot, type TrafficChoice, takeSnapshot } from "./take.js";

/** The episodes of a run, and the folder that they were read from if the run had taken them before. */
export interface RunSnapshot {
  readonly snapshot: Snapshot;
  readonly savedIn?: string;
}

/** The snapshot of the run that is being resumed, which does not read the store again; or else a new one. */
export async function snapshotFor(
  checking: Checking,
  options: TrainOptions,
  choice: TrafficChoice,
): Promise<RunSnapshot> {
  const path = options.resume ? (options.savePath ?? (await findRun(checking, options))) : undefined;
  const record = path === undefined ? undefined : await readRunRecord(path);
  if (path !== undefined && record?.options.fromTraffic !== undefined) {
    const file = join(path, TRAFFIC_FILE);
    const hasTrained = record.step > 0;
    if (hasTrained && !existsSync(file)) {
      throw new InputError(
        `Cannot resume: ${file}, the run's copy of its episodes, is gone. Start a new run in another ` +
          "folder, with one of this run's checkpoints as --ckpt.",
      );
    }
    // The traffic may be why a run failed before its first step, and its options may have changed since.
    if (hasTrained || (record.state !== "failed" && existsSync(file))) {
      const snapshot = newSnapshot(checking);
      await snapshot.load(file, checking.signal);
      if (hasTrained || snapshot.choice === digestOfChoice(choice)) return { snapshot, savedIn: path };
    }
  }
  return { snapshot: await takeSnapshot(checking, choice) };
}

async function findRun({ model }: Checking, options: TrainOptions): Promise<string | undefined> {
  const found = await findResumable(options.runsDir, await identifyRun(options, model.registry));
  return found?.obstacles ? undefined : found?.path;
}
