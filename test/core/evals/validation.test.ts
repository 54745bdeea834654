import { readFileSync, writeFileSync } from "node:fs";
import { expect, test } from "vitest";
import { contentRank, holdOut } from "../../../packages/core/src/data/hold-out.js";
import { type Task, train } from "../../../packages/index.js";
import { digests, outcomeOf, readLines } from "../../support/small-run.js";
import { TEST_BACKEND } from "../../support/test-backend.js";
import { userFolder } from "../../support/user-folder.js";
import { afterStep, watch } from "../../support/watch.js";

const tasksOf = (numbers: number[]): Task[] =>
  numbers.map((n, row) => ({ id: String(row), messages: [], metadata: { n } }));
const heldOut = (numbers: number[], share: number, seed = 0) => {
  const ranks = Float64Array.from(tasksOf(numbers), (task) => contentRank(task, seed));
  const isHeld = holdOut(ranks, share);
  return numbers.filter((_, row) => isHeld?.(ranks[row])).sort();
};

test("a split follows the seed and the rows' content, and leaves no side empty", () => {
  const numbers = Array.from({ length: 20 }, (_, n) => n);
  const held = heldOut(numbers, 0.25);
  expect(held).toHaveLength(5);
  expect(heldOut(numbers.toReversed(), 0.25)).toEqual(held);
  expect(heldOut(numbers, 0.25, 1)).not.toEqual(held);
  expect(heldOut([...numbers, ...numbers], 0.25)).toEqual([...held, ...held].sort());
  expect([heldOut(numbers, 0.001).length, heldOut(numbers, 0.999).length]).toEqual([1, 19]);
});

function supervisedRun() {
  const rows = (...numbers: number[]) =>
    numbers.map((n) => `${JSON.stringify({ prompt: `Say ${n}`, completion: "yes" })}\n`).join("");
  const path = userFolder({ "rows.jsonl": rows(0, 1, 2, 3, 4, 5), "val.jsonl": rows(6, 7) });
  const config = {
    modelPath: "tiny",
    backend: TEST_BACKEND,
    algo: "sft",
    datasetPath: path("rows.jsonl"),
    savePath: path("run"),
    batchSize: 3,
    learningRate: 1e-3,
    maxSteps: 5,
  };
  const validated = (run: string) =>
    readLines(path(`${run}/metrics.jsonl`)).filter(({ valLoss }) => valLoss !== undefined);
  return { path, config, rows, validated };
}

test("the validation loss falls, is measured at the ends of epochs, and changes nothing", async () => {
  const { path, config, validated } = supervisedRun();
  await train({ ...config, valPath: path("val.jsonl") });
  await train({ ...config, savePath: path("plain") });
  const lines = validated("run");
  expect(lines.map(({ step }) => step)).toEqual([2, 4, 5]);
  expect(lines[2].valLoss).toBeLessThan(lines[0].valLoss);
  expect(digests(path("run/model"))).toEqual(digests(path("plain/model")));
});

test("held-out rows are never trained on, and a run with them resumes exactly", async () => {
  const { path, config, validated } = supervisedRun();
  const split = { ...config, valSplit: 0.34, valInterval: 3, batchSize: 6, maxSteps: 4 };
  await train({ ...split, savePath: path("undisturbed") });
  await train(split, watch(afterStep(2)));
  await expect(train({ ...split, valSplit: 0.5, resume: true })).rejects.toThrow(/valSplit was 0.34/);
  await train({ ...split, resume: true });
  expect(outcomeOf(path("run"))).toEqual(outcomeOf(path("undisturbed")));
  expect(validated("run").map(({ step }) => step)).toEqual([3, 4]);

  await train({ ...config, batchSize: 6, maxSteps: 1, savePath: path("all") });
  const lossTokens = (run: string) => readLines(path(`${run}/metrics.jsonl`))[0].lossTokens;
  expect(lossTokens("run")).toBe((lossTokens("all") * 4) / 6);
});

test("resuming refuses other validation rows", async () => {
  const { path, config, rows } = supervisedRun();
  const validating = { ...config, valPath: path("val.jsonl"), resume: true };
  await train(validating, watch(afterStep(1)));
  writeFileSync(path("val.jsonl"), rows(8));
  await expect(train(validating)).rejects.toThrow(/the tasks in valPath.*2 rows became/);
});

test("rows of valPath that the data has too are not trained on", async () => {
  const { path, config } = supervisedRun();
  const [hooks, valPath] = [watch(), path("val.jsonl")];
  const both = [config.datasetPath, valPath].map((file) => readFileSync(file, "utf8"));
  writeFileSync(path("both.jsonl"), both.join("\n"));
  await train({ ...config, valPath, datasetPath: path("both.jsonl") }, hooks);
  await train({ ...config, valPath, savePath: path("apart") });
  expect(outcomeOf(path("run"))).toEqual(outcomeOf(path("apart")));
  expect(hooks.warnings).toEqual([expect.stringMatching(/both.jsonl:\d+ .*2 of 8 rows.*--val-path/)]);
  await expect(train({ ...config, valPath: config.datasetPath, savePath: path("same") })).rejects.toThrow(
    /Every row of datasetPath is in valPath too/,
  );
});

test("a copy of a row is one whatever the order of its fields", () => {
  const tasks = [
    { a: 1, b: 2 },
    { b: 2, a: 1 },
  ].map((metadata) => ({ id: "0", messages: [], metadata }));
  expect(contentRank(tasks[0], 0)).toBe(contentRank(tasks[1], 0));
  expect(heldOut([3, 3], 0.5)).toEqual([]);
});
