import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import {
  GraphBuilder,
  type ModelSource,
  SafetensorsFile,
  type WeightSpec,
  writeModelFolder,
  writeSafetensors,
} from "espalier-rl";
import { describe, expect, onTestFinished, test } from "vitest";
import { FolderFiles } from "../../../../packages/core/src/model/folder.js";
import { checkStorage } from "../../../../packages/core/src/model/weights/stored-form.js";
import { type ExpertSizes, expertWeights } from "../../../../packages/models/src/expert-weights.js";
import {
  copyFixture,
  copyFolder,
  expectRefusal,
  fixturePath,
  open,
  readWeights,
  scratchFolder,
} from "../../../support/model-fixtures.js";

type Tensors = Record<string, { shape: number[]; values: number[] }>;

/** A folder's files, with a graph that has nothing but what `declare` puts in it. */
function sourceOf(folder: string, declare: (graph: GraphBuilder) => WeightSpec): ModelSource {
  const graph = new GraphBuilder();
  const head = declare(graph);
  return {
    files: new FolderFiles(folder),
    graph: graph.finish({ hidden: graph.embed(head), head, contextLength: 1 }),
  };
}

function expertsIn(folder: string, sizes: ExpertSizes): ModelSource {
  return sourceOf(folder, (graph) => expertWeights(graph, "mlp.experts", sizes).gate.weight);
}

async function folderWith(tensors: Tensors): Promise<string> {
  const folder = scratchFolder();
  const entries = Object.entries(tensors).map(([name, { shape, values }]) => ({
    name,
    shape,
    dtype: "float32" as const,
    read: async () => Float32Array.from(values),
  }));
  await writeSafetensors(join(folder, "model.safetensors"), entries);
  return folder;
}

async function tensorsIn(path: string): Promise<Tensors> {
  const file = await SafetensorsFile.open(path);
  const tensors: Tensors = {};
  for (const [name, { shape }] of file.tensors) {
    tensors[name] = { shape: [...shape], values: [...(await file.read(name))] };
  }
  await file.close();
  return tensors;
}

/** Saves a model from chunks of `rows` rows, which is how the engine both takes and gives its weights. */
async function saveInChunks(source: ModelSource, rows: number, dtype: "float32" | "bfloat16" = "float32") {
  const reader = await source.files.openWeights(source.graph);
  onTestFinished(() => reader.close());
  async function* read(weight: WeightSpec) {
    for (let first = 0; first < weight.shape[0]; first += rows) {
      yield (await reader.readRows?.(weight, first, Math.min(rows, weight.shape[0] - first))) as Float32Array;
    }
  }
  const folder = scratchFolder();
  await writeModelFolder(folder, source, { dtype, read });
  return folder;
}

const savedTensors = async (source: ModelSource, rows: number) =>
  tensorsIn(join(await saveInChunks(source, rows), "model.safetensors"));

/** A tensor whose numbers are a function of their indices. */
function tensor(shape: number[], at: (...indices: number[]) => number): Tensors[string] {
  const fill = (indices: number[]): number[] =>
    indices.length === shape.length
      ? [at(...indices)]
      : Array.from({ length: shape[indices.length] }, (_, index) => fill([...indices, index])).flat();
  return { shape, values: fill([]) };
}

