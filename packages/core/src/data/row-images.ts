import { dirname, isAbsolute, relative, resolve } from "node:path";
import type { Message } from "../contracts/chat.js";
import type { Task } from "../contracts/plugins.js";
import { InputError } from "../errors.js";
import { type ImageLimits, isDataUri, isRemote, pathOf, readImage } from "../images/file.js";
import { imagePartsOf, naming } from "../images/parts.js";
import { isJsonObject } from "../json-text.js";
import { TAUGHT_FIELDS } from "./field-names.js";
import { originOf } from "./origin.js";

/** Where a row keeps the images for parts that name none, as data sets for TRL do. */
const COLUMNS = ["images", "image"];
/** How each format but PNG begins in base64. A hosted model goes by a data URI's media type. */
const FORMAT_BY_START: Readonly<Record<string, string>> = { "/9j/": "jpeg", UklG: "webp", R0lG: "gif" };

/**
 * Gives each of a task's images the form that the `openai` client sends, with any path made absolute.
 * A relative path starts from the folder of the row's `file`.
 */
export function settleImages(task: Task, file: string): void {
  const { metadata } = task;
  const column = COLUMNS.find((name) => metadata[name] != null);
  let taken = 0;
  const settle = (messages: readonly Message[], field: string, first: number): Message[] => {
    taken = first;
    const settlePart = (part: unknown, where: string) => {
      if (!isImagePart(part)) return part;
      const own = part.image_url ?? part.image ?? part.url ?? part.path;
      const given = own ?? (column && [metadata[column]].flat()[taken++]);
      try {
        const detail = isJsonObject(given) && given.detail ? { detail: given.detail } : {};
        return { type: "image_url", image_url: { url: urlOf(given, dirname(file)), ...detail } };
      } catch (error) {
        throw naming({ where }, error);
      }
    };
    return messages.map((message, index) => {
      if (!holdsImagePart(message)) return message;
      const parts = message.content.map((part, place) =>
        settlePart(part, `${field}[${index}].content[${place}]`),
      );
      return { ...message, content: parts } as Message;
    });
  };
  if (task.messages.some(holdsImagePart)) task.messages = settle(task.messages, "messages", 0);
  const inPrompt = taken;
  let usesColumn = taken > 0;
  for (const field of TAUGHT_FIELDS) {
    const messages = metadata[field];
    if (!Array.isArray(messages) || !messages.some(holdsImagePart)) continue;
    // An answer may be a whole conversation that repeats the prompt.
    metadata[field] = settle(messages, field, messages[0]?.role === "assistant" ? inPrompt : 0);
    usesColumn ||= taken > 0;
  }
  // The messages hold them now, and a second copy would double the row.
  if (column && usesColumn) delete metadata[column];
}

/** Throws an `InputError` that names the first of a task's images that is absent, damaged or too large. */
export function checkTaskImages({ messages, metadata }: Task, limits: ImageLimits): void {
  for (const field of ["messages", ...TAUGHT_FIELDS]) {
    const list = field === "messages" ? messages : metadata[field];
    if (!Array.isArray(list)) continue;
    if (!list.some(holdsImagePart) || !list.every(isObjectWithParts)) continue;
    // A hosted model fetches a URL for itself, and any other refuses it once it is loaded.
    for (const part of imagePartsOf(list, field).filter(({ url }) => !isRemote(url))) {
      try {
        readImage(part.url, limits);
      } catch (error) {
        throw naming(part, error);
      }
    }
  }
}

/** Some JSON of a task, with its images' paths relative again, so that moving the data does not change it. */
export function withoutFolder(json: string, task: Task): string {
  const origin = json.includes('"image_url"') ? originOf(task) : undefined;
  if (!origin) return json;
  const folder = resolve(dirname(origin.file));
  return json.replace(/(?<=[{,]"url":)"(?!data:)(?:[^"\\]|\\.){1,4096}"/g, (quoted) => {
    const url: string = JSON.parse(quoted);
    return isAbsolute(url) ? JSON.stringify(relative(folder, url)) : quoted;
  });
}

/** An answer's messages are checked only by the algorithm that reads them. */
function isObjectWithParts(message: unknown): boolean {
  return isJsonObject(message) && (!Array.isArray(message.content) || message.content.every(isJsonObject));
}

function isImagePart(part: unknown): part is Record<string, unknown> {
  return isJsonObject(part) && (part.type === "image_url" || part.type === "image");
}

function holdsImagePart(message: unknown): message is { content: unknown[] } {
  return isJsonObject(message) && Array.isArray(message.content) && message.content.some(isImagePart);
}

/** `bytes` and `path` are how the `datasets` library stores an image. Parquet's bytes arrive as base64. */
function urlOf(given: unknown, folder: string): string {
  if (isJsonObject(given) && typeof given.bytes === "string") {
    return `data:image/${FORMAT_BY_START[given.bytes.slice(0, 4)] ?? "png"};base64,${given.bytes}`;
  }
  const url = isJsonObject(given) ? (given.url ?? given.path) : given;
  if (typeof url !== "string" || url === "") {
    throw new InputError('The image has no data URI or path, and the row\'s "images" has none left for it.');
  }
  return isDataUri(url) || isRemote(url) ? url : resolve(folder, pathOf(url));
}
