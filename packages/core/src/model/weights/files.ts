import { resolve } from "node:path";
import { z } from "zod";
import type { ModelFiles, StoredWeights, WeightReader } from "../../contracts/model.js";
import { InputError } from "../../errors.js";
import type { WeightSpec } from "../graph.js";
import { INDEX_FILE, readJsonObject, WEIGHTS_FILE } from "../layout.js";
import type { StoredQuantization } from "./quantization-config.js";
import { weightReader } from "./reader.js";
import { SafetensorsFile } from "./safetensors.js";
import { stackOf } from "./stored-form.js";
import { StoredTensors } from "./stored-tensors.js";

const indexSchema = z.object({ weight_map: z.record(z.string(), z.string()) });

/** A safetensors file directly in the model's folder: no separator, drive or control character. */
const SHARD_NAME = /^[^/\\:\p{Cc}]+\.safetensors$/u;

/** The files that a model's index lists, or undefined if it has no index. */
export async function readShardNames(
  files: Pick<ModelFiles, "name" | "readText">,
): Promise<string[] | undefined> {
  const json = await readJsonObject(files, INDEX_FILE);
  if (!json) return undefined;
  const index = indexSchema.safeParse(json);
  if (!index.success) {
    throw new InputError(`${INDEX_FILE} of ${files.name} needs a "weight_map" from tensor names to files.`);
  }
  const shards = [...new Set(Object.values(index.data.weight_map))].sort();
  const outside = shards.find((shard) => !SHARD_NAME.test(shard));
  if (outside !== undefined) {
    throw new InputError(
      `${INDEX_FILE} of ${files.name} names the shard ${JSON.stringify(outside)}. ` +
        "A shard must be a .safetensors file in the model's own folder.",
    );
  }
  return shards;
}

/** The error for a model with neither a weights file nor an index. */
export function noWeights(modelName: string): InputError {
  return new InputError(
    `${modelName} has no ${WEIGHTS_FILE} or ${INDEX_FILE}. Only safetensors weights are read: ` +
      "convert others by loading and saving them with transformers.",
  );
}

/** Opens a model's safetensors files, and checks every weight against their headers. */
export async function openWeightFiles(
  modelName: string,
  paths: readonly string[],
  weights: readonly WeightSpec[],
  quantization?: StoredQuantization,
): Promise<WeightReader> {
  const files: SafetensorsFile[] = [];
  const close = async () => {
    await Promise.all(files.map((file) => file.close()));
  };
  try {
    for (const path of paths) files.push(await SafetensorsFile.open(path));
    const stored = { modelName, paths: paths.map((path) => resolve(path)), quantization };
    const reader = { ...weightReader(modelName, new StoredTensors(files, quantization), weights), close };
    return withStored(reader, stored);
  } catch (error) {
    await close();
    throw error;
  }
}

/** A reader that has one more weight, with these values. */
export function withGiven(reader: WeightReader, given: WeightSpec, values: Float32Array): WeightReader {
  const read = async (weight: WeightSpec) =>
    weight.name === given.name ? values.slice() : reader.read(weight);
  const extended: WeightReader = {
    read,
    readRows: async (weight, firstRow, rows) =>
      reader.readRows && weight.name !== given.name
        ? reader.readRows(weight, firstRow, rows)
        : rowsOf(await read(weight), weight, firstRow, rows),
    close: () => reader.close(),
  };
  const { stored } = reader;
  return stored
    ? withStored(extended, { ...stored, without: [...(stored.without ?? []), given.name] })
    : extended;
}

/** It is not enumerable, since a copy of a reader that changes the numbers must not claim to be the files. */
function withStored(reader: WeightReader, stored: StoredWeights): WeightReader {
  return Object.defineProperty(reader, "stored", { value: stored });
}

function rowsOf(whole: Float32Array, weight: WeightSpec, firstRow: number, rows: number): Float32Array {
  const { inputs } = stackOf(weight);
  return whole.slice(firstRow * inputs, (firstRow + rows) * inputs);
}
