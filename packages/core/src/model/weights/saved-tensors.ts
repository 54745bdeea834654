import type { TensorValues, WeightWriter } from "../../contracts/model.js";
import type { WeightSpec } from "../graph.js";
import { chunksOf, type TensorToWrite } from "./safetensors.js";
import { formsOf, joinedRow, stackOf, tensorNames, tensorShape, transpose } from "./stored-form.js";

/**
 * The tensors that hold these weights, each weight in its first form. They must be read in order, since a
 * stack is read once for all of its experts. At most one expert's matrices are whole in memory.
 */
export function tensorsToSave(weights: readonly WeightSpec[], writer: WeightWriter): TensorToWrite[] {
  const byTensor = new Map<string, WeightSpec[]>();
  for (const weight of weights) {
    const { name } = formsOf(weight)[0];
    byTensor.set(name, [...(byTensor.get(name) ?? []), weight]);
  }
  return [...byTensor.values()].flatMap((parts): TensorToWrite[] => {
    const [weight] = parts;
    const [form] = formsOf(weight);
    const names = tensorNames(weight, form);
    const described = { shape: tensorShape(weight, form), dtype: weight.float32 ? "float32" : writer.dtype };
    if (names.length === 1 && !form.part && !form.transposed) {
      return [{ name: names[0], ...described, read: () => writer.read(weight) }];
    }
    const matrices = storedMatrices(parts, writer);
    // The last tensor runs the generator to its end, which lets go of its buffers.
    return names.map((name, index) => ({
      name,
      ...described,
      read: () => (index === names.length - 1 ? matrices : nextOf(matrices)),
    }));
  });
}

/** Each expert's matrix as the file has it: joined from its parts, and transposed if need be. */
async function* storedMatrices(parts: readonly WeightSpec[], writer: WeightWriter) {
  const { experts, outputs, inputs } = stackOf(parts[0]);
  const streams = parts.map((weight) => piecesOf(() => writer.read(weight), outputs * inputs, weight.name));
  for (let expert = 0; expert < experts; expert++) {
    const joined = new Float32Array(parts.length * outputs * inputs);
    for (const [index, weight] of parts.entries()) {
      const [form] = formsOf(weight);
      const matrix = await nextOf(streams[index]);
      for (let row = 0; row < outputs; row++) {
        joined.set(matrix.subarray(row * inputs, (row + 1) * inputs), joinedRow(form, outputs, row) * inputs);
      }
    }
    yield formsOf(parts[0])[0].transposed ? transpose(joined, [parts.length * outputs, inputs]) : joined;
  }
}

/** Cuts a weight's chunks into pieces of one length, which share a buffer. Asking for one too many throws. */
async function* piecesOf(read: () => TensorValues, length: number, name: string) {
  const piece = new Float32Array(length);
  let filled = 0;
  for await (const chunk of chunksOf(read())) {
    for (let taken = 0; taken < chunk.length; ) {
      const some = chunk.subarray(taken, taken + length - filled);
      piece.set(some, filled);
      taken += some.length;
      filled = (filled + some.length) % length;
      if (filled === 0) yield piece;
    }
  }
  throw new Error(`The weight "${name}" has fewer values than its shape calls for.`);
}

async function nextOf(pieces: AsyncIterator<Float32Array>): Promise<Float32Array> {
  return (await pieces.next()).value;
}
