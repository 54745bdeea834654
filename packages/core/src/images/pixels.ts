import { BoundedCache } from "../bounded-cache.js";
import { Slots } from "../concurrency/slots.js";
import type { PlacedImage } from "../contracts/images.js";
import { eachRow } from "../each-row.js";
import { decode, type Raster } from "./decode.js";
import { dataOf } from "./file.js";
import { readHeader } from "./header.js";
import { resample } from "./resample.js";
import type { MeasuredImage, PatchFormat, SequenceImage } from "./sequence-image.js";

const CACHED_BYTES = 2 ** 27;
/** An image at the default limit takes half a GiB until it has been scaled. */
const decoders = new Slots(2);
const scaled = new BoundedCache<Raster>(CACHED_BYTES, (_, { data }) => 1024 + data.length);
const underWay = new Map<string, Promise<Raster>>();

/** The images as a backend takes them. Each is decoded only if the backend asks for its patches. */
export function forBackend(images: readonly SequenceImage[] | undefined): PlacedImage[] | undefined {
  return images?.map((image) => {
    const { start, digest, width, height, format } = image;
    const grid = { rows: height / format.patchSize, columns: width / format.patchSize };
    return { start, image: { digest, grid, patches: async () => patchesOf(await pixelsOf(image), format) } };
  });
}

/** The image at the size that the model sees. Throws an `InputError` if it cannot be decoded. */
export async function pixelsOf({ digest, url, width, height }: MeasuredImage): Promise<Raster> {
  const known = scaled.get(digest) ?? underWay.get(digest);
  if (known) return known;
  const work = decoders.run(0, async () => {
    const bytes = dataOf(url);
    return scaled.set(digest, await resample(await decode(bytes, readHeader(bytes)), width, height));
  });
  underWay.set(digest, work);
  return work.finally(() => underWay.delete(digest));
}

/** See `ModelImage.patches` for the order. */
async function patchesOf({ data, width, height }: Raster, format: PatchFormat): Promise<Float32Array> {
  const { patchSize, mergeSize, temporalPatchSize: frames, mean, std } = format;
  const levels = mean.map((_, c) =>
    Float32Array.from({ length: 256 }, (_, x) => Math.fround(x - mean[c]) / std[c]),
  );
  const patches = new Float32Array(data.length * frames);
  let to = 0;
  const addPatch = (top: number, left: number) => {
    for (let channel = 0; channel < 3; channel++) {
      const level = levels[channel];
      for (let row = 0; row < frames * patchSize; row++) {
        const from = 3 * ((top + (row % patchSize)) * width + left) + channel;
        for (let x = 0; x < patchSize; x++) patches[to++] = level[data[from + 3 * x]];
      }
    }
  };
  const side = patchSize * mergeSize;
  await eachRow(height / side, (tokenRow) => {
    for (let left = 0; left < width; left += side) {
      for (let y = 0; y < side; y += patchSize) {
        for (let x = 0; x < side; x += patchSize) addPatch(tokenRow * side + y, left + x);
      }
    }
  });
  return patches;
}