describe("experts", () => {
  const [experts, width, inner] = [3, 5, 2];
  const [GATE, UP, DOWN] = [1, 2, 3];
  /** Each number spells out where it belongs. A bias counts as input 9. */
  const number = (kind: number, expert: number, output: number, input: number) =>
    kind * 1000 + expert * 100 + output * 10 + input;
  const halves = (e: number, o: number, i: number) => number(o < inner ? GATE : UP, e, o % inner, i);
  const turns = (e: number, o: number, i: number) => number(o % 2 ? UP : GATE, e, o >> 1, i);

  const separate: Tensors = Object.fromEntries(
    [0, 1, 2].flatMap((e) => [
      [`mlp.experts.${e}.gate_proj.weight`, tensor([inner, width], (o, i) => number(GATE, e, o, i))],
      [`mlp.experts.${e}.up_proj.weight`, tensor([inner, width], (o, i) => number(UP, e, o, i))],
      [`mlp.experts.${e}.down_proj.weight`, tensor([width, inner], (o, i) => number(DOWN, e, o, i))],
    ]),
  );
  const inMemory: Tensors = {
    "mlp.experts.gate_up_proj": tensor([experts, 2 * inner, width], halves),
    "mlp.experts.down_proj": tensor([experts, width, inner], (e, o, i) => number(DOWN, e, o, i)),
  };
  const transposed: Tensors = {
    "mlp.experts.gate_up_proj": tensor([experts, width, 2 * inner], (e, i, o) => halves(e, o, i)),
    "mlp.experts.down_proj": tensor([experts, inner, width], (e, i, o) => number(DOWN, e, o, i)),
  };
  const interleaved: Tensors = {
    ...transposed,
    "mlp.experts.gate_up_proj": tensor([experts, width, 2 * inner], (e, i, o) => turns(e, o, i)),
    "mlp.experts.gate_up_proj_bias": tensor([experts, 2 * inner], (e, o) => turns(e, o, 9)),
    "mlp.experts.down_proj_bias": tensor([experts, width], (e, o) => number(DOWN, e, o, 9)),
  };
  const layouts = { separate, inMemory, transposed, interleaved };

  test.each([
    ["separate", "separate"],
    ["separate", "inMemory"],
    ["transposed", "transposed"],
    ["transposed", "inMemory"],
    ["interleaved", "interleaved"],
  ] as const)(
    "published as %s are read from %s tensors, and saved as published",
    async (published, layout) => {
      const source = expertsIn(await folderWith(layouts[layout]), { experts, width, inner, published });
      const weights = await readWeights(source);
      for (const [name, kind, outputs, inputs] of [
        ["gate", GATE, inner, width],
        ["up", UP, inner, width],
        ["down", DOWN, width, inner],
      ] as const) {
        const matrix = tensor([experts, outputs, inputs], (e, o, i) => number(kind, e, o, i));
        expect(weights.get(`mlp.experts.${name}_proj.weight`)).toEqual(Float32Array.from(matrix.values));
        const bias = Float32Array.from(tensor([experts, outputs], (e, o) => number(kind, e, o, 9)).values);
        expect(weights.get(`mlp.experts.${name}_proj.bias`)).toEqual(
          layout === "interleaved" ? bias : undefined,
        );
      }
      for (const rows of [1, 7]) expect(await savedTensors(source, rows)).toEqual(layouts[published]);
    },
  );

  test("a missing expert, or one of another shape, is named", async () => {
    const sizes = { experts, width, inner, published: "separate" } as const;
    const { "mlp.experts.2.up_proj.weight": _, ...fewer } = separate;
    await expectRefusal(
      readWeights(expertsIn(await folderWith(fewer), sizes)),
      'lacks the weight "mlp.experts.2.up_proj.weight"',
    );
    await expectRefusal(
      readWeights(expertsIn(await folderWith(transposed), sizes)),
      '"mlp.experts.gate_up_proj" in the shape [3, 5, 4], but config.json calls for [3, 4, 5]',
    );
  });

  test("a stack that comes short is not saved", async () => {
    const source = expertsIn(await folderWith(separate), { experts, width, inner, published: "separate" });
    const read = async () => new Float32Array(25);
    await expect(writeModelFolder(scratchFolder(), source, { dtype: "float32", read })).rejects.toThrow(
      "fewer values than its shape",
    );
  });
});

test("a convolution's kernel is read as a matrix, and a float32 vector stays so in a BF16 save", async () => {
  const tensors = {
    kernel: tensor([2, 3, 1, 2], (o, c, _, x) => 6 * o + 2 * c + x),
    bias: tensor([1], () => 257),
  };
  const source = sourceOf(await folderWith(tensors), (graph) => {
    graph.weight("bias", [1], { float32: true });
    return graph.weight("kernel", [2, 6], { stored: [{ name: "kernel", shape: [2, 3, 1, 2] }] });
  });
  expect((await readWeights(source)).get("kernel")).toEqual(Float32Array.from(tensors.kernel.values));
  expect(await tensorsIn(join(await saveInChunks(source, 1, "bfloat16"), "model.safetensors"))).toEqual(
    tensors,
  );
});

