import { Registry } from "espalier-rl";
import { expect, test } from "vitest";
import type { StoredTasks } from "../../../packages/core/src/data/task-store.js";
import { parseTrainConfig, type TrainConfig } from "../../../packages/core/src/options/commands.js";
import { identifyRun } from "../../../packages/core/src/run/identity.js";
import { findResumable } from "../../../packages/core/src/run/resume.js";
import "../../../packages/index.js";
import { recordText } from "../../support/stored-run.js";
import { userFolder } from "../../support/user-folder.js";

const NO_DATA = { dataset: { digest: "" } as StoredTasks };

const identityWith = (changes: Partial<TrainConfig>) =>
  identifyRun(
    parseTrainConfig({ modelPath: "tiny", datasetPath: "tasks.jsonl", ...changes }),
    new Registry(),
    NO_DATA,
    9,
  );

async function record(changes: Partial<TrainConfig>, state: string, day: string): Promise<string> {
  const { options, digests } = await identityWith(changes);
  return recordText({ options, digests, state, step: 1, startedAt: `${day}T00:00:00Z` });
}

test("a run with other memory options is found only if it is unfinished, and none has the same", async () => {
  const path = userFolder({
    "done/other/run.json": await record({ adam8bit: false }, "finished", "2031-01-01"),
    "failed/other/run.json": await record({ adam8bit: false }, "failed", "2031-01-01"),
    "both/same/run.json": await record({ adam8bit: true }, "failed", "2031-01-01"),
    "both/newer/run.json": await record({ adam8bit: false }, "failed", "2031-01-02"),
  });
  const now = await identityWith({ adam8bit: true });
  expect(await findResumable(path("done"), now)).toBeUndefined();
  expect(await findResumable(path("failed"), now)).toEqual({ path: path("failed/other") });
  expect(await findResumable(path("both"), now)).toEqual({ path: path("both/same") });
});

test("with other options, a named run is still the one meant, and any other only the nearest", async () => {
  const path = userFolder({
    "a/run.json": await record({ runName: "a", seed: 1 }, "stopped", "2031-01-01"),
    "b/run.json": await record({ runName: "b", seed: 2, batchSize: 3 }, "stopped", "2031-01-02"),
  });
  const find = async (changes: Partial<TrainConfig>) => findResumable(path(), await identityWith(changes));
  expect(await find({ runName: "b", seed: 1 })).toEqual({ path: path("b") });
  expect(await find({ runName: "c", seed: 1 })).toBeUndefined();
  expect(await find({})).toEqual({ path: path("a"), obstacles: "--seed was 1 and is now 0" });
});
