import type { StoredWeights, WeightReader, WeightSpec } from "../../../core/src/index.js";
import { type NativeModel, NO_ADAPTER, type WeightPart } from "./addon.js";

const CHUNK_NUMBERS = 2 ** 18;
/** `kRowsPackedTogether` in native/engine/tensor.h. */
const ROWS_PACKED_TOGETHER = 64;

/** Where weights, or their optimizer's state, are read from. */
export interface RowSource {
  /** What it has of a weight, in the order to write them. */
  partsOf(weight: WeightSpec): readonly WeightPart[];
  /** A vector is one row. */
  read(weight: WeightSpec, part: WeightPart, firstRow: number, rows: number): Promise<Float32Array>;
  /** The files that it reads, which another process may open for itself. */
  readonly stored?: StoredWeights | { readonly optimizerFile: string };
}

/** A model's own weights in the engine, or one adapter's. They move in chunks, which take little memory. */
export interface WeightSet {
  readonly specs: readonly WeightSpec[];
  readonly adapter: number;
  write(source: RowSource): Promise<void>;
  read(weight: WeightSpec, part?: WeightPart): AsyncIterable<Float32Array>;
  /** One of a model's own weights, with an adapter added in. */
  readMerged(weight: WeightSpec, adapter: WeightSet): AsyncIterable<Float32Array>;
  clearGradients(): Promise<void>;
}

/** Weights that are whole on one device. */
export class DeviceWeights implements WeightSet {
  constructor(
    private readonly native: NativeModel,
    readonly specs: readonly WeightSpec[],
    readonly adapter = NO_ADAPTER,
  ) {}

  async write(source: RowSource): Promise<void> {
    for (const [index, weight] of this.specs.entries()) {
      for (const part of source.partsOf(weight)) {
        for (const { first, rows } of chunksOf(sidesOf(weight))) {
          const values = await source.read(weight, part, first, rows);
          await this.native.writeRows(index, part, first, values, this.adapter);
        }
      }
    }
  }

  async *read(weight: WeightSpec, part: WeightPart = "value"): AsyncIterable<Float32Array> {
    const index = indexOf(weight, this);
    for (const { first, rows } of chunksOf(sidesOf(weight))) {
      yield this.native.readWeight(index, part, first, rows, this.adapter);
    }
  }

  async *readMerged(weight: WeightSpec, { adapter }: WeightSet): AsyncIterable<Float32Array> {
    const index = indexOf(weight, this);
    for (const { first, rows } of chunksOf(sidesOf(weight))) {
      yield this.native.readMerged(index, first, rows, adapter);
    }
  }

  clearGradients(): Promise<void> {
    return this.native.clearGradients(this.adapter);
  }
}

/** The values that a reader gives. It is quickest if a weight's rows are asked for together. */
export function valuesFrom(reader: WeightReader): RowSource {
  let latest: { weight: WeightSpec; values: Promise<Float32Array> } | undefined;
  const readRows = async (weight: WeightSpec, first: number, rows: number) => {
    // The rows of a transposed matrix are spread over all of its part of the file.
    if (reader.readRows && weight.shape.length === 2 && !weight.transposed) {
      return reader.readRows(weight, first, rows);
    }
    if (latest?.weight !== weight) latest = { weight, values: reader.read(weight) };
    const { columns } = sidesOf(weight);
    return (await latest.values).subarray(first * columns, (first + rows) * columns);
  };
  return {
    stored: reader.stored,
    partsOf: () => ["value"],
    async read(weight, _, first, rows) {
      const values = await readRows(weight, first, rows);
      if (values.length === rows * sidesOf(weight).columns) return values;
      throw new Error(`The weight ${weight.name} was read short.`);
    },
  };
}

/** A weight's place in a set, by its name. */
export function indexOf({ name }: WeightSpec, { specs }: WeightSet): number {
  return specs.findIndex((spec) => spec.name === name);
}

/** A weight's size as the engine has it, where a vector is one row. */
export function sidesOf({ shape }: Pick<WeightSpec, "shape">): { rows: number; columns: number } {
  return { rows: shape.length === 2 ? shape[0] : 1, columns: shape[shape.length - 1] };
}

/** The runs of rows in which a matrix is moved. */
export function* chunksOf(sides: {
  rows: number;
  columns: number;
}): Iterable<{ first: number; rows: number }> {
  const step = ROWS_PACKED_TOGETHER * Math.ceil(CHUNK_NUMBERS / ROWS_PACKED_TOGETHER / sides.columns);
  for (let first = 0; first < sides.rows; first += step)
    yield { first, rows: Math.min(step, sides.rows - first) };
}
