import { eachRow } from "../each-row.js";
import type { Raster } from "./decode.js";

// The decoder's library has a bicubic filter too, but with other pixels than a model was trained on. This one
// keeps to PyTorch's arithmetic for bytes: 16-bit weights, and rows before columns with rounding in between.

/** For each position along the output, the input positions that it is made of. */
interface Filter {
  readonly taps: readonly { readonly first: number; readonly weights: Int16Array }[];
  /** The weights are multiplied by two to this power. */
  readonly bits: number;
}

/** Scales an image as torchvision's antialiased bicubic `resize` does. */
export async function resample(image: Raster, width: number, height: number): Promise<Raster> {
  const across = image.width === width ? image : await scaleAcross(image, width);
  return across.height === height ? across : scaleDown(across, height);
}

async function scaleAcross({ data: input, width: oldWidth, height }: Raster, width: number): Promise<Raster> {
  const { taps, bits } = bicubicFilter(oldWidth, width);
  const data = new Uint8ClampedArray(3 * width * height);
  await eachRow(height, (row) => {
    let to = 3 * row * width;
    for (const { first, weights } of taps) {
      let red = 1 << (bits - 1);
      let green = red;
      let blue = red;
      for (let tap = 0, from = 3 * (row * oldWidth + first); tap < weights.length; tap++, from += 3) {
        red = (red + weights[tap] * input[from]) | 0;
        green = (green + weights[tap] * input[from + 1]) | 0;
        blue = (blue + weights[tap] * input[from + 2]) | 0;
      }
      data[to++] = red >> bits;
      data[to++] = green >> bits;
      data[to++] = blue >> bits;
    }
  });
  return { width, height, data };
}

async function scaleDown({ data: input, width, height: oldHeight }: Raster, height: number): Promise<Raster> {
  const { taps, bits } = bicubicFilter(oldHeight, height);
  const stride = 3 * width;
  const data = new Uint8ClampedArray(stride * height);
  const sums = new Int32Array(stride);
  await eachRow(height, (row) => {
    const { first, weights } = taps[row];
    sums.fill(1 << (bits - 1));
    for (let tap = 0; tap < weights.length; tap++) {
      const weight = weights[tap];
      const from = (first + tap) * stride;
      for (let i = 0; i < stride; i++) sums[i] += weight * input[from + i];
    }
    for (let i = 0; i < stride; i++) data[row * stride + i] = sums[i] >> bits;
  });
  return { width, height, data };
}

function bicubicFilter(inputs: number, outputs: number): Filter {
  const scale = inputs / outputs;
  const stretch = Math.max(scale, 1);
  let largest = 0;
  const exact = Array.from({ length: outputs }, (_, position) => {
    const centre = scale * (position + 0.5);
    const first = Math.max(Math.trunc(centre - 2 * stretch + 0.5), 0);
    const length = Math.min(Math.trunc(centre + 2 * stretch + 0.5), inputs) - first;
    const raw = Array.from({ length }, (_, tap) => cubic((tap + first - centre + 0.5) * (1 / stretch)));
    const total = raw.reduce((sum, weight) => sum + weight);
    const weights = raw.map((weight) => weight / total);
    for (const weight of weights) largest = Math.max(largest, weight);
    return { first, weights };
  });
  let bits = 0;
  while (bits < 22 && Math.round(largest * 2 ** (bits + 1)) < 2 ** 15) bits++;
  const fixed = (weight: number) => Math.sign(weight) * Math.round(Math.abs(weight) * 2 ** bits);
  return {
    bits,
    taps: exact.map(({ first, weights }) => ({ first, weights: Int16Array.from(weights, fixed) })),
  };
}

/** Keys' cubic convolution kernel, with a = -0.5. */
function cubic(distance: number): number {
  const x = Math.abs(distance);
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}
