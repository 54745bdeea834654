import { stat } from "node:fs/promises";
import { openWeightFiles, SafetensorsFile, type WeightSpec } from "../../../core/src/index.js";
import { optimizerStateIn } from "../engine/optimizer-state.js";
import { type RowSource, valuesFrom } from "../engine/weight-set.js";

/** Files that a source reads. */
export type Stored = NonNullable<RowSource["stored"]>;

/** Two machines that get the same for a path see one file, or a copy that kept its time. */
export async function stampOf(stored: Stored): Promise<string | undefined> {
  const paths = "paths" in stored ? stored.paths : [stored.optimizerFile];
  const stats = await Promise.all(paths.map((path) => stat(path))).catch(() => undefined);
  return stats?.map(({ size, mtimeMs }) => `${size} ${mtimeMs}`).join();
}

/** Opens the files again, for as long as `use` takes. */
export async function withStored(
  stored: Stored,
  weights: readonly WeightSpec[],
  use: (source: RowSource) => Promise<void>,
): Promise<void> {
  if ("paths" in stored) {
    const reader = await openWeightFiles(stored.modelName, stored.paths, weights, stored.quantization);
    return use(valuesFrom(reader)).finally(() => reader.close());
  }
  const file = await SafetensorsFile.open(stored.optimizerFile);
  return use(optimizerStateIn(file, stored.optimizerFile)).finally(() => file.close());
}
