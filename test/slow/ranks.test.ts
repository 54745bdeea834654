// Each way of spreading a model, against the same model on one device. It needs MPI.
import { rmSync } from "node:fs";
import { join } from "node:path";
import {
  type Backend,
  GraphBuilder,
  type LoadOptions,
  type MaskedSequence,
  type ModelHandle,
  type ModelSource,
  newAdapter,
  Registry,
  randomKey,
  uniform,
  type WeightReader,
  withValueHead,
} from "espalier-rl";
import { afterAll, describe, expect, onTestFinished, test } from "vitest";
import { withTrainedTower } from "../../packages/core/src/model/tower.js";
import {
  fixtureFolder,
  fixturePath,
  largestGap,
  open,
  readWeights,
  scratchFolder,
} from "../support/model-fixtures.js";
import { asSequence, BIG_STEP, reply, request, tokensOf } from "../support/native-model.js";
import { digests } from "../support/small-run.js";
import { TEST_BACKEND } from "../support/test-backend.js";
import { takeGradients, testImage, withImages } from "../support/vision-model.js";

/** On GPUs, as many as there are. */
const MOST_RANKS = Number(process.env.ESPALIER_TEST_RANKS ?? 4);
/** Relative to a tensor's largest number. */
const ROUNDING = 2e-5;
/** The fixtures' large random weights magnify rounding, so their own tests allow logprobs this much too. */
const SCORE_ROUNDING = 1e-4;

type Layout = Pick<LoadOptions, "worldSize" | "tpSize" | "shardWeights">;
const LAYOUTS = {
  "2 data": { worldSize: 2 },
  "2 tensor": { worldSize: 2, tpSize: 2 },
  "2 sharded": { worldSize: 2, shardWeights: true },
  "3 tensor": { worldSize: 3, tpSize: 3 },
  "3 sharded": { worldSize: 3, shardWeights: true },
  "4 data": { worldSize: 4 },
  "4 tensor": { worldSize: 4, tpSize: 4 },
  "4 sharded": { worldSize: 4, shardWeights: true },
  "2 by 2": { worldSize: 4, tpSize: 2 },
  "2 by 2 sharded": { worldSize: 4, tpSize: 2, shardWeights: true },
} satisfies Record<string, Layout>;
type Name = keyof typeof LAYOUTS;
const usable = (...names: Name[]) => names.filter((name) => LAYOUTS[name].worldSize <= MOST_RANKS);

const registry = new Registry();
const backend = (await registry.resolve("backend", TEST_BACKEND)) as Backend;
const tiny = await open("tiny");
const SMALL = { dtype: "float32", threads: 1, maxBatchTokens: 600, maxContextLength: 640 } as const;

/** Ranks end with their last model, so one of each size stays open. */
const anchors = new Map<number, Promise<ModelHandle>>();
afterAll(() => Promise.all([...anchors.values()].map(async (anchor) => (await anchor).close())));

async function load(source: ModelSource, name?: Name, options: Partial<LoadOptions> = {}) {
  const layout: Layout = name ? LAYOUTS[name] : {};
  const { worldSize } = layout;
  if (worldSize && !anchors.has(worldSize)) {
    anchors.set(worldSize, backend.load(tiny, { ...SMALL, trainable: false, scoresOnly: true, worldSize }));
  }
  const model = await backend.load(source, {
    ...SMALL,
    maxCachedTokens: 2048,
    trainable: true,
    ...layout,
    ...options,
  });
  onTestFinished(() => model.close());
  return model;
}

/** Wide enough for every rank to hold whole blocks of rows. No file holds it, so its weights are sent. */
const wide: ModelSource = {
  graph: (await registry.resolve("modelAdapter", "qwen3")).build(
    {
      ...{ vocab_size: 700, hidden_size: 64, intermediate_size: 320, num_hidden_layers: 1 },
      ...{ num_attention_heads: 4, num_key_value_heads: 2, head_dim: 64 },
    },
    new GraphBuilder(),
  ),
  files: {
    ...tiny.files,
    openWeights: randomWeights,
  },
};

