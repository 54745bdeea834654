import { readFileSync } from "node:fs";
import { join } from "node:path";
import { withValueHead, writeModelFolder } from "espalier-rl";
import { expect, test } from "vitest";
import { newAdapter } from "../../../packages/core/src/model/lora/adapter.js";
import {
  copyFolder,
  expectRefusal,
  fixtureFolder,
  fixturePath,
  open,
  readAdapter,
  readWeights,
  scratchFolder,
} from "../../support/model-fixtures.js";

const ADAPTER_HEAD = "base_model.model.score.weight";

test.each([
  ["llama", "LlamaForSequenceClassification"],
  ["qwen2", "Qwen2ForSequenceClassification"],
  ["gpt2", "GPT2ForSequenceClassification"],
])("%s gets a head of zeros for its own, and saves as a %s", async (name, architecture) => {
  const model = await open(fixtureFolder(name));
  const critic = withValueHead(model);
  expect([model.graph.hasValueHead, critic.graph.hasValueHead]).toEqual([undefined, true]);
  const expected = await readWeights(model);
  expected.delete("lm_head.weight");
  expected.set("score.weight", new Float32Array(model.graph.weights[model.graph.head].shape[1]));
  expect(await readWeights(critic)).toEqual(expected);

  const folder = scratchFolder();
  const reader = await critic.files.openWeights(critic.graph);
  await writeModelFolder(folder, critic, { dtype: "float32", read: reader.read }).finally(reader.close);
  expect(JSON.parse(readFileSync(join(folder, "config.json"), "utf8")).architectures).toEqual([architecture]);
  expect((await open(folder)).graph).toEqual(critic.graph);
});

test("a classifier keeps its head, and an adapter on it starts from that", async () => {
  const classifier = await open(fixturePath("classifiers/qwen3"));
  const head = (await readWeights(withValueHead(classifier))).get("score.weight");
  expect(head?.every((value) => value !== 0)).toBe(true);
  const adapter = newAdapter(classifier, { rank: 1, key: [0, 0], valueHead: true });
  expect((await readAdapter(adapter)).get(ADAPTER_HEAD)).toEqual(head);
});

test("with an adapter, the head is the adapter's and the base stays as it is", async () => {
  const source = await open(fixturePath("adapters/llama"));
  const { graph, adapter } = withValueHead(source);
  expect(graph).toBe(source.graph);
  expect(adapter?.valueHead).toBe(source.adapter?.weights.length);
  const expected = (await readAdapter(source.adapter)).set(ADAPTER_HEAD, new Float32Array(36));
  expect(await readAdapter(adapter)).toEqual(expected);
});

test.each([
  [{ id2label: { 0: "a", 1: "b", 2: "c" } }, "3 labels"],
  [{ id2label: undefined }, "2 labels"],
])("a classifier with %j is refused", (changes, message) =>
  expectRefusal(open(copyFolder(fixturePath("classifiers/llama"), "config.json", changes)), message),
);
