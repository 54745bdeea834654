import { readFileSync } from "node:fs";
import { join } from "node:path";
import { type ModelFiles, Registry, SafetensorsFile, writeSafetensors } from "espalier-rl";
import fc from "fast-check";
import { assert, expect, test } from "vitest";
import { rewriteJson } from "../../packages/core/src/data/json-numbers.js";
import { readProcessorSettings } from "../../packages/core/src/images/settings.js";
import { buildGraph } from "../../packages/core/src/model/open.js";
import { outlineGraph } from "../../packages/core/src/model/outline.js";
import { isFloatFormat } from "../../packages/core/src/model/weights/safetensors.js";
import { damagedBytes, damagedJson, replaceFile, unlessRefused } from "../support/damage.js";
import { fuzzing } from "../support/fuzz.js";
import {
  copyAdapter,
  copyFixture,
  FIXTURE_MODELS,
  fixtureFolder,
  open,
  readAdapter,
  readWeights,
  scratchFolder,
} from "../support/model-fixtures.js";

const jsonIn = (folder: string, file: string) => JSON.parse(readFileSync(join(folder, file), "utf8"));

/** A model that has only these texts. */
const filesOf = (texts: Record<string, string> = {}): ModelFiles => ({
  name: "fuzzed",
  readText: async (file) => texts[file],
  openWeights: () => assert.fail("There are no weights."),
});

function splitFile(bytes: Buffer): { header: object; data: Buffer } {
  const end = 8 + bytes.readUInt32LE();
  return { header: JSON.parse(bytes.toString("utf8", 8, end)), data: bytes.subarray(end) };
}

function joinFile(header: string, data: Buffer): Buffer {
  const length = Buffer.alloc(8);
  length.writeUInt32LE(Buffer.byteLength(header));
  return Buffer.concat([length, Buffer.from(header), data]);
}

test("any tensors are read as they were written", async () => {
  const path = join(scratchFolder(), "any.safetensors");
  const name = fc.oneof(fc.string({ unit: "binary" }), fc.constantFrom("__proto__", "constructor", "0"));
  const tensor = fc.record({
    name,
    shape: fc.array(fc.nat(3), { maxLength: 3 }),
    dtype: fc.constantFrom("float32", "float16", "bfloat16"),
  });
  const valuesOf = (shape: number[]) =>
    Float32Array.from({ length: shape.reduce((a, b) => a * b, 1) }, (_, at) => (at - 9) / 4);
  const tensors = fc.uniqueArray(tensor, { selector: ({ name }) => name, maxLength: 4 });
  const survives = fc.asyncProperty(tensors, fc.string(), async (list, note) => {
    await writeSafetensors(
      path,
      list.map((it) => ({ ...it, read: async () => valuesOf(it.shape) })),
      { note },
    );
    const file = await SafetensorsFile.open(path);
    expect([file.tensors.size, file.metadata]).toEqual([list.length, { note }]);
    for (const { name, shape } of list) {
      expect([file.tensors.get(name)?.shape, await file.read(name)]).toEqual([shape, valuesOf(shape)]);
    }
    await file.close();
  });
  await fc.assert(survives, fuzzing(15));
});

test("a damaged safetensors file is refused by name, or can be read whole", async () => {
  const path = join(scratchFolder(), "damaged.safetensors");
  const header = {
    __metadata__: { format: "pt" },
    a: { dtype: "F32", shape: [2, 1], data_offsets: [0, 8] },
    b: { dtype: "BF16", shape: [2], data_offsets: [8, 12] },
    empty: { dtype: "F16", shape: [0, 3], data_offsets: [12, 12] },
  };
  const data = Buffer.alloc(12);
  const files = fc.oneof(
    damagedBytes([joinFile(JSON.stringify(header), data)]),
    damagedJson(header).map((text) => joinFile(text, data)),
  );
  const survives = fc.asyncProperty(files, async (bytes) => {
    replaceFile(path, bytes);
    const file = await unlessRefused(path, () => SafetensorsFile.open(path));
    for (const [name, { dtype }] of file?.tensors ?? []) {
      if (isFloatFormat(dtype)) expect((await file?.read(name))?.length).toBeLessThan(bytes.length);
    }
    await file?.close();
  });
  await fc.assert(survives, fuzzing(80));
});

test.each(FIXTURE_MODELS)(
  "a damaged config of %s is refused by name, or gives a sound graph",
  async (name) => {
    const registry = new Registry();
    const more = [
      "head_dim",
      "rope_scaling",
      "layer_types",
      "num_labels",
      "quantization_config",
      "text_config",
    ];
    const configs = damagedJson(jsonIn(fixtureFolder(name), "config.json"), more);
    const survives = fc.asyncProperty(configs, async (text) => {
      const [files, config] = [filesOf(), JSON.parse(text)];
      await unlessRefused("config.json of fuzzed", async () => outlineGraph(files, config));
      const graph = await unlessRefused("config.json of fuzzed", () => buildGraph(files, config, registry));
      if (!graph) return;
      const ops = [...graph.ops, ...(graph.vision?.ops ?? [])];
      const sizes = [
        graph.contextLength,
        ...graph.weights.flatMap(({ shape }) => shape),
        ...ops.map((op) => op.width),
      ];
      expect(sizes.filter((size) => !Number.isInteger(size) || size < 1)).toEqual([]);
      expect(ops.flatMap((op) => Object.values(op.attributes).flat()).every(Number.isFinite)).toBe(true);
    });
    await fc.assert(survives, fuzzing(15));
  },
);

