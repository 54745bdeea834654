/** How a model takes images. `ModelGraph.vision` has these. */
export interface VisionSettings {
  /** The token that stands in a sequence for each part of an image. Outside an image, it is plain text. */
  readonly imageToken: number;
  /** The side of a patch, in pixels. */
  readonly patchSize: number;
  /** One token stands for a square of patches with this side. */
  readonly mergeSize: number;
  /** The frames in a patch. A still image repeats its one frame. */
  readonly temporalPatchSize: number;
  readonly channels: number;
  /**
   * The family's values for what its image processor's file leaves out, and for a model that has no such
   * file. Without them, the file must state the areas, the mean and the deviation.
   */
  readonly processorDefaults?: Readonly<
    Record<
      "unstated" | "withoutFile",
      {
        /** An image is scaled until its area lies between these. */
        readonly minPixels: number;
        readonly maxPixels: number;
        /** For red, green and blue, on a scale from 0 to 1. */
        readonly mean: readonly number[];
        readonly std: readonly number[];
      }
    >
  >;
}

/** An image as a vision tower takes it. */
export interface ModelImage {
  /** A collision-resistant hash. Images with one digest and one grid must have the same patches. */
  readonly digest: string;
  /** In patches. Both are multiples of `mergeSize`, and the image takes `rows * columns / mergeSize²` tokens. */
  readonly grid: { readonly rows: number; readonly columns: number };
  /**
   * The normalised pixels, as `pixel_values` in transformers: token by token in reading order, then each token's
   * patches in reading order, each as `[channels, temporalPatchSize, patchSize, patchSize]`.
   * A backend calls it whenever it must encode the image, which may be never or more than once.
   */
  patches(): Promise<Float32Array>;
}

/** An image in a sequence, where each of its tokens is `imageToken`. */
export interface PlacedImage {
  /** The index of its first token. */
  readonly start: number;
  readonly image: ModelImage;
}