async function randomWeights(): Promise<WeightReader> {
  const read: WeightReader["read"] = async ({ name, shape: [rows, columns] }) => {
    const key = randomKey(name);
    return Float32Array.from(
      { length: rows * (columns ?? 1) },
      (_, i) => (columns ? 0 : 1) + (uniform(key, i) - 0.5) / 4,
    );
  };
  return { read, close: async () => {} };
}

/** Groups of unequal size on one system prompt. */
function batchOf(groups = 5): MaskedSequence[] {
  return Array.from({ length: groups }, (_, group) => [
    ...tokensOf(5),
    ...tokensOf(3 + group, 10 + group),
  ]).flatMap((prompt, group) =>
    [1, 2].map((sample) => {
      const tokens = [...prompt, ...tokensOf(2 + 2 * sample, 20 + 3 * group + sample)];
      return { tokens, promptMask: tokens.map((_, i) => i < prompt.length) };
    }),
  );
}

function gradientsFor(batch: readonly MaskedSequence[], forValues = false) {
  const length = batch.flatMap(({ promptMask }) => promptMask.filter((masked) => !masked)).length;
  const wave = (rate: number) => Float32Array.from({ length }, (_, i) => Math.sin(rate * (i + 1)) / length);
  return { logprobs: wave(1), entropy: wave(2), ...(forValues && { values: wave(3) }) };
}

/** A batch's scores and gradients, the norm of a step on it, and the scores after that step. */
async function study(model: ModelHandle, batch = batchOf(), { maxTokens = 20, forValues = false } = {}) {
  const backward = () => model.backward(batch, gradientsFor(batch, forValues), { maxTokens });
  const before = await backward();
  const gradients = await takeGradients(model);
  await backward();
  // So large an epsilon keeps Adam from magnifying the rounding of a gradient that is nearly 0.
  const { gradNorm } = await model.step({ ...BIG_STEP, learningRate: 0.3, epsilon: 0.1, gradClipNorm: 0.01 });
  const after = await model.score(batch, { maxTokens });
  const scores = [before, after].map((one) => one.values ?? one.logprobs);
  return { gradients, gradNorm, scores, entropy: before.entropy };
}

function relativeGap(actual: Float32Array | undefined, expected: Float32Array, leastScale = 0): number {
  const scale = expected.reduce((most, value) => Math.max(most, Math.abs(value)), leastScale);
  return largestGap([actual ?? []], [expected]) / scale;
}

function expectAlike(ours: Awaited<ReturnType<typeof study>>, single: typeof ours) {
  expect([...ours.gradients.keys()]).toEqual([...single.gradients.keys()]);
  for (const [name, expected] of single.gradients) {
    // A key's bias has no gradient but rounding.
    expect(relativeGap(ours.gradients.get(name), expected, single.gradNorm / 100), name).toBeLessThan(
      ROUNDING,
    );
  }
  expect(ours.gradNorm / single.gradNorm).toBeCloseTo(1, 5);
  for (const [i, scores] of single.scores.entries())
    expect(relativeGap(ours.scores[i], scores)).toBeLessThan(SCORE_ROUNDING);
  expect(relativeGap(ours.entropy, single.entropy, 1)).toBeLessThan(ROUNDING);
  expect(relativeGap(single.scores[0], single.scores[1])).toBeGreaterThan(10 * SCORE_ROUNDING);
}

async function compare(names: Name[], run: (name?: Name) => ReturnType<typeof study>) {
  const single = await run();
  for (const name of names) expectAlike(await run(name), single);
}