test.each<[Partial<WeightSpec>, string]>([
  [{ experts: 3 }, "rows that its experts do not divide"],
  [{ stored: [] }, "no stored form"],
  [{ stored: [{ name: "w.*" }] }, "no experts"],
  [{ stored: [{ name: "w", shape: [3, 3] }] }, "does not fill the shape"],
  [{ stored: [{ name: "w", part: { index: 0, of: 2 } }] }, "one weight for each part"],
])("a family that declares %j is refused", (storage, message) => {
  expect(() => checkStorage([{ name: "w", shape: [4, 2], ...storage }])).toThrow(message);
});

describe("quantized weights", () => {
  const FORMATS = {
    mxfp4: { inner: 32, published: "interleaved" },
    fp8: { inner: 19, published: "separate" },
    "fp8-fused": { inner: 9, published: "transposed" },
    int4: { inner: 16, published: "separate" },
  } as const;
  type Format = keyof typeof FORMATS;
  const folderOf = (format: Format) => fixturePath(`quantized/${format}`);
  const sourceIn = (format: Format, folder: string) =>
    expertsIn(folder, { experts: 3, width: 32, ...FORMATS[format] });
  const configIn = (folder: string) => JSON.parse(readFileSync(join(folder, "config.json"), "utf8"));
  const withSettings = (format: Format, changes: object | undefined) =>
    copyFolder(folderOf(format), "config.json", {
      quantization_config: changes && { ...configIn(folderOf(format)).quantization_config, ...changes },
    });

  test.each(Object.keys(FORMATS) as Format[])(
    "in %s give the bits of another dequantizer, and are saved without their settings",
    async (format) => {
      const saved = await saveInChunks(sourceIn(format, folderOf(format)), 13);
      const expected = await tensorsIn(join(folderOf(format), "decoded.safetensors"));
      expect(await tensorsIn(join(saved, "model.safetensors"))).toEqual(expected);
      expect(Object.keys(configIn(saved))).toEqual(["model_type", "dtype", "torch_dtype"]);
    },
  );

  test.each<[Format, object | undefined, string]>([
    ["fp8", undefined, 'as "F8_E4M3"'],
    ["mxfp4", undefined, '"mlp.experts.gate_up_proj_blocks" as "U8"'],
    ["int4", { quant_method: "mxfp4" }, 'weight_packed" as "I32"'],
    [
      "fp8",
      { weight_block_size: [16, 8] },
      'in the shape [3, 2], which does not fit "mlp.experts.0.gate_proj',
    ],
    ["int4", { config_groups: { all: { weights: { num_bits: 4, group_size: 16 } } } }, "does not fit"],
  ])("in %s with the settings %j are refused", async (format, changes, message) => {
    await expectRefusal(readWeights(sourceIn(format, withSettings(format, changes))), message);
  });

  test("without their scales are refused", async () => {
    const folder = withSettings("fp8", {});
    const path = join(folder, "model.safetensors");
    const renamed = readFileSync(path, "latin1").replace("1.up_proj.weight_scale", "1.up_proj.weight_SCALE");
    writeFileSync(path, renamed, "latin1");
    await expectRefusal(readWeights(sourceIn("fp8", folder)), "no file has its scales");
  });

  const int4 = (weights: object, more = {}) => ({
    quant_method: "compressed-tensors",
    format: "pack-quantized",
    config_groups: { all: { weights: { num_bits: 4, group_size: 32, ...weights } } },
    ...more,
  });

  test.each([
    [{ quant_method: "gptq" }, 'quantization_config.quant_method: "gptq"'],
    [{ quant_method: "fp8" }, "weight_block_size: null"],
    [int4({ num_bits: 8 }), "all.weights.num_bits: 8"],
    [int4({ symmetric: false }), "symmetric: false"],
    [int4({ actorder: "group" }), 'actorder: "group"'],
    [int4({}, { format: "nvfp4-pack-quantized" }), 'format: "nvfp4-pack-quantized"'],
    [int4({}, { transform_config: { config_groups: {} } }), "transform_config"],
  ])("with the settings %j are refused by the config alone", async (quantization_config, message) => {
    await expectRefusal(open(copyFixture("llama", { quantization_config })), message);
  });
});
