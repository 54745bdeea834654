import { setMaxListeners } from "node:events";
import type { SampledSequence } from "../batch/train-sequence.js";
import { chainToSequence } from "../batch/turn-sequences.js";
import { checkTokenIds } from "../batch/validate.js";
import type { ChatTokenizer } from "../chat/tokenizer.js";
import type { ModelHandle, SampleGroup } from "../contracts/backend.js";
import type { Message, SamplingParams } from "../contracts/chat.js";
import { InputError } from "../errors.js";
import type { TokensWithImages } from "../images/conversation-images.js";
import { imagesKey, type SequenceImage } from "../images/sequence-image.js";
import type { Timer } from "../profile/timer.js";
import { generate } from "../proxy/generate.js";
import { type RandomKey, randomKey } from "../random.js";

/** Text, to which no template is applied; token ids; or messages. */
export type Prompt = string | readonly number[] | readonly Message[];

/** One sampled reply. */
export interface RolloutSequence {
  /** Without the prompt, and with the end token if there is one. */
  readonly tokens: number[];
  readonly logprobs: number[];
  readonly text: string;
  readonly finishReason: "stop" | "length";
  /** The prompt and this reply, with loss on the reply. */
  toTrainSequence(advantage: number): SampledSequence;
}

/** One prompt's replies. */
export interface Rollout {
  readonly promptTokens: number[];
  /** The images that some of them stand for, if there are any. */
  readonly images?: readonly SequenceImage[];
  readonly sequences: RolloutSequence[];
}

/** A checked call to `rolloutBatch`. */
export interface RolloutRequest {
  /** It labels the sequences, so that they train the model that sampled them. */
  readonly role?: string;
  readonly nSamples: number;
  readonly sampling: SamplingParams;
  readonly key: RandomKey;
  readonly signal: AbortSignal;
  readonly time: Timer;
}

/** Samples replies to each prompt. If one fails, the rest are cancelled. */
export async function sampleRollouts(
  { model, tokenizer }: { model: ModelHandle; tokenizer: ChatTokenizer },
  prompts: readonly Prompt[],
  { role, nSamples, sampling, key, signal, time }: RolloutRequest,
): Promise<Rollout[]> {
  if (!Array.isArray(prompts)) throw new InputError("rolloutBatch takes an array of prompts: [prompt].");
  const encoded = time("templates and tokenizing", () =>
    prompts.map((prompt, index) => encodePrompt(prompt, `prompts[${index}]`, model, tokenizer)),
  );
  const modelId = model.id;
  const controller = new AbortController();
  const cancel = () => controller.abort(signal.reason);
  setMaxListeners(0, controller.signal);
  signal.addEventListener("abort", cancel);

  const reply = async (
    prompt: TokensWithImages,
    replyKey: RandomKey,
    group: SampleGroup,
  ): Promise<RolloutSequence> => {
    const { tokens: promptTokens, images } = prompt;
    const options = { images, group, signal: controller.signal };
    const { tokens, ...rest } = await generate(model, tokenizer, promptTokens, sampling, replyKey, options);
    return {
      tokens: tokens.map((token) => token.id),
      logprobs: tokens.map((token) => token.logprob),
      text: rest.text,
      finishReason: rest.finishReason,
      toTrainSequence: (advantage) =>
        chainToSequence([
          { modelId, role, promptTokens, images, tokens, advantage: checkAdvantage(advantage) },
        ]),
    };
  };

  // Keyed by content rather than position, so that a prompt's replies do not depend on its neighbours.
  const copies = new Map<string, number>();
  const rollouts = encoded.map(async (prompt) => {
    const { tokens, images } = prompt;
    const content = randomKey(tokens.join() + imagesKey(images)).join();
    const copy = copies.get(content) ?? 0;
    copies.set(content, copy + 1);
    const keys = Array.from({ length: nSamples }, (_, sample) => randomKey(key, content, copy, sample));
    const group = { size: nSamples };
    const sequences = await Promise.all(keys.map((replyKey) => reply(prompt, replyKey, group)));
    return { promptTokens: [...tokens], ...(images && { images }), sequences };
  });
  try {
    return await time("sampling", () => Promise.all(rollouts));
  } catch (error) {
    controller.abort(error);
    throw error;
  } finally {
    signal.removeEventListener("abort", cancel);
  }
}

/** Refuses an advantage that is not a finite number. */
export function checkAdvantage(advantage: unknown, name = "The advantage"): number {
  if (typeof advantage === "number" && Number.isFinite(advantage)) return advantage;
  const found = typeof advantage === "number" ? advantage : typeof advantage;
  throw new InputError(`${name} must be a finite number, not ${found}.`);
}

function encodePrompt(
  prompt: Prompt,
  name: string,
  model: ModelHandle,
  tokenizer: ChatTokenizer,
): TokensWithImages {
  if (typeof prompt !== "string" && !Array.isArray(prompt)) {
    throw new InputError(
      `${name} must be text, an array of token ids or an array of messages. For one prompt, pass [prompt].`,
    );
  }
  let encoded: TokensWithImages;
  try {
    if (typeof prompt === "string") encoded = { tokens: tokenizer.encode(prompt) };
    else encoded = typeof prompt[0] === "object" ? tokenizer.encodePrompt(prompt) : { tokens: [...prompt] };
  } catch (error) {
    throw error instanceof InputError ? new InputError(`${name}: ${error.message}`) : error;
  }
  const ids = encoded.tokens;
  if (ids.length === 0) throw new InputError(`${name} is empty. A prompt needs at least one token.`);
  if (ids.length >= model.contextLength) {
    throw new InputError(
      `${name} has ${ids.length} tokens, which leaves no room in the context of ${model.contextLength}.`,
    );
  }
  checkTokenIds(ids, name, model);
  return encoded;
}
