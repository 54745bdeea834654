import { GraphBuilder, InputError, type ModelGraph } from "espalier-rl";
import fc from "fast-check";
import { expect, test } from "vitest";
import { loadAddon } from "../../../packages/backends/src/engine/addon.js";
import { lengthOf, placeOf, take, unionOf } from "../../../packages/backends/src/split/ranges.js";
import { checkNf4Blocks, splitGraph } from "../../../packages/backends/src/split/split-graph.js";
import { FIXTURE_MODELS, fixtureFolder, open } from "../../support/model-fixtures.js";

const graphOf = async (name: string) => (await open(fixtureFolder(name))).graph;

function weightOf(graph: ModelGraph, ranks: number, rank: number, ending: string) {
  return splitGraph(graph, ranks).graphs[rank].weights.find(({ name }) => name.endsWith(ending));
}

test.each(FIXTURE_MODELS)(
  "%s splits into graphs that the engine takes, with two sums a layer",
  async (name) => {
    const graph = await graphOf(name);
    const attentions = graph.ops.filter(({ kind }) => kind === "attention");
    const heads = attentions[0].width / attentions[0].attributes.headSize[0];
    const { graphs } = splitGraph(graph, heads);
    for (const [rank, own] of graphs.entries()) {
      const placement = { rank, worldSize: heads, tpSize: heads, shardWeights: false };
      new (loadAddon().Model)(own, "float32", true, 1, false, placement).close();
      const sums = own.ops.filter(({ kind }) => kind === "sumRanks").length;
      // The embedding has one, and so have shared experts.
      const shared = graph.weights.filter((weight) =>
        weight.name.endsWith("shared_experts.down_proj.weight"),
      );
      expect(sums).toBe(2 * attentions.length + 1 + shared.length);
      expect(own.ops.find(({ kind }) => kind === "attention")?.width).toBe(attentions[0].width / heads);
    }
  },
);

test("key heads are copied when ranks outnumber them, and norms are repeated", async () => {
  const graph = await graphOf("qwen3");
  expect(weightOf(graph, 4, 3, "q_proj.weight")).toMatchObject({ shape: [18, 28], copies: 1 });
  expect(weightOf(graph, 4, 3, "k_proj.weight")).toMatchObject({ shape: [18, 28], copies: 2 });
  expect(weightOf(graph, 2, 1, "k_proj.weight")).toMatchObject({ shape: [18, 28], copies: 1 });
  expect(weightOf(graph, 4, 3, "o_proj.weight")).toMatchObject({ shape: [28, 18], copies: 1 });
  expect(weightOf(graph, 4, 3, "q_norm.weight")).toMatchObject({ shape: [18], copies: 4 });
  expect(weightOf(graph, 4, 3, "input_layernorm.weight")).toMatchObject({ shape: [28], repeated: true });
});

test.each([
  ["qwen3", 3, "--tp-size 3 does not divide the model's 4 attention heads. Use one of 1, 2, 4."],
  [
    "qwen2",
    2,
    "--tp-size 2 neither divides the model's 3 key heads nor is a multiple of them. Use one of 1, 3, 6.",
  ],
])("%s on %i ranks is refused", async (name, ranks, message) => {
  const graph = await graphOf(name);
  expect(() => splitGraph(graph, ranks)).toThrow(new InputError(message));
});

test("a cut within NF4's blocks is refused", async () => {
  const { graph } = await open("tiny");
  expect(() => checkNf4Blocks(graph, splitGraph(graph, 2, true).shares)).toThrow(
    "o_proj.weight within NF4's blocks",
  );
  checkNf4Blocks(graph, splitGraph(graph, 1, true).shares);
});

test("a weight that two ops would cut differently is refused", () => {
  const builder = new GraphBuilder();
  const [table, square] = [builder.weight("table", [9, 4]), builder.weight("square", [4, 4])];
  const inner = builder.activation("silu", builder.linear(builder.embed(table), square));
  const graph = builder.finish({ hidden: builder.linear(inner, square), head: table, contextLength: 8 });
  expect(() => splitGraph(graph, 2)).toThrow(
    "The weight square is used in a way that --tp-size 2 cannot split",
  );
});

test("ranges behave as the lists of indices that they stand for", () => {
  const indices = fc.uniqueArray(fc.nat(30)).map((all) => all.sort((a, b) => a - b));
  const rangesOf = (all: number[]) => unionOf(all.map((index) => [index, index + 1]));
  const property = fc.property(indices, fc.nat(30), fc.nat(30), (all, first, count) => {
    expect(lengthOf(rangesOf(all))).toBe(all.length);
    expect(take(rangesOf(all), first, count)).toEqual(rangesOf(all.slice(first, first + count)));
    expect(placeOf(rangesOf(all), first)).toBe(all.filter((index) => index < first).length);
  });
  fc.assert(property, { seed: 1 });
});
