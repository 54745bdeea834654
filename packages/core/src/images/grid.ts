import { InputError } from "../errors.js";

/** How many times longer than the other one side of an image may be. */
export const MOST_ELONGATION = 200;

/** What an image is fitted to. A token stands for a square of `side` pixels. */
interface GridBounds {
  readonly side: number;
  readonly minPixels: number;
  readonly maxPixels: number;
  readonly maxTokens: number;
}

/** An image's size in tokens, as `smart_resize` in transformers chooses it, and never more than `maxTokens` in all. */
export function tokenGrid(
  width: number,
  height: number,
  bounds: GridBounds,
): { rows: number; columns: number } {
  if (Math.max(width, height) > MOST_ELONGATION * Math.min(width, height)) {
    throw new InputError(
      `The image is too thin: at ${width}×${height}, one side is more than ${MOST_ELONGATION} times the other.`,
    );
  }
  const { side, maxTokens } = bounds;
  const maxPixels = Math.min(bounds.maxPixels, maxTokens * side ** 2);
  const minPixels = Math.min(bounds.minPixels, maxPixels);
  let [rows, columns] = [height, width].map((length) => roundHalfToEven(length / side));
  const pixels = rows * columns * side ** 2;
  if (pixels < minPixels) {
    const growth = Math.sqrt(minPixels / (height * width));
    [rows, columns] = [height, width].map((length) => Math.ceil((length * growth) / side));
  }
  if (pixels > maxPixels || rows * columns > maxTokens) {
    const excess = Math.sqrt((height * width) / maxPixels);
    [rows, columns] = [height, width].map((length) => Math.max(1, Math.floor(length / excess / side)));
  }
  // A side that was raised to one token can leave the other too long.
  return { rows: Math.min(rows, maxTokens), columns: Math.min(columns, maxTokens) };
}

/** Python's `round`. */
function roundHalfToEven(value: number): number {
  return value % 1 === 0.5 ? 2 * Math.round(value / 2) : Math.round(value);
}
