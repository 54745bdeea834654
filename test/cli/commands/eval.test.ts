import { cpSync, readFileSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { definition } from "../../../packages/cli/src/commands/eval.js";
import { definition as run } from "../../../packages/cli/src/commands/run.js";
import { definition as trainCommand } from "../../../packages/cli/src/commands/train.js";
import { runCommand } from "../../support/command.js";
import { userFolder } from "../../support/user-folder.js";

const rows = (...numbers: number[]) =>
  numbers.map((n) => JSON.stringify({ prompt: `Say ${n}`, n })).join("\n");

const project = (data: string) =>
  userFolder({
    "config.yml": `model: { path: tiny, lora_rank: 2 }
data: { batch_size: 2, ${data} }
algorithm: { name: mine }
rollout: { max_tokens: 3, tool_choice: auto }
trainer: { max_steps: 1, learning_rate: 0.01 }
plugins: { number: { weight: 2 } }`,
    "train.jsonl": rows(1, 2, 3, 4, 5, 6, 7, 8),
    "other.jsonl": rows(100, 200),
    "rewards.ts": `import { reward } from "espalier-rl";
      @reward("number") export class N { score({ task, text }) { return task.metadata.n + text.length / 8; } }`,
    "algorithm.ts": `import { algorithm, Grpo } from "espalier-rl";
      @algorithm("mine") export class Mine extends Grpo {}`,
  });

const evaluated = async (dir: string, flags: object = {}) => runCommand(definition, { dir, ...flags });

test("a project's trained model gets the score that its run gave it on the held-out rows", async () => {
  const at = project("val_split: 0.25");
  const train = (flags: object) => runCommand(run, { dir: at(), runName: "first", ...flags });
  expect((await train({})).warnings.join()).not.toContain("already");
  const { evals, baseline } = JSON.parse(readFileSync(at("runs/first/metrics.jsonl"), "utf8"));
  expect(evals.validation.episodes).toBe(2);
  const after = await evaluated(at(), { modelPath: at("runs/first/model") });
  expect(after.value).toEqual(evals.validation);
  expect(after.warnings.join()).not.toContain("held out");
  const before = await evaluated(at());
  expect(before.value).toEqual(baseline.evals.validation);
  expect(before.said.join()).toContain("Evaluating tiny, as it is before training");

  // Another seed holds out other rows.
  expect((await train({ seed: 1 })).warnings).toContain(
    "There is already a run first, so this new one is first-2.",
  );
  const leaks = async (model: string, flags?: object) =>
    (await evaluated(at(), { modelPath: at(model), ...flags })).warnings.filter((text) =>
      /held out/.test(text),
    );
  expect(await leaks("runs/first-2/model")).toEqual([expect.stringContaining("run had --seed 1, so")]);
  expect(await leaks("runs/first-2/model", { seed: 1 })).toEqual([]);
  cpSync(at("runs/first/model"), at("exported"), { recursive: true });
  expect(await leaks("exported", { seed: 1 })).toEqual([expect.stringContaining("depend on --seed")]);
});

test("the rows are a flag's, or else the held-out file's, or else all, with a note", async () => {
  const [split, file, none] = ["val_split: 0.25", "val_path: other.jsonl", ""].map(project);
  const flags = { datasetPath: split("other.jsonl"), nSamples: 3, saveEpisodes: split("out.jsonl") };
  expect((await evaluated(split(), flags)).value).toMatchObject({
    episodes: 6,
    episodesPath: split("out.jsonl"),
  });
  const held = (await evaluated(file())).value;
  expect([held.episodes, held.reward >= 300]).toEqual([2, true]);
  const all = await evaluated(none());
  expect([all.value.episodes, all.said.join()]).toEqual([8, expect.stringContaining("holds out no rows")]);
});

test("a flag of training, and a share of one row, are refused", async () => {
  const at = project("val_split: 0.25");
  expect(String((await evaluated(at(), { epochs: 2 })).error)).toMatch(/epochs/);
  expect(String((await evaluated(at(), { split: "train[:1]" })).error)).toMatch(
    "needs at least 2 different rows",
  );
});

test("a run, a model or nothing in place of the project is answered with what to type", async () => {
  const at = userFolder({
    "config.yml": "model: { path: tiny }",
    "runs/first/run.json": "{}",
    "runs/first/model/tokenizer.json": "{}",
    "notes/todo.txt": "",
  });
  const cwd = process.cwd();
  process.chdir(at());
  onTestFinished(() => process.chdir(cwd));
  const refusal = async (dir?: string) => String((await runCommand(definition, { dir })).error);
  expect(await refusal()).toContain("espalier eval .");
  expect(await refusal("first")).toMatch(/That is a run.*--ckpt runs\/first\/model$/);
  expect(await refusal("runs/first")).toMatch(/That is a run.*--ckpt runs\/first\/model$/);
  expect(await refusal("runs/first/model")).toMatch(/That is a model.*--ckpt runs\/first\/model$/);
  expect(await refusal("notes")).toContain("Did you mean the project in");
  expect(String((await runCommand(trainCommand, {})).error)).toContain("espalier run");
});

test("an SFT project with nothing to score episodes by is told where its validation loss is", async () => {
  const at = userFolder({
    "config.yml": "dataset_type: sft\nmodel: { path: tiny }",
    "train.jsonl": '{"prompt": "Hi", "completion": "Hello"}',
  });
  expect(String((await evaluated(at())).error)).toMatch(/learns from its rows.*espalier status/s);
});
