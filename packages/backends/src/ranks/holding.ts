import type { WeightSpec } from "../../../core/src/index.js";
import type { WeightPart } from "../engine/addon.js";
import { chunksOf, type RowSource, sidesOf } from "../engine/weight-set.js";
import { lengthOf, type Ranges, take } from "../split/ranges.js";
import type { Share } from "../split/shares.js";

/** The numbers of one weight that a rank reads and writes: its shard of its share. */
export interface Holding extends Share {
  readonly index: number;
  readonly weight: WeightSpec;
}

/** Takes some of a holding's rows, counted from its first. */
type WriteRows = (part: WeightPart, firstRow: number, values: Float32Array) => Promise<unknown>;

/** Writes all of a holding, and reads only its own rows to do so. */
export async function fillHolding(holding: Holding, source: RowSource, write: WriteRows): Promise<void> {
  const { weight, columns } = holding;
  const [width, ownWidth] = [sidesOf(weight).columns, lengthOf(columns)];
  for (const part of source.partsOf(weight)) {
    for (const { first, rows } of chunksOf({ rows: lengthOf(holding.rows), columns: width })) {
      const own = new Float32Array(rows * ownWidth);
      let done = 0;
      for (const [start, end] of take(holding.rows, first, rows)) {
        const whole = await source.read(weight, part, start, end - start);
        forEachRun(end - start, columns, width, (inWhole, length) => {
          own.set(whole.subarray(inWhole, inWhole + length), done);
          done += length;
        });
      }
      await write(part, first, own);
    }
  }
}

/** Visits, in order, each run of consecutive numbers that these columns have in some rows of a matrix. */
export function forEachRun(
  rows: number,
  columns: Ranges,
  width: number,
  visit: (start: number, length: number) => void,
): void {
  if (lengthOf(columns) === width) visit(0, rows * width);
  else
    for (let row = 0; row < rows; row++)
      for (const [start, end] of columns) visit(row * width + start, end - start);
}
