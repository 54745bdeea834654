import { describe, expect, test } from "vitest";
import { type HalfFormat, narrow, widen } from "../../../../packages/core/src/model/weights/precision.js";

function widened(format: HalfFormat, halves: ArrayLike<number>): Float32Array {
  const values = new Float32Array(halves.length);
  widen(format, Uint16Array.from(halves), values);
  return values;
}

function narrowed(format: HalfFormat, values: ArrayLike<number>): number[] {
  const halves = new Uint16Array(values.length);
  narrow(format, Float32Array.from(values), halves);
  return [...halves];
}

/** The float32 numbers `steps` places further from zero. */
function nudged(values: Float32Array, steps: number): Float32Array {
  return new Float32Array(new Int32Array(values.buffer).map((bits) => bits + steps).buffer);
}

test("known bit patterns widen to their values", () => {
  const float16 = widened("F16", [0x3c00, 0xc100, 0x7bff, 0x0001, 0x0400, 0x8000, 0xfc00, 0x7e00]);
  expect([...float16]).toEqual([1, -2.5, 65504, 2 ** -24, 2 ** -14, -0, -Infinity, NaN]);
  const bfloat16 = widened("BF16", [0x3f80, 0xc020, 0x0001, 0x8000, 0x7f80, 0x7fc0]);
  expect([...bfloat16]).toEqual([1, -2.5, 2 ** -133, -0, Infinity, NaN]);
});

describe.each([
  { format: "F16", infinity: 0x7c00, firstToOverflow: 65520 },
  { format: "BF16", infinity: 0x7f80, firstToOverflow: 2 ** 128 - 2 ** 119 },
] as const)("$format", ({ format, infinity, firstToOverflow }) => {
  test.each([0, 0x8000])("every number of sign bit %i rounds to nearest, and ties to even", (sign) => {
    const lower = Array.from({ length: infinity - 1 }, (_, half) => sign | half);
    const upper = lower.map((half) => half + 1);
    const above = widened(format, upper);
    const ties = widened(format, lower).map((below, index) => (below + above[index]) / 2);
    expect(narrowed(format, widened(format, lower))).toEqual(lower);
    expect(narrowed(format, nudged(ties, -1))).toEqual(lower);
    expect(narrowed(format, nudged(ties, 1))).toEqual(upper);
    expect(narrowed(format, ties)).toEqual(lower.map((half) => half + (half & 1)));
  });

  test("too large a number becomes infinite, and too small a number zero", () => {
    const halves = narrowed(format, [firstToOverflow, 3.4e38, -Infinity, 2 ** -149]);
    expect(halves).toEqual([infinity, infinity, 0x8000 | infinity, 0]);
  });

  test("a NaN stays a NaN whatever its payload", () => {
    const halves = new Uint16Array(3);
    narrow(format, new Float32Array(Uint32Array.of(0x7f800001, 0x7fffffff, 0xffffffff).buffer), halves);
    expect([...widened(format, halves)]).toEqual([NaN, NaN, NaN]);
  });
});
