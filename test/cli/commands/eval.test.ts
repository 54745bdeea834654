import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { definition } from "../../../packages/cli/src/commands/eval.js";
import { definition as run } from "../../../packages/cli/src/commands/run.js";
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
  await runCommand(run, { dir: at(), runName: "first" });
  const { evals, baseline } = JSON.parse(readFileSync(at("runs/first/metrics.jsonl"), "utf8"));
  expect(evals.validation.episodes).toBe(2);
  expect((await evaluated(at(), { modelPath: at("runs/first/model") })).value).toEqual(evals.validation);
  const before = await evaluated(at());
  expect(before.value).toEqual(baseline.evals.validation);
  expect(before.said.join()).toContain("Evaluating tiny, as it is before training");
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