describe("ranks give one device's scores, gradients and step", () => {
  test.each(usable(...(Object.keys(LAYOUTS) as Name[])).filter((name) => name !== "3 tensor"))("%s", (name) =>
    compare([name], async (layout) => study(await load(wide, layout))),
  );

  const families: [string, Name[]][] = [
    ["llama", usable("2 tensor", "2 by 2")],
    ["llama-bf16-sharded", usable("3 tensor", "2 sharded")],
    ["qwen2", usable("3 tensor")],
    ["gpt2", usable("3 tensor", "2 sharded")],
    ["gpt2-f16-unprefixed", usable("2 tensor")],
    ["qwen3-moe", usable("2 tensor", "4 tensor", "2 by 2 sharded")],
    ["gpt-oss", usable("4 tensor", "2 sharded")],
    ["deepseek-v3", usable("3 tensor", "2 sharded")],
    ["kimi-k2", usable("3 tensor")],
  ];
  test.each(families.filter(([, names]) => names.length > 0))("for %s on %j", async (family, names) => {
    const source = await open(fixtureFolder(family));
    await compare(names, async (name) => study(await load(source, name)));
  });

  test("when activations are recomputed", () =>
    compare(usable("2 tensor", "2 by 2 sharded"), async (name) =>
      study(await load(wide, name, { activationCheckpointing: true })),
    ));

  test("when some replicas have nothing to do", () =>
    compare(usable("2 sharded", "4 data", "2 by 2"), async (name) =>
      study(await load(wide, name), batchOf().slice(0, 1), { maxTokens: 4 }),
    ));

  test("for a trained vision tower, whose images only one replica has", async () => {
    const { files, graph } = await open(fixtureFolder("qwen3-vl-moe"));
    const batch = [withImages([5, 6], testImage(0), [7, 8], testImage(1), [9]), ...batchOf(2)];
    await compare(usable("2 data", "2 by 2 sharded"), async (name) =>
      study(await load({ files, graph: withTrainedTower(graph) }, name), batch, { maxTokens: 12 }),
    );
  });

  test("for a critic", async () => {
    const critic = withValueHead(await open(fixtureFolder("qwen3")));
    await compare(usable("2 data", "2 by 2 sharded"), async (name) => {
      const model = await load(critic, name);
      // A new value head is zeros, and lets no gradient through.
      await study(model, batchOf(), { forValues: true });
      return study(model, batchOf(), { forValues: true });
    });
  });
});

describe("an adapter on ranks", () => {
  async function adapted(source: ModelSource, name?: Name, options: Partial<LoadOptions> = {}) {
    const adapter = source.adapter ?? {
      ...newAdapter(source, { rank: 3, key: randomKey() }),
      openWeights: randomWeights,
    };
    const base = await load(source, name, { trainable: false, ...options });
    const model = await base.adapt?.({ source: adapter, trainable: true });
    if (!model) throw new Error("The backend takes no adapters.");
    return model;
  }

  const saved: [string, Name[]][] = [
    ["llama", usable("2 tensor", "2 by 2")],
    ["qwen3-moe", usable("2 sharded", "4 tensor")],
    ["deepseek-v3", usable("3 tensor")],
  ];
  test.each(saved.filter(([, names]) => names.length > 0))(
    "trains and merges alike for %s on %j",
    async (family, names) => {
      const source = await open(fixturePath(`adapters/${family}`), { baseCkpt: fixtureFolder(family) });
      const merged: Float32Array[][] = [];
      await compare(names, async (name) => {
        const [model, folder] = [await adapted(source, name), scratchFolder()];
        await model.save(folder, { merged: true });
        merged.push([...(await readWeights(await open(folder))).values()]);
        return study(model);
      });
      for (const weights of merged.slice(1)) expect(largestGap(weights, merged[0])).toBeLessThan(1e-6);
    },
  );

  test("trains alike on a 4-bit base", () =>
    compare(usable("2 sharded", "3 sharded", "4 tensor", "2 by 2 sharded"), async (name) => {
      return study(await adapted(wide, name, { quantize: "nf4" }));
    }));
});

