import { InputError, type MaskedSequence, type SampleRequest } from "../../core/src/index.js";
import type { ImageBounds } from "./engine/image-layout.js";

/** `kMostTopLogprobs` in native/engine/head.cpp. */
const MOST_TOP_LOGPROBS = 1024;

/** What a model can take. */
export interface Bounds {
  readonly vocabSize: number;
  readonly contextLength: number;
  /** It is absent if the model takes only text. */
  readonly vision?: ImageBounds;
}

/** Throws unless every token is in the vocabulary. A typed array would silently round or wrap the rest. */
export function checkTokens(tokens: readonly number[], { vocabSize }: Bounds, owner: string): void {
  for (const token of tokens) {
    if (!(Number.isInteger(token) && token >= 0 && token < vocabSize)) {
      throw new InputError(`${owner} has the token ${token}, but ids run from 0 to ${vocabSize - 1}.`);
    }
  }
}

/** A bad request must fail alone, before it can share a pass with others. */
export function checkRequest(request: SampleRequest, bounds: Bounds): void {
  const { prompt, maxNewTokens, temperature, topP = 1, topK = 0, topLogprobs = 0 } = request;
  const demand = (holds: boolean, message: string): void => {
    if (!holds) throw new InputError(message);
  };
  demand(prompt.length > 0, "A prompt needs at least one token.");
  demand(
    prompt.length < bounds.contextLength,
    `A prompt of ${prompt.length} tokens leaves no room in the context of ${bounds.contextLength}.`,
  );
  checkTokens(prompt, bounds, "The prompt");
  demand(maxNewTokens >= 1 && Math.floor(maxNewTokens) === maxNewTokens, "maxNewTokens must be 1 or more.");
  demand(temperature >= 0 && temperature <= 1e30, "The temperature must be finite, and 0 or more.");
  demand(topP >= 0 && topP <= 1, "topP must be from 0 to 1.");
  demand(Number.isInteger(topK) && topK >= 0, "topK must be a whole number, 0 or more.");
  demand(
    Number.isInteger(topLogprobs) && topLogprobs >= 0 && topLogprobs <= MOST_TOP_LOGPROBS,
    `topLogprobs must be a whole number from 0 to ${MOST_TOP_LOGPROBS}.`,
  );
}

/** Throws unless a sequence's tokens and mask suit the model. */
export function checkSequence({ tokens, promptMask }: MaskedSequence, bounds: Bounds, name: string): void {
  if (promptMask.length !== tokens.length) {
    throw new InputError(`${name} has ${tokens.length} tokens, but a mask of ${promptMask.length}.`);
  }
  if (promptMask[0] === false)
    throw new InputError(`${name} has a loss on its first token, which nothing predicts.`);
  if (tokens.length > bounds.contextLength) {
    throw new InputError(`${name} has ${tokens.length} tokens, past the context of ${bounds.contextLength}.`);
  }
  checkTokens(tokens, bounds, name);
}
