import type {
  ChatCompletionContentPartImage,
  ChatCompletionContentPartText,
} from "openai/resources/chat/completions";
import type { ImageProcessor } from "../images/processor.js";
import { isJsonObject } from "../json-text.js";
import { capped, partText, resultText } from "./result-text.js";

type Part = ChatCompletionContentPartText | ChatCompletionContentPartImage;

/**
 * What the model is shown of a tool's result: text, or for a vision model, parts if one is an image.
 * Throws if an image cannot be used, so that the call fails, and not every request after it.
 */
export async function resultContent(
  result: unknown,
  maxTextBytes: number,
  processor: ImageProcessor | undefined,
): Promise<string | Part[]> {
  const isParts = Array.isArray(result) && result.every((part) => partText(part) !== undefined);
  if (!processor || !isParts || !result.some(({ type }) => type === "image_url")) {
    return capped(resultText(result), maxTextBytes);
  }
  const parts: Part[] = [];
  let room = maxTextBytes;
  for (const part of result) {
    if (part.type === "image_url") parts.push(await imagePart(part.image_url, processor));
    else {
      const text = (parts.at(-1)?.type === "text" ? "\n" : "") + partText(part);
      // Past the limit, one mark is enough.
      if (room >= 0) parts.push({ type: "text", text: capped(text, room) });
      room -= Buffer.byteLength(text);
    }
  }
  return parts;
}

/** A path is read at once, since a tool may write its next picture over the last. */
async function imagePart(given: unknown, processor: ImageProcessor): Promise<Part> {
  const { url, detail } = isJsonObject(given) ? given : { url: given, detail: undefined };
  if (typeof url !== "string") throw new Error("the tool returned an image with no url");
  const isLow = detail === "low";
  const image = processor.measure({ url, detail: isLow ? detail : undefined });
  await processor.verify(image);
  return { type: "image_url", image_url: { url: image.url, ...(isLow && { detail }) } };
}
