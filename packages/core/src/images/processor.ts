import { hash } from "node:crypto";
import { BoundedCache } from "../bounded-cache.js";
import type { VisionSettings } from "../contracts/images.js";
import type { ModelFiles } from "../contracts/model.js";
import { uprightSize } from "./decode.js";
import { dataUriOf, digestOf, type ImageLimits, isDataUri, readImage } from "./file.js";
import { MOST_ELONGATION, tokenGrid } from "./grid.js";
import type { ImagePart } from "./parts.js";
import { pixelsOf } from "./pixels.js";
import type { MeasuredImage } from "./sequence-image.js";
import { type ProcessorSettings, readProcessorSettings } from "./settings.js";

/** The limits on images, and the size that they are scaled down to. */
export interface ImageOptions extends ImageLimits {
  readonly maxImageTokens?: number;
}

/** A backend sets memory aside for the largest image, and a model's own limit may take gigabytes. */
const USUAL_MAX_TOKENS = 4096;
/** What OpenAI's `detail: "low"` stands for. */
const LOW_DETAIL_PIXELS = 512 * 512;
const CACHED_CHARACTERS = 2 ** 26;

/** Prepares images for one model, as its processor in `transformers` does. */
export class ImageProcessor {
  /** No image takes more tokens. */
  readonly maxTokens: number;
  private readonly side: number;
  /** So that the sequences of a group, and the turns of an episode, hold one copy of a file between them. */
  private readonly known = new BoundedCache<MeasuredImage>(
    CACHED_CHARACTERS,
    (_, { url }) => 512 + url.length,
  );

  private constructor(
    /** The token that stands for each part of an image. */
    readonly imageToken: number,
    private readonly settings: ProcessorSettings,
    readonly limits: ImageOptions,
  ) {
    const { format, minPixels, maxPixels } = settings;
    this.side = format.patchSize * format.mergeSize;
    // Rounding both sides up takes a thin image well past the least area, and perhaps past the most.
    const [least, most] = [minPixels, maxPixels].map((pixels) => pixels / this.side ** 2);
    const roundedUp = least + Math.sqrt(MOST_ELONGATION * least) + Math.sqrt(least) + 1;
    const own = Math.ceil(Math.max(most, roundedUp, Math.sqrt(MOST_ELONGATION * most)));
    this.maxTokens = Math.min(own, limits.maxImageTokens ?? USUAL_MAX_TOKENS);
  }

  /** Reads a model's settings. Throws an `InputError` if they do not suit its vision tower. */
  static async load(
    files: ModelFiles,
    vision: VisionSettings,
    options: ImageOptions,
  ): Promise<ImageProcessor> {
    return new ImageProcessor(vision.imageToken, await readProcessorSettings(files, vision), options);
  }

  /** Reads and checks an image, without decoding it. Throws an `InputError` if it cannot be used. */
  measure({ url, detail }: Pick<ImagePart, "url" | "detail">): MeasuredImage {
    const { side, maxTokens } = this;
    const { format, minPixels } = this.settings;
    const maxPixels = Math.min(this.settings.maxPixels, detail === "low" ? LOW_DETAIL_PIXELS : Infinity);
    const file = readImage(url, this.limits);
    const upright = uprightSize(file);
    const { rows, columns } = tokenGrid(upright.width, upright.height, {
      side,
      minPixels,
      maxPixels,
      maxTokens,
    });
    const [width, height] = [columns * side, rows * side];
    const digest = hash("sha256", JSON.stringify([digestOf(file), width, height, format]), "base64");
    const known = this.known.get(digest);
    if (known) return known;
    // A path's file is kept, so that training sees what sampling saw whatever becomes of it.
    const data = isDataUri(url) ? url : dataUriOf(file);
    return this.known.set(digest, { length: rows * columns, digest, width, height, format, url: data });
  }

  /** Decodes an image ahead of its use. Throws an `InputError` for damage that only decoding shows. */
  async verify(image: MeasuredImage): Promise<void> {
    await pixelsOf(image);
  }
}
