import { type Backend, Registry } from "espalier-rl";
import { expect } from "vitest";
import { TEST_BACKEND } from "./test-backend.js";

/** The backend under test. */
export const backend = (await new Registry().resolve("backend", TEST_BACKEND)) as Backend;

/** What it declares, with the contract's defaults. */
export const can = {
  fullTraining: true,
  distributions: true,
  prefixTrees: true,
  topLogprobs: true,
  ...backend.capabilities,
};

/** Equal to the bit on a backend that declares exact logprobs. On another, fractions may differ by 5e-4. */
export function expectAlike(actual: unknown, expected: unknown): void {
  if (can.exactLogprobs) expect(actual).toEqual(expected);
  else expect(mapFractions(actual, Number)).toEqual(mapFractions(expected, (x) => expect.closeTo(x, 3)));
}

function mapFractions(value: unknown, map: (fraction: number) => unknown): unknown {
  if (typeof value === "number") return Number.isInteger(value) || Number.isNaN(value) ? value : map(value);
  if (typeof value !== "object" || value === null) return value;
  return Object.fromEntries(Object.entries(value).map(([key, part]) => [key, mapFractions(part, map)]));
}