test.each(["gpt-oss", "deepseek-v3", "kimi-k2"])(
  "quantized weights of %s with other shapes or settings are refused by name, or read whole",
  async (name) => {
    const folder = copyFixture(name);
    const config = jsonIn(folder, "config.json");
    const { header, data } = splitFile(readFileSync(join(folder, "model.safetensors")));
    const coded = Object.keys(header).filter((key) => /_(blocks|packed|scales?|scale_inv)$/.test(key));
    // Each keeps the tensor's bytes, so that the file stays valid.
    const reshape = fc.constantFrom<(shape: number[]) => number[]>(
      (shape) => shape,
      (shape) => shape.toReversed(),
      (shape) => [1, ...shape],
      (shape) => [...shape, 1],
      (shape) => [shape.reduce((a, b) => a * b)],
    );
    const settings = fc.oneof(
      damagedJson(config.quantization_config).map((text) => JSON.parse(text)),
      fc.constant(config.quantization_config),
    );
    const survives = fc.asyncProperty(
      settings,
      fc.constantFrom(...coded),
      reshape,
      async (given, key, change) => {
        const entry = Reflect.get(header, key);
        const changed = { ...header, [key]: { ...entry, shape: change(entry.shape) } };
        replaceFile(join(folder, "model.safetensors"), joinFile(JSON.stringify(changed), data));
        replaceFile(join(folder, "config.json"), JSON.stringify({ ...config, quantization_config: given }));
        const weights = await unlessRefused(folder, async () => readWeights(await open(folder)));
        for (const values of weights?.values() ?? []) expect(values.every(Number.isFinite)).toBe(true);
      },
    );
    await fc.assert(survives, fuzzing(4));
  },
);

test("a damaged index is refused by name, or gives the model's weights", async () => {
  const [folder, file] = [copyFixture("llama-bf16-sharded"), "model.safetensors.index.json"];
  const source = await open(folder);
  const expected = await readWeights(source);
  const indices = fc.oneof(
    damagedJson(jsonIn(folder, file)),
    damagedBytes([readFileSync(join(folder, file))]),
  );
  const survives = fc.asyncProperty(indices, async (index) => {
    replaceFile(join(folder, file), index);
    const weights = await unlessRefused(folder, () => readWeights(source));
    if (weights) expect(weights.get("model.norm.weight")).toEqual(expected.get("model.norm.weight"));
  });
  await fc.assert(survives, fuzzing(15));
});

test.each(["qwen3-patterns", "qwen2-bf16-regex", "qwen3-moe"])(
  "a damaged config of the adapter %s is refused by name, or gives finite scales",
  async (name) => {
    const folder = copyAdapter(name);
    const { base_model_name_or_path: baseCkpt, ...config } = jsonIn(folder, "adapter_config.json");
    const survives = fc.asyncProperty(damagedJson(config), async (text) => {
      replaceFile(join(folder, "adapter_config.json"), text);
      const source = await unlessRefused(folder, () => open(folder, { baseCkpt }));
      if (!source) return;
      expect(source.adapter?.layers.every(({ scale }) => Number.isFinite(Math.fround(scale)))).toBe(true);
      await readAdapter(source.adapter);
    });
    await fc.assert(survives, fuzzing(8));
  },
);

test("damaged settings of an image processor are refused by name, or are finite", async () => {
  const { files, graph } = await open("tiny-vl");
  const settings = JSON.parse((await files.readText("preprocessor_config.json")) ?? "");
  const texts = damagedJson(settings, ["rescale_factor", "do_rescale", "do_normalize", "min_pixels"]);
  const survives = fc.asyncProperty(texts, async (text) => {
    const read = await unlessRefused("preprocessor_config.json of fuzzed", () =>
      readProcessorSettings(filesOf({ "preprocessor_config.json": text }), graph.vision ?? assert.fail()),
    );
    if (!read) return;
    const { mean, std } = read.format;
    expect(mean.every((value, at) => Number.isFinite((255 - value) / std[at]))).toBe(true);
  });
  await fc.assert(survives, fuzzing(50));
});

test("rewriting a config changes nothing else in it", () => {
  const survives = fc.property(fc.dictionary(fc.string(), fc.jsonValue({ maxDepth: 2 })), (config) => {
    const text = `${JSON.stringify({ ...config, whole: 0.5 }, null, 2).replace('"whole": 0.5', '"whole": 1.0')}\n`;
    expect(rewriteJson(text, (json) => json)).toBe(text);
  });
  fc.assert(survives, fuzzing(50));
});
