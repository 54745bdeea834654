import { cpSync, readdirSync, renameSync, utimesSync } from "node:fs";
import { expect, test } from "vitest";
import { isClaim } from "../../../packages/core/src/run/claim.js";
import { RunFolder } from "../../../packages/core/src/run/folder.js";
import { lastMetrics } from "../../../packages/core/src/run/metrics-file.js";
import { makeRunFolder } from "../../../packages/core/src/run/naming.js";
import { findRun, listRuns, readRun } from "../../../packages/core/src/run/reader.js";
import { runStatus } from "../../../packages/core/src/run/status.js";
import { BARE_RECORD, recordText } from "../../support/stored-run.js";
import { userFolder } from "../../support/user-folder.js";

const lines = (rows: readonly object[]) => rows.map((row) => `${JSON.stringify(row)}\n`).join("");

test("a run is loading, running and then ended, and a copy of it is never running", async () => {
  const path = userFolder({ "a/run.json": recordText({ state: "failed", error: "old" }) });
  const folder = await RunFolder.open(path("a"), { resume: true });
  const loading = await readRun(path("a"));
  expect(loading).toMatchObject({ state: "running", loading: true, pid: process.pid });
  expect(loading.error).toBeUndefined();
  await folder.begin(BARE_RECORD);
  expect((await readRun(path("a"))).loading).toBeUndefined();

  cpSync(path("a"), path("copy"), { recursive: true });
  expect(await readRun(path("copy"))).toMatchObject({ name: "copy", state: "died" });
  await (await RunFolder.open(path("copy"), { resume: true })).close();
  expect(await readRun(path("a"))).toMatchObject({ state: "running", pid: process.pid });

  await folder.end("failed", "new");
  expect(await readRun(path("a"))).toMatchObject({ state: "failed", error: "new" });
  await folder.close();
});

test.runIf(process.platform === "linux")("a run has died if its process id is now another's", async () => {
  const path = userFolder();
  const folder = await RunFolder.open(path("a"), { resume: false });
  await folder.begin(BARE_RECORD);
  const [claim] = readdirSync(path("a")).filter(isClaim);
  renameSync(path(`a/${claim}`), path(`a/${claim.replace(/-\d+(-\w+)$/, "-1$1")}`));
  const run = await readRun(path("a"));
  expect([run.state, run.pid]).toEqual(["died", undefined]);
  await folder.close();
});

test("a run on another machine lives until its claim falls silent", async () => {
  const claim = "a/.espalier-lock-elsewhere-1-1-id";
  const path = userFolder({ "a/run.json": recordText({ writer: "id" }), [claim]: "" });
  const live = await readRun(path("a"));
  expect([live.state, live.pid, live.loading]).toEqual(["running", undefined, undefined]);
  utimesSync(path(claim), 0, 0);
  expect((await readRun(path("a"))).state).toBe("died");
});

test("a list has every run, the damaged ones too, and nothing else", async () => {
  const path = userFolder({
    "runs/old/run.json": recordText({ state: "finished", step: 9, startedAt: "2001-01-01T00:00:00Z" }),
    "runs/torn/run.json": recordText({ step: 1, startedAt: "2002-01-01T00:00:00Z" }),
    "runs/torn/metrics.jsonl": `${lines([{ step: 1 }, { step: 2 }])}{"step":3`,
    "runs/damaged/run.json": "{",
    "runs/unstarted/output.log": "error: no such model",
    "runs/notes/plan.txt": "",
    "runs/file.txt": "",
  });
  const runs = await listRuns(path());
  expect(Object.fromEntries(runs.map(({ name, state, step }) => [name, `${state} ${step}`]))).toEqual({
    old: "finished 9",
    torn: "died 2",
    damaged: "unreadable 0",
    unstarted: "died 0",
  });
  expect(runs.slice(-2).map(({ name }) => name)).toEqual(["torn", "old"]);
  expect(await listRuns(path("runs"))).toEqual(runs);
  expect(await listRuns(path("runs/old"))).toEqual([runs.at(-1)]);
  expect(await listRuns(path("nowhere"))).toEqual([]);
});

test("a run is found by its folder or name, and anything else says what there is", async () => {
  const path = userFolder({
    "runs/My-run/run.json": recordText({ options: { runName: "My run" } }),
    "runs/My-run/model/config.json": "",
    "runs/other/run.json": recordText(),
  });
  for (const name of ["My-run", "My run", "runs/My-run/", path("runs/My-run")]) {
    expect((await findRun(name, path())).path).toBe(path("runs/My-run"));
  }
  await expect(findRun("mine", path())).rejects.toThrow(/no run mine.* other, My-run/);
  await expect(findRun("runs", path())).rejects.toThrow("stands for 2 runs");
  await expect(findRun("runs/My-run/model", path())).rejects.toThrow("is a part of a run");
});

test("runs of one name get folders of their own, inside the runs folder", async () => {
  const path = userFolder();
  const names = ["../é x", "../é x", "../é x", "..."];
  await Promise.all(names.map((runName) => makeRunFolder({ runsDir: path("runs"), runName })));
  expect(readdirSync(path("runs")).sort()).toEqual([
    expect.stringMatching(/^\d{4}-/),
    "é-x",
    "é-x-2",
    "é-x-3",
  ]);
});

test("a status has the latest metrics, evals from long ago, and the time left", async () => {
  const steps = Array.from({ length: 900 }, (_, index) => ({
    step: index + 1,
    rolloutSeconds: index < 800 ? 100 : 2,
    trainSeconds: 1,
    ...(index === 4 && { valLoss: 0.5 }),
  }));
  const path = userFolder({
    "run.json": recordText({ totalSteps: 1000, writer: "id" }),
    ".espalier-lock-elsewhere-1-1-id": "",
    "metrics.jsonl": lines(steps),
  });
  expect(await runStatus(path())).toMatchObject({
    step: 900,
    metrics: { step: 900 },
    evaluated: { step: 5, valLoss: 0.5 },
    secondsLeft: 300,
  });
  expect(await lastMetrics(path(), 5000)).toEqual(steps);
});
