import type { Message } from "../contracts/chat.js";
import { InputError } from "../errors.js";
import { type ImagePart, imagePartsOf, naming } from "./parts.js";
import type { ImageProcessor } from "./processor.js";
import type { MeasuredImage, SequenceImage } from "./sequence-image.js";

/** Token ids, and the images that some of them stand for. */
export interface TokensWithImages {
  readonly tokens: number[];
  /** Absent if there are none. */
  readonly images?: readonly SequenceImage[];
}

/** The images of one conversation. A chat template writes one token for each, and this makes room for it. */
export class ConversationImages {
  /** How many more tokens the conversation has than its template writes. */
  readonly addedTokens: number = 0;
  private readonly parts: readonly ImagePart[];
  private readonly images: MeasuredImage[] = [];

  /**
   * Throws an `InputError` that names an image that cannot be used; without a processor, that is any.
   * It reads no further once `addedTokens` is past `maxTokens`.
   */
  constructor(
    messages: readonly Message[],
    private readonly processor: ImageProcessor | undefined,
    maxTokens = Number.POSITIVE_INFINITY,
  ) {
    this.parts = imagePartsOf(messages);
    for (const part of this.parts) {
      if (this.addedTokens > maxTokens) break;
      try {
        if (!processor) throw textOnly();
        this.images.push(processor.measure(part));
      } catch (error) {
        throw naming(part, error);
      }
      this.addedTokens += this.images[this.images.length - 1].length - 1;
    }
  }

  get count(): number {
    return this.parts.length;
  }

  /** Expands what the template wrote for the whole conversation, which must have a token for each image. */
  place(written: readonly number[]): TokensWithImages {
    if (this.count === 0) return { tokens: written as number[] };
    const shown = written.filter((id) => id === this.processor?.imageToken).length;
    if (shown !== this.count) {
      throw new InputError(
        `The model's chat template shows ${shown} images, but the messages have ${this.count}. ` +
          "Most templates show an image only in a user's message or a tool's result.",
      );
    }
    return this.locate({ tokens: this.expand(written) });
  }

  /** Expands what the template wrote for the conversation's first messages. */
  expand(written: readonly number[]): number[] {
    if (this.count === 0) return written as number[];
    const tokens: number[] = [];
    let next = 0;
    for (const id of written) {
      const copies = id === this.processor?.imageToken ? (this.images.at(next++)?.length ?? 1) : 1;
      for (let copy = 0; copy < copies; copy++) tokens.push(id);
    }
    return tokens;
  }

  /** Adds its images to a sequence that came from `expand`. */
  locate<Sequence extends TokensWithImages>(sequence: Sequence): Sequence {
    const images: SequenceImage[] = [];
    let end = 0;
    for (const image of this.images) {
      const start = sequence.tokens.indexOf(this.processor?.imageToken ?? -1, end);
      if (start < 0) break;
      images.push({ start, ...image });
      end = start + image.length;
    }
    return images.length > 0 ? { ...sequence, images } : sequence;
  }

  /** Decodes each image, so that a corrupt one is refused by name before any work is done. */
  async verify(signal?: AbortSignal): Promise<void> {
    for (const [index, image] of this.images.entries()) {
      signal?.throwIfAborted();
      await this.processor?.verify(image).catch((error) => {
        throw naming(this.parts[index], error);
      });
    }
  }
}

/** The error for an image that is given to a model with no vision tower. */
export function textOnly(): InputError {
  return new InputError(
    "This model reads only text, not images. " +
      "Use a vision model on a backend that runs one, or leave the image out.",
  );
}
