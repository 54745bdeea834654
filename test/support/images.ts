import { readFileSync } from "node:fs";
import type {
  ChatCompletionContentPart,
  ChatCompletionContentPartImage,
} from "openai/resources/chat/completions";
import { ChatTokenizer, type ChatTokenizerOptions } from "../../packages/core/src/chat/tokenizer.js";
import { processorDefaults } from "../../packages/models/src/qwen3-vl-tower.js";
import { CHAT_TEMPLATE } from "../../packages/models/src/tiny/template.js";
import { buildTokenizer } from "../../packages/models/src/tiny/tokenizer.js";
import { tokenizerFiles } from "./tokenizers.js";

/** What `test/oracle/images.py` wrote. */
export const IMAGE_FIXTURE: {
  settings: object;
  cases: { name: string; url: string; grid: [number, number]; sha256: string }[];
  sizes: number[][];
} = JSON.parse(readFileSync(new URL("../fixtures/images.json", import.meta.url), "utf8"));

/** One of the fixture's images, as a data URI. */
export function imageUrl(name: string): string {
  return IMAGE_FIXTURE.cases.find((image) => image.name === name)?.url ?? "";
}

/** Two different images of 2 × 3 tokens. */
export const [ONE, OTHER] = ["kept at its size", "scaled along one side"].map(imageUrl);

/** The file in a data URI. */
export function fileOf(url: string): Buffer {
  return Buffer.from(url.split(",")[1], "base64");
}

/** A file as a data URI. */
export function uriOf(bytes: Buffer): string {
  return `data:image/png;base64,${bytes.toString("base64")}`;
}

/** A JPEG that has a size and an end, but no channels. Only decoding shows that. */
export const UNDECODABLE = uriOf(Buffer.from("ffd8ffc00008080001000100ffda0002ffd9", "hex"));

/** An image as a content part. */
export function imagePart(url: string): ChatCompletionContentPartImage {
  return { type: "image_url", image_url: { url } };
}

/** A user's message that asks about some images. */
export function showing(...urls: string[]): { role: "user"; content: ChatCompletionContentPart[] } {
  return { role: "user", content: [...urls.map(imagePart), { type: "text", text: "What?" }] };
}

const { tokenizer: definition, vocabSize } = buildTokenizer();
/** The id of `<|image_pad|>`. */
export const IMAGE_TOKEN = vocabSize;

/** `tiny`'s tokenizer with an image token, and a template that puts images in brackets, but not the system's. */
export function visionTokenizer(
  options: ChatTokenizerOptions = {},
  changes: Record<string, string | undefined> = {},
): Promise<ChatTokenizer> {
  const { added_tokens } = definition as { added_tokens: object[] };
  const pad = { id: IMAGE_TOKEN, content: "<|image_pad|>", special: true };
  const show = `{%- macro show(content) -%}{%- if content is string -%}{{ content }}{%- else -%}
    {%- for part in content -%}{{ "[<|image_pad|>]" if part.type == "image" else part.text }}{%- endfor -%}
    {%- endif -%}{%- endmacro -%}`;
  const files = tokenizerFiles("tiny", {
    "tokenizer.json": JSON.stringify({ ...definition, added_tokens: [...added_tokens, pad] }),
    "chat_template.jinja": show + CHAT_TEMPLATE.replace("(message.content or '')", "show(message.content)"),
    "preprocessor_config.json": JSON.stringify(IMAGE_FIXTURE.settings),
    ...changes,
  });
  const vision = {
    imageToken: IMAGE_TOKEN,
    patchSize: 4,
    mergeSize: 2,
    temporalPatchSize: 2,
    channels: 3,
    processorDefaults,
  };
  return ChatTokenizer.load(files, { vision, ...options });
}
