import { createHash } from "node:crypto";
import { divide, equal, isZero, ratio, real, subtract, type Value } from "./arithmetic.js";
import { NoValue } from "./complex.js";
import { type Expression, parseExpression, type Scope } from "./expression.js";
import { CONSTANTS } from "./functions.js";

const POINTS = 24;
const FEWEST_POINTS = 3;

/**
 * Fixed points, which take turns: fractions below 1 (for inverse sines), larger fractions of either sign (for
 * absolute values), and positive integers (for factorials). By convention, n and k are always the last.
 */
function point(index: number): Scope {
  return (name) => {
    const draw = BigInt(createHash("sha256").update(`${index} ${name}`).digest().readUInt32LE());
    if (index % 3 === 2 || /^[nkN]$/.test(name)) return ratio(1n + (draw % 30n));
    const size = 1n + (draw % (index % 3 === 0 ? 1008n : 50_000n));
    const negative = index === 1 || (index > 6 && draw >= 2n ** 31n);
    return ratio(negative ? -size : size, 1009n);
  };
}

/** The result of `work`, or undefined if it meets something that has no value. */
function attempt<Result>(work: () => Result): Result | undefined {
  try {
    return work();
  } catch (error) {
    if (error instanceof NoValue) return undefined;
    throw error;
  }
}

/** Whether a test passes at every point where it can be made, and there are enough such points. */
function holds(expressions: Expression[], test: (values: Value[]) => boolean): boolean {
  const constant = expressions.every(({ variables }) => variables.size === 0);
  let passed = 0;
  for (let index = 0; index < (constant ? 1 : POINTS); index++) {
    const scope: Scope = (name) => CONSTANTS.get(name) ?? point(index)(name);
    const verdict = attempt(() => test(expressions.map(({ evaluate }) => evaluate(scope))));
    if (verdict === false) return false;
    if (verdict) passed++;
  }
  return passed >= (constant ? 1 : FEWEST_POINTS);
}

/** Whether two formulas have the same values, as judged by `same`. */
export function identical(a: string, b: string, same: (a: Value, b: Value) => boolean = equal): boolean {
  return attempt(() => holds([a, b].map(parseExpression), ([x, y]) => same(x, y))) ?? false;
}

/** Whether one relation is the other with its terms moved and scaled (by a positive number, if asked). */
export function rearranged(sides: string[], otherSides: string[], positive: boolean): boolean {
  let scale: Value | undefined;
  const proportional = ([a, b, c, d]: Value[]) => {
    const [gap, otherGap] = [subtract(a, b), subtract(c, d)];
    if (isZero(gap) || isZero(otherGap)) return isZero(gap) && isZero(otherGap);
    scale ??= divide(gap, otherGap);
    return equal(scale, divide(gap, otherGap));
  };
  const verdict = attempt(() => {
    const expressions = [...sides, ...otherSides].map(parseExpression);
    if (expressions.every(({ variables }) => variables.size === 0)) return false;
    return holds(expressions, proportional) && scale !== undefined && (!positive || real(scale).gt(0));
  });
  return verdict ?? false;
}

/** Whether a text is a formula with no variable. */
export function isConstant(text: string): boolean {
  return attempt(() => parseExpression(text).variables.size === 0) ?? false;
}
