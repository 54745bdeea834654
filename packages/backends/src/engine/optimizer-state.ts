import { join, resolve } from "node:path";
import { InputError, SafetensorsFile, writeSafetensors } from "../../../core/src/index.js";
import type { WeightPart } from "./addon.js";
import { type RowSource, sidesOf, type WeightSet } from "./weight-set.js";

/**
 * Holds `<part>/<weight>` in float32 for each weight that is trained, and the number of steps as `step`.
 * 8-bit moments come back from float32 exactly, so one format serves both kinds.
 */
const FILE = "optimizer.safetensors";
/** Frozen weights refuse moments, so with those first they refuse a file before any of them has changed. */
const PARTS: readonly WeightPart[] = ["firstMoment", "secondMoment", "value"];

function entriesOf({ specs }: WeightSet) {
  return specs
    .filter(({ frozen }) => !frozen)
    .flatMap((weight) =>
      PARTS.map((part) => ({ name: `${part}/${weight.name}`, shape: weight.shape, weight, part })),
    );
}

/** Saves the master weights and Adam's moments. */
export async function saveOptimizerState(weights: WeightSet, directory: string, step: number): Promise<void> {
  const tensors = entriesOf(weights).map(({ name, shape, weight, part }) => ({
    name,
    shape,
    dtype: "float32" as const,
    read: () => weights.read(weight, part),
  }));
  await writeSafetensors(join(directory, FILE), tensors, { step: String(step) });
}

/** The rows of an open file that `saveOptimizerState` wrote. */
export function optimizerStateIn(file: SafetensorsFile, path: string): RowSource {
  return {
    stored: { optimizerFile: resolve(path) },
    partsOf: ({ frozen }) => (frozen ? [] : PARTS),
    read(weight, part, firstRow, rows) {
      const { columns } = sidesOf(weight);
      return file.read(`${part}/${weight.name}`, firstRow * columns, rows * columns);
    },
  };
}

/** Loads what `saveOptimizerState` saved, and returns its step. A file that does not fit changes nothing. */
export async function restoreOptimizerState(weights: WeightSet, directory: string): Promise<number> {
  const path = join(directory, FILE);
  const file = await SafetensorsFile.open(path);
  try {
    const step = Number(file.metadata.step);
    if (!Number.isInteger(step) || step < 0)
      throw new InputError(`${path} does not say which step it is from.`);
    for (const { name, shape } of entriesOf(weights)) {
      if (file.tensors.get(name)?.shape.join() !== shape.join()) {
        throw new InputError(`${path} is from another model: it has no "${name}" of shape [${shape}].`);
      }
    }
    await weights.write(optimizerStateIn(file, path));
    await weights.clearGradients();
    return step;
  } finally {
    await file.close();
  }
}
