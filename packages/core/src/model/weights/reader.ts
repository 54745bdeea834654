import type { WeightReader } from "../../contracts/model.js";
import { InputError } from "../../errors.js";
import type { StoredForm, WeightSpec } from "../graph.js";
import { CONFIG_FILE } from "../layout.js";
import {
  formsOf,
  isPerExpert,
  joinedRow,
  stackOf,
  tensorNames,
  tensorShape,
  transpose,
} from "./stored-form.js";
import type { StoredTensor, StoredTensors } from "./stored-tensors.js";

/** The form that a model's files have a weight in, and its one tensor or each expert's. */
interface Located {
  readonly form: StoredForm;
  readonly tensors: readonly StoredTensor[];
}

/** A reader of these weights, each of which is checked against the files' headers first. */
export function weightReader(
  modelName: string,
  stored: StoredTensors,
  weights: readonly WeightSpec[],
): Required<Pick<WeightReader, "read" | "readRows">> {
  const places = new Map(weights.map((weight) => [weight, locate(weight, stored, modelName)]));
  // The rows of a transposed matrix are spread over all of it, so the latest is kept for the next rows.
  let latest: { tensor: StoredTensor; start: number; values: Promise<Float32Array> } | undefined;

  /** Some rows of one expert's matrix. */
  const readMatrix = async (weight: WeightSpec, at: Located, expert: number, from: number, count: number) => {
    const { form, tensors } = at;
    const { outputs, inputs } = stackOf(weight);
    const joinedOutputs = outputs * (form.part?.of ?? 1);
    const tensor = tensors[isPerExpert(form) ? expert : 0];
    const start = isPerExpert(form) ? 0 : expert * joinedOutputs * inputs;
    const first = joinedRow(form, outputs, from);
    const step = form.part?.interleaved ? form.part.of : 1;
    if (form.transposed) {
      if (latest?.tensor !== tensor || latest.start !== start) {
        latest = { tensor, start, values: tensor.read(start, joinedOutputs * inputs) };
      }
      return transpose(await latest.values, [inputs, joinedOutputs], { first, count, step });
    }
    const span = await tensor.read(start + first * inputs, ((count - 1) * step + 1) * inputs);
    return step > 1 ? everyNthRow(span, step, inputs) : span;
  };

  const readRows = async (weight: WeightSpec, firstRow: number, rows: number) => {
    const endRow = firstRow + rows;
    if (!(firstRow >= 0 && rows >= 0 && endRow <= weight.shape[0])) {
      throw new RangeError(
        `"${weight.name}" has ${weight.shape[0]} rows, so not ${rows} from ${firstRow} on.`,
      );
    }
    const at = places.get(weight) ?? locate(weight, stored, modelName);
    const { outputs, inputs } = stackOf(weight);
    let values: Float32Array | undefined;
    for (let row = firstRow; row < endRow; ) {
      const [expert, from] = [Math.floor(row / outputs), row % outputs];
      const count = Math.min(outputs - from, endRow - row);
      const piece = await readMatrix(weight, at, expert, from, count);
      if (count === rows) return piece;
      values ??= new Float32Array(rows * inputs);
      values.set(piece, (row - firstRow) * inputs);
      row += count;
    }
    return values ?? new Float32Array();
  };
  return { read: (weight) => readRows(weight, 0, weight.shape[0]), readRows };
}

function everyNthRow(span: Float32Array, step: number, inputs: number): Float32Array {
  const rows = Math.ceil(span.length / inputs / step);
  const values = new Float32Array(rows * inputs);
  for (let row = 0; row < rows; row++) {
    values.set(span.subarray(row * step * inputs, (row * step + 1) * inputs), row * inputs);
  }
  return values;
}

/** Takes the first form that fits. If none does, the error is about the first that was there at all. */
function locate(weight: WeightSpec, stored: StoredTensors, modelName: string): Located {
  const lacks = (name: string) =>
    `${modelName} lacks the weight "${name}", which its ${CONFIG_FILE} calls for. ` +
    "Check that the config and the weights belong to the same model.";
  let problem: string | undefined;
  for (const declared of formsOf(weight)) {
    const names = tensorNames(weight, declared);
    const found = names.map((name) => stored.find(name));
    const tensors = found.filter((tensor) => tensor !== undefined);
    if (tensors.length === 0) continue;
    const form = tensors[0].neverTransposed ? { ...declared, transposed: false } : declared;
    const expected = tensorShape(weight, form);
    const wrong = found.findIndex((tensor) => tensor?.shape.join() !== expected.join());
    if (wrong < 0) return { form, tensors };
    const tensor = found[wrong];
    problem ??= tensor
      ? `${tensor.path} has "${names[wrong]}" in the shape [${tensor.shape.join(", ")}], but ${CONFIG_FILE} ` +
        `calls for [${expected.join(", ")}]. Check that both belong to the same model.`
      : lacks(names[wrong]);
  }
  throw new InputError(problem ?? lacks(tensorNames(weight, formsOf(weight)[0])[0]));
}
