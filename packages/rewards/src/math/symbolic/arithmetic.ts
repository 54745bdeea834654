import type { Decimal } from "decimal.js";
import { Complex, NoValue, Real } from "./complex.js";

/** An exact fraction with a positive denominator. It is not reduced, which would cost more than it saves. */
interface Rational {
  readonly top: bigint;
  readonly bottom: bigint;
}

/** A number, which stays exact for as long as it is rational. */
export type Value = Rational | Complex;

/** Giving up by size, rather than by the clock, gives the same verdict on every machine. */
const MOST_BITS = 2n ** 20n;
const LARGEST = 1n << MOST_BITS;
const SMALLEST = -LARGEST;

/** The exact value `top / bottom`. */
export function ratio(top: bigint, bottom = 1n): Rational {
  if (bottom < 0n) return ratio(-top, -bottom);
  if (bottom === 0n || bottom > LARGEST || top > LARGEST || top < SMALLEST) throw new NoValue();
  return { top, bottom };
}

/** The exact value of digits with an optional point. */
export function decimal(digits: string): Rational {
  const [whole, places = ""] = digits.split(".");
  return ratio(BigInt(whole + places), 10n ** BigInt(places.length));
}

/** A value to 60 digits. */
export function approximate(value: Value): Complex {
  return value instanceof Complex ? value : new Complex(Real.div(String(value.top), String(value.bottom)));
}

/** A value that must be real. */
export function real(value: Value): Decimal {
  const { re, im } = approximate(value);
  if (!im.isZero()) throw new NoValue();
  return re;
}

/** `a + b`. */
export function add(a: Value, b: Value): Value {
  if (a instanceof Complex || b instanceof Complex) return approximate(a).add(approximate(b));
  if (a.bottom === b.bottom) return ratio(a.top + b.top, a.bottom);
  return ratio(a.top * b.bottom + b.top * a.bottom, a.bottom * b.bottom);
}

/** `a × b`. */
export function multiply(a: Value, b: Value): Value {
  if (a instanceof Complex || b instanceof Complex) return approximate(a).mul(approximate(b));
  return ratio(a.top * b.top, a.bottom * b.bottom);
}

/** `-a`. */
export function negate(a: Value): Value {
  return multiply(ratio(-1n), a);
}

/** `a - b`. */
export function subtract(a: Value, b: Value): Value {
  return add(a, negate(b));
}

/** `a / b`. */
export function divide(a: Value, b: Value): Value {
  return multiply(a, b instanceof Complex ? b.inverse() : ratio(b.bottom, b.top));
}

/** Whether a value is 0. */
export function isZero(a: Value): boolean {
  return a instanceof Complex ? a.re.isZero() && a.im.isZero() : a.top === 0n;
}

/** Exactly for rationals, and otherwise to 45 significant digits. */
export function equal(a: Value, b: Value): boolean {
  if (a instanceof Complex || b instanceof Complex) return isZero(subtract(a, b));
  return a.top * b.bottom === b.top * a.bottom;
}

/** The integer that a value is, if it is one. */
export function integer(a: Value): bigint | undefined {
  if (!(a instanceof Complex)) return a.top % a.bottom === 0n ? a.top / a.bottom : undefined;
  const nearest = a.re.round();
  return nearest.abs().lt(1e30) && equal(a, new Complex(nearest)) ? BigInt(nearest.toFixed()) : undefined;
}

/** The principal value, except that an odd root of a negative number is real. */
export function power(base: Value, exponent: Value): Value {
  const whole = integer(exponent);
  if (whole !== undefined && !(base instanceof Complex)) return exactPower(base, whole);
  if (isZero(base) && real(exponent).gt(0)) return base;
  const { re, im } = approximate(base);
  if (im.isZero() && re.lt(0)) {
    for (let root = 1n; root < 16n; root += 2n) {
      const times = integer(multiply(exponent, ratio(root)));
      if (times !== undefined) return multiply(exactPower(ratio(-1n), times), power(negate(base), exponent));
    }
  }
  return approximate(base).ln().mul(approximate(exponent)).exp();
}

function exactPower({ top, bottom }: Rational, exponent: bigint): Rational {
  if (exponent < 0n) return exactPower(ratio(bottom, top), -exponent);
  const bits = Math.max(...[top < 0n ? -top : top, bottom].map((part) => part.toString(2).length - 1));
  if (BigInt(bits) * exponent > MOST_BITS) throw new NoValue();
  return ratio(top ** exponent, bottom ** exponent);
}