describe.each(["bfloat16", "float32"] as const)("in %s", (dtype) => {
  test.each(usable("2 tensor", "4 tensor", "2 by 2 sharded"))(
    "%s trains at its sampled logprobs",
    async (name) => {
      // Sampling sums one row at a time across the ranks, and training so many that it takes the other way.
      const model = await load(wide, name, { dtype, maxBatchTokens: 1200 });
      const prompts = [tokensOf(3, 1), tokensOf(550, 2), tokensOf(9, 3), tokensOf(560, 4)];
      for (let step = 0; step < 2; step++) {
        const asked = prompts.slice(0, step === 0 ? 4 : 1);
        const settings = (i: number) => ({
          maxNewTokens: 4,
          temperature: 0.8,
          topP: 0.9,
          key: randomKey(step, i),
        });
        const replies = await Promise.all(
          asked.map((prompt, i) => reply(model, request(prompt, settings(i)))),
        );
        const batch = replies.map((tokens, i) => asSequence(asked[i], tokens));
        const { logprobs } = await model.backward(batch, gradientsFor(batch));
        expect([...logprobs]).toEqual(replies.flat().map(({ logprob }) => logprob));
        await model.step(BIG_STEP);
      }
    },
  );
});

test.each(usable("2 data", "4 sharded"))("%s samples one device's very tokens", async (name) => {
  const sample = (model: ModelHandle) =>
    Promise.all([1, 2, 3, 4, 5].map((seed) => reply(model, request(tokensOf(4 + seed, seed)))));
  const options = { dtype: "bfloat16", trainable: false } as const;
  expect(await sample(await load(wide, name, options))).toEqual(
    await sample(await load(wide, undefined, options)),
  );
});

test.each([false, true])("a checkpoint goes through every layout unchanged (8-bit: %s)", async (adam8bit) => {
  const first = await load(wide, "2 data", { adam8bit });
  await study(first);
  let folder = scratchFolder();
  await first.save(folder, { optimizer: true });
  const [files, { logprobs }] = [digests(folder), await first.score(batchOf())];
  // 8-bit moments are coded along rows, so a cut between columns rounds them again.
  const names = adam8bit ? usable("2 sharded", "4 data") : usable("2 tensor", "3 sharded", "2 by 2");
  for (const name of [...names, undefined]) {
    const model = await load(wide, name, { adam8bit });
    await model.restore(folder);
    expect(model.weightVersion).toBe(2);
    expect(largestGap([(await model.score(batchOf())).logprobs], [logprobs])).toBeLessThan(ROUNDING);
    folder = scratchFolder();
    await model.save(folder, { optimizer: true });
    expect(digests(folder)).toEqual(files);
  }
});

test("a pass that one replica refuses is an error, and leaves every rank in step", async () => {
  const [model, batch] = [await load(wide, "2 data"), batchOf()];
  const last = batch[batch.length - 1];
  const distributions = last.tokens.map(() => ({ temperature: 1, support: { ids: Int32Array.of(699) } }));
  const bad = batch.with(-1, { ...last, distributions });
  await expect(model.backward(bad, gradientsFor(bad), { maxTokens: 20 })).rejects.toThrow(
    "outside the support",
  );
  expectAlike(await study(model), await study(await load(wide)));
});

test("a gradient that is not finite on one replica leaves every rank's weights as they were", async () => {
  const [model, batch] = [await load(wide, "2 data"), batchOf()];
  const before = await model.score(batch);
  const { logprobs } = gradientsFor(batch);
  await model.backward(batch, { logprobs: logprobs.fill(Number.NaN, -1) });
  await expect(model.step(BIG_STEP)).rejects.toThrow("left as they were");
  expect(await model.score(batch)).toEqual(before);
});

test("ranks read their own shares of the files, and are sent them if the files are gone", async () => {
  const folder = scratchFolder();
  await (await load(tiny)).save(folder);
  const { graph, files } = await open(folder);
  const scores = [];
  for (const isGone of [false, true]) {
    let reads = 0;
    const openWeights = async () => {
      const reader = await files.openWeights(graph);
      const { read } = reader;
      const counted: typeof read = (weight) => {
        reads++;
        return read(weight);
      };
      if (isGone) rmSync(join(folder, "model.safetensors"));
      return Object.assign(reader, { readRows: undefined, read: counted });
    };
    const model = await load({ graph, files: { ...tiny.files, openWeights } }, "2 tensor");
    expect(reads).toBe(isGone ? graph.weights.length : 0);
    scores.push(await model.score(batchOf()));
  }
  expect(scores[1]).toEqual(scores[0]);
});
