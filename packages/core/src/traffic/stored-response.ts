// These types are the format, which docs/traffic-format.md describes. They are spelled out, so that a change
// to the types in memory fails to compile instead of changing what old stores mean.
import type { TemplateSettings } from "../chat/reasoning-mode.js";
import type { Message, ToolDefinition } from "../contracts/chat.js";
import type { Reply } from "../proxy/record.js";

/** The most that a response's body may decompress to. */
export const MOST_PLAIN_BYTES = 2 ** 30;

/** The JSON of a feedback record's body. */
export interface StoredFeedback {
  readonly reward: number;
}

/** The fields of a choice that are stored as they are. */
interface StoredRecord {
  readonly id: string;
  readonly choice: number;
  readonly modelId: string;
  readonly tools?: readonly ToolDefinition[];
  readonly toolsJson?: string;
  readonly template?: TemplateSettings;
  readonly reply: Reply;
  readonly reasoningTokens?: number;
  readonly finishReason: "stop" | "length" | "tool_calls";
}

/** An image in a prompt. Its file is the data URI of the image that has the same place in the messages. */
interface StoredImage {
  readonly start: number;
  readonly length: number;
  readonly digest: string;
  readonly width: number;
  readonly height: number;
  readonly format: {
    readonly patchSize: number;
    readonly mergeSize: number;
    readonly temporalPatchSize: number;
    readonly mean: readonly number[];
    readonly std: readonly number[];
  };
}

/** A value and how many times in a row it comes. */
export type Run<Value> = [value: Value, count: number];

/** How a token was chosen: its weight version, whether it was forced, and its temperature if it has one. */
export type Draw = [weightVersion: number, forced: boolean, temperature: number | null];

/** What a choice shares with the one that it builds on, which is in the same episode and segment. */
interface SharedPrefix {
  readonly serial: number;
  /** How many of that one's prompt and generated ids this prompt starts with. */
  readonly tokens: number;
  readonly messages: number;
  /** Whether `tools` and `toolsJson` are that one's. */
  readonly tools: boolean;
}

/** A choice in a record's JSON. */
export interface StoredChoice {
  /** Tells it from the segment's other choices. */
  readonly serial: number;
  readonly shared?: SharedPrefix;
  readonly record: StoredRecord;
  /** Those that follow the shared ones. */
  readonly messages: readonly Message[];
  readonly prompt: readonly number[];
  /** All of the prompt's, with the shared ones. */
  readonly images?: readonly StoredImage[];
  readonly ids: readonly number[];
  readonly draws: readonly Run<Draw>[];
  /** Each token's entry in `sets`, or -1. */
  readonly supports: readonly Run<number>[];
  /** For each distinct set, its length in the binary part, or `-1 - i` for entry `i` of the shared choice. */
  readonly sets: readonly number[];
  /** The width of each logprob and entropy in the binary part. */
  readonly floatBytes: 4 | 8;
}

/**
 * A record's JSON. A body is the Brotli stream of this text's length as a uint32, the text, and then for each
 * choice its logprobs, its entropies and its new sets.
 */
export interface StoredResponse {
  readonly id: string;
  readonly episodeId?: string;
  readonly model: string;
  readonly fingerprint: string;
  readonly weightVersion: number;
  readonly tokenizer: string;
  readonly choices: readonly StoredChoice[];
}
