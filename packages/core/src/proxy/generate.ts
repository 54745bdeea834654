import { TextStream } from "../chat/text-stream.js";
import type { ChatTokenizer } from "../chat/tokenizer.js";
import type { ModelHandle, SampledToken, SampleGroup, TokenConstraint } from "../contracts/backend.js";
import type { SamplingParams } from "../contracts/chat.js";
import type { ThinkingReader } from "../contracts/chat-format.js";
import { InputError } from "../errors.js";
import { knownTokensOnly } from "../grammar/token-sets.js";
import { forBackend } from "../images/pixels.js";
import type { SequenceImage } from "../images/sequence-image.js";
import type { RandomKey } from "../random.js";

/** What `generate` takes besides the sampling settings. */
interface GenerateOptions {
  /** The prompt's. */
  readonly images?: readonly SequenceImage[];
  readonly group?: SampleGroup;
  readonly signal?: AbortSignal;
  readonly constraint?: TokenConstraint;
  readonly topLogprobs?: number;
  /** Takes the reply's thinking, which is then no part of its text. */
  readonly thinking?: ThinkingReader;
  /** The reply goes on from the prompt's text, so it keeps a space that sentencepiece would drop. */
  readonly continuesText?: boolean;
  /** Gets the text as it becomes certain, with the token that made it so. Returning true ends the reply. */
  readonly onText?: (text: string, token?: SampledToken) => boolean;
  /** Called whenever tokens arrive, before they are read. */
  readonly onTokens?: () => void;
  /** Called whenever all tokens that have arrived have been given to `onText`. */
  readonly onPause?: () => void;
}

/** One generated sequence. */
export interface Generation {
  /** Up to and including the end token, or the token that completed a stop string. */
  readonly tokens: SampledToken[];
  /** Without special tokens or the stop string. */
  readonly text: string;
  readonly finishReason: "stop" | "length";
}

/** Continues a prompt. `key` alone decides the draws: `sampling.seed` is for the caller to fold into it. */
export async function generate(
  model: ModelHandle,
  tokenizer: ChatTokenizer,
  prompt: readonly number[],
  sampling: SamplingParams,
  key: RandomKey,
  options: GenerateOptions = {},
): Promise<Generation> {
  if (prompt.length === 0) throw new InputError("The prompt is empty: it needs at least one token.");
  const room = model.contextLength - prompt.length;
  if (room < 1) {
    throw new InputError(
      `A prompt of ${prompt.length} tokens leaves no room for a reply in the model's context of ` +
        `${model.contextLength}. Shorten it.`,
    );
  }
  const stops = stopStrings(sampling.stop);
  if (stops.length > 0) tokenizer.requireText();
  // A grammar has nothing to say after its end token, so it ends a reply even with `ignoreEos`.
  const stopTokens = sampling.ignoreEos && !options.constraint ? [] : tokenizer.endTokenIds;
  const batches = model.sample({
    prompt,
    images: forBackend(options.images),
    maxNewTokens: Math.min(sampling.maxNewTokens ?? room, room),
    temperature: sampling.temperature ?? 1,
    topP: sampling.topP,
    topK: sampling.topK,
    stopTokens,
    key,
    constraint: options.constraint ?? knownTokensOnly(tokenizer, model.vocabSize),
    topLogprobs: options.topLogprobs,
    group: options.group,
    signal: options.signal,
  });

  const dropsFirstSpace = tokenizer.vocabulary.dropsFirstSpace && !options.continuesText;
  const stream = new TextStream(stops, dropsFirstSpace, options.thinking);
  const tokens: SampledToken[] = [];
  let text = "";
  let stopped = false;
  for await (const batch of batches) {
    options.onTokens?.();
    for (const token of batch) {
      tokens.push(token);
      stopped = stopTokens.includes(token.id);
      if (stopped) break;
      const piece = stream.push(tokenizer.replyBytes(token.id));
      text += piece;
      stopped = options.onText?.(piece, token) || stream.stopped;
      if (stopped) break;
    }
    if (stopped) break;
    options.onPause?.();
  }
  const rest = stream.finish(!stopped);
  if (rest) options.onText?.(rest);
  return { tokens, text: text + rest, finishReason: stopped || stream.stopped ? "stop" : "length" };
}

/** The stop strings as a list. An empty one would match anywhere, and is dropped. */
export function stopStrings(stop: SamplingParams["stop"]): string[] {
  return (typeof stop === "string" ? [stop] : (stop ?? [])).filter((text) => text !== "");
}
