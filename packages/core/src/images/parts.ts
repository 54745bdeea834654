import type { Message } from "../contracts/chat.js";
import { InputError } from "../errors.js";
import { isJsonObject } from "../json-text.js";

/** An image among the content parts of some messages. */
export interface ImagePart {
  /** A data URI, a path or a URL. */
  readonly url: string;
  readonly detail?: string;
  /** Such as `messages[1].content[0]`. */
  readonly where: string;
}

/** The images of a conversation, in order. Throws an `InputError` for one that names no source. */
export function imagePartsOf(messages: readonly Message[], field = "messages"): ImagePart[] {
  const found: ImagePart[] = [];
  for (const [index, { content }] of messages.entries()) {
    if (!Array.isArray(content)) continue;
    for (const [place, part] of content.entries()) {
      if (part.type !== "image_url") continue;
      const where = `${field}[${index}].content[${place}]`;
      const given: unknown = part.image_url;
      if (!isJsonObject(given) || typeof given.url !== "string" || given.url === "") {
        throw new InputError(`${where}: An image needs "image_url": {"url": <a data URI or a path>}.`);
      }
      found.push({ url: given.url, detail: part.image_url.detail, where });
    }
  }
  return found;
}

/** Whether any of the messages holds an image. */
export function hasImages(messages: readonly Message[]): boolean {
  return messages.some(
    ({ content }) => Array.isArray(content) && content.some(({ type }) => type === "image_url"),
  );
}

/** The messages with other sources for their images: one for each of `imagePartsOf`. */
export function withImageUrls(messages: readonly Message[], urls: readonly string[]): readonly Message[] {
  if (urls.length === 0) return messages;
  let next = 0;
  return messages.map((message) => {
    if (!Array.isArray(message.content)) return message;
    const content = message.content.map((part) =>
      part.type === "image_url" ? { ...part, image_url: { ...part.image_url, url: urls[next++] } } : part,
    );
    return { ...message, content } as Message;
  });
}

/** The same error, which now says which image is at fault. */
export function naming({ where }: Pick<ImagePart, "where">, error: unknown): unknown {
  return error instanceof InputError ? new InputError(`${where}: ${error.message}`) : error;
}
