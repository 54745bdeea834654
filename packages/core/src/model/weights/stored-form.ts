import type { StoredForm, WeightSpec } from "../graph.js";
import { elementCount } from "./safetensors.js";

/** A weight as `experts` matrices of `[outputs, inputs]`. Each number of a vector counts as a row. */
interface Stack {
  readonly experts: number;
  readonly outputs: number;
  readonly inputs: number;
}

/** The sizes of a weight's matrices. One that is not a stack has one. */
export function stackOf({ shape, experts = 1 }: WeightSpec): Stack {
  return { experts, outputs: shape[0] / experts, inputs: shape[1] ?? 1 };
}

/** The forms that a weight is looked for in. It is saved in the first. */
export function formsOf({ name, aliases = [], transposed, stored }: WeightSpec): readonly StoredForm[] {
  return stored ?? [name, ...aliases].map((known) => ({ name: known, transposed }));
}

/** Whether each expert has a tensor of its own. */
export function isPerExpert(form: StoredForm): boolean {
  return form.name.includes("*");
}

/** The names of the tensors that hold a weight: one, or one for each expert. */
export function tensorNames(weight: WeightSpec, form: StoredForm): string[] {
  const length = isPerExpert(form) ? stackOf(weight).experts : 1;
  return Array.from({ length }, (_, expert) => form.name.replace("*", String(expert)));
}

/** The shape of each of those tensors. */
export function tensorShape(weight: WeightSpec, form: StoredForm): readonly number[] {
  if (form.shape) return form.shape;
  const matrix = [stackOf(weight).outputs * (form.part?.of ?? 1), ...weight.shape.slice(1)];
  const front = weight.experts === undefined || isPerExpert(form) ? [] : [weight.experts];
  return [...front, ...(form.transposed ? matrix.toReversed() : matrix)];
}

/** Where one of a weight's `outputs` rows is, in the matrix that joins it with the other parts. */
export function joinedRow({ part }: Pick<StoredForm, "part">, outputs: number, row: number): number {
  if (!part) return row;
  return part.interleaved ? row * part.of + part.index : part.index * outputs + row;
}

/** Throws if a model adapter describes storage that cannot be, or that could not be saved. */
export function checkStorage(weights: readonly WeightSpec[]): void {
  const takenBy = new Map<string, WeightSpec[]>();
  for (const weight of weights) {
    const refuse = (problem: string) => new Error(`The weight "${weight.name}" ${problem}.`);
    const [saved] = formsOf(weight);
    if (!saved) throw refuse("has no stored form");
    if (!Number.isInteger(stackOf(weight).outputs)) throw refuse("has rows that its experts do not divide");
    for (const form of formsOf(weight)) {
      if (isPerExpert(form) && weight.experts === undefined)
        throw refuse("has a * in a name, but no experts");
      if (
        elementCount(tensorShape(weight, form)) !==
        elementCount(tensorShape(weight, { ...form, shape: undefined }))
      ) {
        throw refuse(`does not fill the shape [${form.shape}]`);
      }
    }
    takenBy.set(saved.name, [...(takenBy.get(saved.name) ?? []), weight]);
  }
  for (const [name, sharers] of takenBy) {
    const parts = sharers.map((weight) => formsOf(weight)[0].part ?? { index: 0, of: 1 });
    const isWhole = parts.every(
      ({ of }, index) => of === parts.length && parts.some((part) => part.index === index),
    );
    if (!isWhole || sharers.some(({ shape }) => shape.join() !== sharers[0].shape.join())) {
      throw new Error(`The tensor "${name}" needs exactly one weight for each part, all of one shape.`);
    }
  }
}

/** Turns a row-major matrix's columns into rows: all of them, or `count` that are `step` apart. */
export function transpose(
  values: Float32Array,
  [rows, columns]: readonly number[],
  { first, count, step } = { first: 0, count: columns, step: 1 },
): Float32Array {
  const result = new Float32Array(count * rows);
  // A band of rows at a time keeps both the reads and the writes within a few cache lines.
  const band = 16;
  for (let top = 0; top < rows; top += band) {
    const height = Math.min(band, rows - top);
    for (let column = 0; column < count; column++) {
      let from = top * columns + first + column * step;
      for (let to = column * rows + top, end = to + height; to < end; to++, from += columns) {
        result[to] = values[from];
      }
    }
  }
  return result;
}
