import { existsSync } from "node:fs";
import { mkdir } from "node:fs/promises";
import { join } from "node:path";
import { writeAtomically } from "../atomic-file.js";
import type { Message } from "../contracts/chat.js";
import { InputError } from "../errors.js";
import { digestOf, type ImageFile, readImage } from "../images/file.js";
import { imagePartsOf, withImageUrls } from "../images/parts.js";

/** In a run's folder, the images of its logged episodes, each named by its SHA-256 and its format. */
export const IMAGES_FOLDER = "images";

const UNLIMITED = { maxImageBytes: Infinity, maxImagePixels: Infinity };

/** Where a line can hold images. */
interface Line {
  readonly messages?: readonly Message[];
  readonly sequences?: readonly { readonly images?: readonly { readonly url: string }[] }[];
}

/**
 * Stores each of the episodes' images once, and gives the lines with its path from the run's folder.
 * Otherwise every sample of every epoch would repeat the file.
 */
export async function withImagesStored(runPath: string, lines: readonly object[]): Promise<object[]> {
  const store = async (url: string): Promise<string> => {
    const file = readable(url);
    if (!file) return url;
    const path = `${IMAGES_FOLDER}/${digestOf(file)}.${file.format}`;
    if (existsSync(join(runPath, path))) return path;
    await mkdir(join(runPath, IMAGES_FOLDER), { recursive: true });
    await writeAtomically(join(runPath, path), [file.bytes]);
    return path;
  };
  const paths = new Map<string, string>();
  const pathOf = (url: string) => paths.get(url) ?? url;
  const stored: object[] = [];
  for (const line of lines) {
    const { messages = [], sequences }: Line = line;
    const inMessages = imageUrlsOf(messages);
    // An earlier turn may have had an image that the last one's messages lack.
    const inSequences = sequences?.flatMap(({ images = [] }) => images.map(({ url }) => url)) ?? [];
    for (const url of [...inMessages, ...inSequences]) if (!paths.has(url)) paths.set(url, await store(url));
    stored.push({
      ...line,
      ...(inMessages.length > 0 && { messages: withImageUrls(messages, inMessages.map(pathOf)) }),
      sequences: sequences?.map((sequence) => ({
        ...sequence,
        images: sequence.images?.map((image) => ({ ...image, url: pathOf(image.url) })),
      })),
    });
  }
  return stored;
}

/** Messages with a malformed part, on which their episode failed, are logged as they are. */
function imageUrlsOf(messages: readonly Message[]): string[] {
  try {
    return imagePartsOf(messages).map(({ url }) => url);
  } catch (error) {
    if (error instanceof InputError) return [];
    throw error;
  }
}

/** An episode may have failed on this very image, and is logged all the same. */
function readable(url: string): ImageFile | undefined {
  try {
    return readImage(url, UNLIMITED);
  } catch (error) {
    if (error instanceof InputError) return undefined;
    throw error;
  }
}
