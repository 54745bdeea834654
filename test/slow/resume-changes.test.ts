import { cpSync, readdirSync, writeFileSync } from "node:fs";
import { relative } from "node:path";
import { afterEach, expect, test, vi } from "vitest";
import { type ProgressEvent, sftLoss, train } from "../../packages/index.js";
import { digests, readRecord, smallRun } from "../support/small-run.js";
import { givenSequence, tinyTrainer } from "../support/tiny-trainer.js";
import { afterStep, watch } from "../support/watch.js";

afterEach(() => {
  vi.restoreAllMocks();
});

test("checkpoints that are slow to save are spaced out, to take a tenth of the time", async () => {
  const { path, config } = smallRun();
  const realNow = performance.now.bind(performance);
  let [minutes, step] = [0, 0];
  const saved: number[] = [];
  vi.spyOn(performance, "now").mockImplementation(() => realNow() + minutes * 60_000);
  // A step takes 13 minutes and a save 4, so the next save is due 40 minutes after the last began.
  const onProgress = (event: ProgressEvent) => {
    if (event.kind === "step") [minutes, step] = [minutes + 13, event.metrics.step];
    if (event.kind !== "saving" || event.path === path("run/model")) return;
    minutes += 4;
    saved.push(step);
  };
  await train({ ...config, maxSteps: 8, batchSize: 1 }, { onProgress, onWarning() {} });
  expect(saved).toEqual([1, 4, 7, 8]);
});

test("a finished run that is made longer says so, and keeps the weights that it ended with", async () => {
  const { path, config } = smallRun();
  const base = { ...config, saveInterval: 1, keepCheckpoints: 1, resume: true };
  await train({ ...base, maxSteps: 1 }, watch());
  const weightsIn = (folder: string) => digests(path(`run/${folder}`))["model.safetensors"];
  const earlier = weightsIn("model");
  const hooks = watch();
  await train({ ...base, maxSteps: 3 }, hooks);
  expect(hooks.warnings).toEqual([expect.stringMatching(/will replace .*model\. .* stay in .*step-000001/)]);
  expect(readdirSync(path("run/checkpoints"))).toEqual(["step-000001", "step-000003"]);
  expect(weightsIn("checkpoints/step-000001")).toBe(earlier);
  expect(weightsIn("model")).not.toBe(earlier);
});

test.each([
  ["an adapter's base", "modelPath", { loraRank: 1 }],
  ["a reference model", "refCkpt", { klLossCoef: 0.1 }],
] as const)("resuming refuses %s whose weights have changed", async (_, key, options) => {
  const { path, config } = smallRun();
  const trainer = await tinyTrainer();
  for (const folder of ["frozen", "original"]) await trainer.save(path(folder));
  const base = { ...config, ...options, [key]: path("frozen"), maxSteps: 2, resume: true };
  await train(base, watch(afterStep(1)));
  const record = readRecord(path("run"));

  await trainer.train([givenSequence()], sftLoss());
  await trainer.save(path("frozen"));
  await expect(train(base)).rejects.toThrow(/Cannot resume: the weights of .*frozen are not the ones/);
  expect(readRecord(path("run"))).toEqual(record);
  cpSync(path("original"), path("frozen"), { recursive: true });
  expect(await train(base, watch())).toMatchObject({ state: "finished" });
});

test("resuming takes documents that have only moved, and warns of ones that have changed", async () => {
  const { path, config } = smallRun({ "docs/a/one.txt": "one", "other/one.txt": "two" });
  const resume = async (searchPath: string, step: number) => {
    const hooks = watch(afterStep(step));
    await train({ ...config, searchPath, maxSteps: 4, resume: true }, hooks);
    return hooks.warnings.filter((text) => text.includes("has changed"));
  };
  await resume(relative(".", path("docs")), 1);
  await expect(resume(path("other"), 2)).rejects.toThrow(/search.path was .*docs and is now .*other/);
  cpSync(path("docs"), path("moved"), { recursive: true });
  expect(await resume(path("moved"), 2)).toEqual([]);
  writeFileSync(path("moved/a/one.txt"), "uno");
  expect(await resume(path("moved"), 3)).toEqual([expect.stringContaining(`${path("moved")} has changed`)]);
});

test("an algorithm's option that is newer than a run stands at its default", async () => {
  const { path, config } = smallRun();
  const base = { ...config, maxSteps: 2, resume: true };
  await train(base, watch(afterStep(1)));
  const record = readRecord(path("run"));
  const options = { ...record.options, plugins: { gspo: {} } };
  writeFileSync(path("run/run.json"), JSON.stringify({ ...record, options }));
  await expect(train({ ...base, gspoClipEps: 0.1 })).rejects.toThrow(/clipEps was 0.0003 and is now 0.1/);
  expect(await train(base, watch())).toMatchObject({ state: "finished" });
});
