import { eachRow } from "../each-row.js";
import { InputError, messageOf } from "../errors.js";
import type { ImageHeader } from "./header.js";

/** Rows of pixels, each as three bytes: red, green and blue. */
export interface Raster {
  readonly width: number;
  readonly height: number;
  readonly data: Uint8Array | Uint8ClampedArray;
}

/** For each EXIF orientation: whether to mirror left and right, and then how far to turn clockwise. */
const UPRIGHT: readonly (readonly [mirror: boolean, degrees: number])[] = [
  [false, 0],
  [true, 0],
  [false, 180],
  [true, 180],
  [true, 270],
  [false, 90],
  [true, 90],
  [false, 270],
];

/** The size at which an image is shown. */
export function uprightSize({ width, height, orientation }: ImageHeader): { width: number; height: number } {
  return orientation > 4 ? { width: height, height: width } : { width, height };
}

/** The first frame, upright and over white. A colour profile is ignored, as in transformers. */
export async function decode(bytes: Buffer, header: ImageHeader): Promise<Raster> {
  const { default: sharp } = await import("sharp").catch((error) => {
    throw new Error(`Images need the package sharp, which did not load: ${messageOf(error)}`);
  });
  const { width, height } = uprightSize(header);
  const corrupt = (reason: string) =>
    new InputError(`The image is a ${header.format.toUpperCase()} file that is corrupt (${reason}).`);
  const [mirror, degrees] = UPRIGHT[header.orientation - 1];
  const { data, info } = await sharp(bytes, {
    failOn: "error",
    ignoreIcc: true,
    limitInputPixels: width * height,
  })
    .flop(mirror)
    .rotate(degrees)
    .toColourspace("srgb")
    .raw()
    .toBuffer({ resolveWithObject: true })
    .catch((error) => {
      throw corrupt(messageOf(error).split("\n")[0].trim());
    });
  const isWhole = info.width === width && info.height === height;
  const isFrame = header.format === "gif" && info.width <= width && info.height <= height;
  if (!isWhole && !isFrame) throw corrupt("it is not of the size that it states");
  const pixels = isWhole ? data : onCanvas(data, info.width * info.channels, width * info.channels, height);
  return { width, height, data: info.channels === 4 ? await overWhite(pixels, width, height) : pixels };
}

/**
 * The decoder distrusts a GIF's canvas if it is large or the size of a screen, and cuts it down to the first
 * frame. This adds the zeros that it leaves around a frame on any other canvas.
 */
function onCanvas(frame: Buffer, frameRowBytes: number, rowBytes: number, height: number): Buffer {
  const canvas = Buffer.alloc(rowBytes * height);
  for (let row = 0; row * frameRowBytes < frame.length; row++) {
    frame.copy(canvas, row * rowBytes, row * frameRowBytes, (row + 1) * frameRowBytes);
  }
  return canvas;
}

/** The decoder's own flattening rounds down, where Pillow's rounds to the nearest. */
async function overWhite(rgba: Uint8Array, width: number, height: number): Promise<Uint8ClampedArray> {
  const rgb = new Uint8ClampedArray(3 * width * height);
  await eachRow(height, (row) => {
    for (let pixel = row * width; pixel < (row + 1) * width; pixel++) {
      const opacity = rgba[4 * pixel + 3] / 255;
      for (let c = 0; c < 3; c++) rgb[3 * pixel + c] = 255 - (255 - rgba[4 * pixel + c]) * opacity;
    }
  });
  return rgb;
}
