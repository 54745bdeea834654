import type { VisionSettings } from "../contracts/images.js";

/** How pixels become a vision tower's input. A channel's byte `x` becomes `(x - mean) / std`. */
export interface PatchFormat extends Pick<VisionSettings, "patchSize" | "mergeSize" | "temporalPatchSize"> {
  readonly mean: readonly number[];
  readonly std: readonly number[];
}

/** An image in a sequence of tokens. It is plain data, and holds all that its pixels are made from. */
export interface SequenceImage {
  /** The index of its first token, and how many it has. */
  readonly start: number;
  readonly length: number;
  /** A hash of the file, the size and the format. Images with one digest have the same pixels. */
  readonly digest: string;
  /** The size that it is scaled to, in pixels. */
  readonly width: number;
  readonly height: number;
  readonly format: PatchFormat;
  /** The file, as a data URI. */
  readonly url: string;
}

/** An image that has no place in a sequence yet. */
export type MeasuredImage = Omit<SequenceImage, "start">;

type Images = readonly SequenceImage[] | undefined;

/** Whether two sequences have the same images in the same places, among their first `tokens` tokens. */
export function sameImages(a: Images, b: Images, tokens = Number.POSITIVE_INFINITY): boolean {
  if (a === b) return true;
  const [first, second] = [a, b].map((images = []) => images.filter(({ start }) => start < tokens));
  return (
    first.length === second.length &&
    first.every(({ start, digest }, i) => start === second[i].start && digest === second[i].digest)
  );
}

/** Text that tells prompts with equal tokens apart. It is empty without images. */
export function imagesKey(images: Images): string {
  return images?.map(({ digest }) => ` ${digest}`).join("") ?? "";
}
