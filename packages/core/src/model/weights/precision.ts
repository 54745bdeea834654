/** The number formats that weights are stored in, as safetensors names them. */
export type FloatFormat = "F32" | "F16" | "BF16";

/** The 16-bit formats. */
export type HalfFormat = Exclude<FloatFormat, "F32">;

/** Converts 16-bit numbers to float32, which is exact. The arrays have one length. */
export function widen(format: HalfFormat, source: Uint16Array, target: Float32Array): void {
  const bits = bitsOf(target);
  if (format === "BF16") {
    for (let i = 0; i < source.length; i++) bits[i] = source[i] << 16;
    return;
  }
  float16Table ??= bitsOf(Float32Array.from({ length: 0x10000 }, (_, half) => float16Value(half)));
  const table = float16Table;
  for (let i = 0; i < source.length; i++) bits[i] = table[source[i]];
}

/** Converts float32 to 16 bits, rounding to nearest and ties to even. The arrays have one length. */
export function narrow(format: HalfFormat, source: Float32Array, target: Uint16Array): void {
  const bits = bitsOf(source);
  if (format === "BF16") {
    for (let i = 0; i < bits.length; i++) target[i] = roundToBfloat16(bits[i]);
  } else {
    for (let i = 0; i < bits.length; i++) target[i] = roundToFloat16(bits[i]);
  }
}

const FLOAT32_INFINITY = 0x7f800000;

let float16Table: Int32Array | undefined;

function bitsOf(values: Float32Array): Int32Array {
  return new Int32Array(values.buffer, values.byteOffset, values.length);
}

function float16Value(half: number): number {
  const sign = half & 0x8000 ? -1 : 1;
  const exponent = (half >> 10) & 0x1f;
  const fraction = half & 0x3ff;
  if (exponent === 0x1f) return fraction ? Number.NaN : sign * Number.POSITIVE_INFINITY;
  return exponent === 0 ? sign * fraction * 2 ** -24 : sign * (0x400 + fraction) * 2 ** (exponent - 25);
}

function roundToBfloat16(bits: number): number {
  // Rounding could carry a NaN's payload into its sign, or cut it down to an infinity.
  if ((bits & 0x7fffffff) > FLOAT32_INFINITY) return 0x7fc0;
  return (bits + 0x7fff + ((bits >>> 16) & 1)) >>> 16;
}

function roundToFloat16(bits: number): number {
  const sign = (bits >>> 16) & 0x8000;
  const magnitude = bits & 0x7fffffff;
  if (magnitude > FLOAT32_INFINITY) return 0x7e00;
  const exponent = (magnitude >>> 23) - 127;
  if (exponent > 15) return sign | 0x7c00;
  if (exponent < -25) return sign;
  if (exponent >= -14) return sign | shiftToEven(magnitude - ((127 - 15) << 23), 13);
  return sign | shiftToEven((magnitude & 0x7fffff) | 0x800000, -1 - exponent);
}

function shiftToEven(value: number, places: number): number {
  return (value + (1 << (places - 1)) - 1 + ((value >>> places) & 1)) >>> places;
}
