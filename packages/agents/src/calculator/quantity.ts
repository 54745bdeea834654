/** A fraction in lowest terms, whose denominator is positive. */
interface Fraction {
  readonly top: bigint;
  readonly bottom: bigint;
}

/** A fraction while it is exact, and a float from the first step that is not. */
export type Quantity = Fraction | number;

/** Exact numbers stay below this many digits, which bounds the time of every operation. */
const MAX_DIGITS = 1000;
const LIMIT = 10n ** BigInt(MAX_DIGITS);
/** All the digits of a float that its rounding errors leave alone. */
const SHOWN_DIGITS = 15;
const SHORT = 10n ** 30n;

const magnitude = (value: bigint) => (value < 0n ? -value : value);
const digitsOf = (value: bigint) => magnitude(value).toString().length;

/** `top / bottom`, as a float if it is too long to keep exactly. */
export function fraction(top: bigint, bottom = 1n): Quantity {
  if (bottom === 0n) throw new Error("Division by zero.");
  let [divisor, rest] = [magnitude(top), magnitude(bottom)];
  while (rest !== 0n) [divisor, rest] = [rest, divisor % rest];
  if (bottom < 0n) divisor = -divisor;
  const reduced = { top: top / divisor, bottom: bottom / divisor };
  return magnitude(reduced.top) < LIMIT && reduced.bottom < LIMIT ? reduced : toFloat(reduced);
}

/** Refuses the floats that would be a wrong answer. */
export function float(value: number, isNonZero = false): number {
  if (Number.isNaN(value)) throw new Error("The result is not a real number.");
  if (!Number.isFinite(value)) throw new Error("A number is too large.");
  if (isNonZero && Math.abs(value) < 1e-307) throw new Error("A number is too close to zero.");
  return value;
}

/** The nearest float. */
export function toFloat(value: Quantity): number {
  if (typeof value === "number") return value;
  // The top and the bottom may each be beyond a float's range, though their ratio is not.
  const shift = Math.max(0, 25 + digitsOf(value.bottom) - digitsOf(value.top));
  return float(Number(`${(value.top * 10n ** BigInt(shift)) / value.bottom}e-${shift}`), value.top !== 0n);
}

/** Reads digits with an optional point and exponent. */
export function parseQuantity(text: string): Quantity {
  const [digits, exponent = "0"] = text.toLowerCase().split("e");
  const [whole, decimals = ""] = digits.split(".");
  const scale = power(fraction(10n), fraction(BigInt(exponent) - BigInt(decimals.length)));
  return multiply(fraction(BigInt(whole + decimals)), scale);
}

/** -1, 0 or 1. */
export function signOf(value: Quantity): number {
  return Math.sign(typeof value === "number" ? value : Number(value.top));
}

/** `-value`. */
export function negate(value: Quantity): Quantity {
  return typeof value === "number" ? -value : { top: -value.top, bottom: value.bottom };
}

/** `a + b`. */
export function add(a: Quantity, b: Quantity): Quantity {
  if (typeof a === "number" || typeof b === "number") return float(toFloat(a) + toFloat(b));
  return fraction(a.top * b.bottom + b.top * a.bottom, a.bottom * b.bottom);
}

/** `a - b`. */
export function subtract(a: Quantity, b: Quantity): Quantity {
  return add(a, negate(b));
}

/** `a * b`. */
export function multiply(a: Quantity, b: Quantity): Quantity {
  if (typeof a !== "number" && typeof b !== "number") return fraction(a.top * b.top, a.bottom * b.bottom);
  return float(toFloat(a) * toFloat(b), signOf(a) * signOf(b) !== 0);
}

/** `a / b`. */
export function divide(a: Quantity, b: Quantity): Quantity {
  if (typeof a !== "number" && typeof b !== "number") return fraction(a.top * b.bottom, a.bottom * b.top);
  if (signOf(b) === 0) throw new Error("Division by zero.");
  return float(toFloat(a) / toFloat(b), signOf(a) !== 0);
}

/** The largest whole number that is not above `value`. A float counts as the digits that it shows. */
export function floor(value: Quantity): Quantity {
  if (typeof value === "number") {
    return Math.abs(value) < 10 ** SHOWN_DIGITS ? fraction(BigInt(Math.floor(rounded(value)))) : value;
  }
  const { top, bottom } = value;
  return fraction(top / bottom - (top % bottom < 0n ? 1n : 0n));
}

/** The remainder, with the sign of `b`, as in Python. */
export function modulo(a: Quantity, b: Quantity): Quantity {
  const quotient = floor(divide(a, b));
  if (typeof quotient === "number") throw new Error("A number is too large for its remainder to be known.");
  return subtract(a, multiply(b, quotient));
}

/** `base ^ exponent`, which is exact if it is a fraction of modest length. */
export function power(base: Quantity, exponent: Quantity): Quantity {
  if (signOf(base) === 0 && signOf(exponent) < 0) throw new Error("Division by zero.");
  if (typeof exponent === "number") return float(toFloat(base) ** exponent, signOf(base) !== 0);
  if (signOf(base) < 0 && exponent.bottom % 2n === 1n) {
    const size = power(negate(base), exponent);
    return exponent.top % 2n === 0n ? size : negate(size);
  }
  const exact = typeof base === "number" || base.top < 0n ? undefined : exactPower(base, exponent);
  return exact ?? float(toFloat(base) ** toFloat(exponent), signOf(base) !== 0);
}

function exactPower(base: Fraction, exponent: Fraction): Quantity | undefined {
  const [top, bottom] = [base.top, base.bottom].map((part) => exactRoot(part, exponent.bottom));
  if (top === undefined || bottom === undefined) return undefined;
  const count = magnitude(exponent.top);
  if (BigInt(Math.max(bitsOf(top), bitsOf(bottom)) - 1) * count > 4 * MAX_DIGITS) return undefined;
  return exponent.top < 0n
    ? fraction(bottom ** count, top ** count)
    : fraction(top ** count, bottom ** count);
}

/** Newton's method, which comes down on the root from above. */
function exactRoot(value: bigint, degree: bigint): bigint | undefined {
  if (degree === 1n || value < 2n) return value;
  if (degree > 100n) return undefined;
  let root = 1n << (BigInt(bitsOf(value)) / degree + 1n);
  for (;;) {
    const next = ((degree - 1n) * root + value / root ** (degree - 1n)) / degree;
    if (next >= root) return root ** degree === value ? root : undefined;
    root = next;
  }
}

function bitsOf(value: bigint): number {
  return value.toString(2).length;
}

function rounded(value: number): number {
  return Number(value.toPrecision(SHOWN_DIGITS));
}

/** Every digit of a whole number or a short decimal. Any other short fraction follows its decimal value. */
export function formatQuantity(value: Quantity): string {
  if (typeof value === "number") {
    // Padding with zeros would pass for exact digits.
    return Math.abs(value) < 10 ** SHOWN_DIGITS ? String(rounded(value)) : rounded(value).toExponential();
  }
  const { top, bottom } = value;
  if (bottom === 1n) return String(top);
  if (SHORT % bottom === 0n) {
    const decimals = String(SHORT + ((magnitude(top) % bottom) * SHORT) / bottom).slice(1);
    return `${top < 0n ? "-" : ""}${magnitude(top) / bottom}.${decimals.replace(/0+$/, "")}`;
  }
  const decimal = formatQuantity(toFloat(value));
  return magnitude(top) < SHORT && bottom < SHORT ? `${decimal} (exactly ${top}/${bottom})` : decimal;
}
