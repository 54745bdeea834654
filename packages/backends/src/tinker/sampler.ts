import { z } from "zod";
import { type SampledToken, type SampleRequest, UnsupportedError } from "../../../core/src/index.js";
import { type Bounds, checkRequest } from "../bounds.js";
import { isRefusal } from "./replies.js";
import type { Session } from "./session.js";
import { decodeSample, type SampleOutput } from "./wire.js";

/** How often a request is made anew because the server has lost its future. */
const MOST_ATTEMPTS = 3;

/** The reply that names a sampler. */
export const samplerSchema = z.object({ sampling_session_id: z.string() });

/** Fixed weights on a server, to sample from. */
export class Sampler {
  private requests = 0;

  constructor(
    private readonly session: Session,
    private readonly id: string,
    private readonly weightVersion: number,
  ) {}

  /** A base model's, by the server's name for it. */
  static async ofBase(session: Session, baseModel: string): Promise<Sampler> {
    const type = "create_sampling_session";
    const body = { type, session_id: session.id, ...session.nextSampler(), base_model: baseModel };
    return new Sampler(
      session,
      (await session.json({ to: type, body }, samplerSchema)).sampling_session_id,
      0,
    );
  }

  /** A whole reply, since the protocol does not stream. */
  sample(request: SampleRequest, { contextLength, vocabSize }: Bounds): Promise<SampledToken[]> {
    const { prompt, temperature, topP = 1, topK = 0, stopTokens, key } = request;
    const maxTokens = Math.min(request.maxNewTokens, contextLength - prompt.length);
    // With top-p 0 only the likeliest token is left, but servers take only a top-p above 0.
    const [top_p, top_k] = topP === 0 ? [1, 1] : [topP, topK || -1];
    const params = { max_tokens: maxTokens, seed: key[0] >>> 1, stop: stopTokens, temperature, top_p, top_k };
    const isNarrowed = temperature > 0 && (topP < 1 || topK > 0);
    const distribution = { temperature: temperature || 1, ...(isNarrowed && { hasUnknownSupport: true }) };
    const known = { forced: false, entropy: Number.NaN, weightVersion: this.weightVersion, distribution };
    return this.ask(prompt, { sampling_params: params }, ({ tokens, logprobs }) => {
      if (tokens.length === 0 || tokens.length > maxTokens || logprobs.length !== tokens.length) {
        throw new Error(
          `${tokens.length} tokens with ${logprobs.length} logprobs, for a limit of ${maxTokens}`,
        );
      }
      const foreign = tokens.find((id) => id < 0 || id >= vocabSize);
      if (foreign !== undefined) throw new Error(`it has the token ${foreign}, so its model is not this one`);
      return Array.from(tokens, (id, i) => ({ id, logprob: logprobs[i], ...known }));
    });
  }

  /** The logprob of each token after the first. */
  logprobs(tokens: readonly number[]): Promise<Float32Array> {
    const fields = { sampling_params: { max_tokens: 1, seed: 0 }, prompt_logprobs: true };
    return this.ask(tokens, fields, ({ promptLogprobs }) => {
      // Some servers keep a place for the first token, and others do not.
      const extra = promptLogprobs.length - (tokens.length - 1);
      if (extra === 0 || extra === 1) return promptLogprobs.subarray(extra);
      throw new Error(`${promptLogprobs.length} logprobs for a prompt of ${tokens.length} tokens`);
    });
  }

  private async ask<T>(
    tokens: readonly number[],
    fields: object,
    read: (output: SampleOutput) => T,
  ): Promise<T> {
    const { session } = this;
    const prompt = { chunks: [{ type: "encoded_text", tokens }] };
    for (let attempt = 1; ; attempt++) {
      const place = { sampling_session_id: this.id, seq_id: this.requests++ };
      const body = { type: "sample", ...place, num_samples: 1, prompt, ...fields };
      const future = await session.submit({ to: "asample", body });
      try {
        return await session.decoded(future, (bytes) => read(decodeSample(bytes)));
      } catch (error) {
        if (!isRefusal(error, 404, 410) || attempt === MOST_ATTEMPTS) throw error;
      }
    }
  }
}

/** Throws for a request that is bad, or that asks for more than the protocol has. */
export function checkSampleRequest(request: SampleRequest, bounds: Bounds): void {
  checkRequest(request, bounds);
  if (request.constraint && !request.constraint.optional) {
    throw unsupported("has no grammars", "response_format and a tool_choice that forces a call");
  }
  if (request.topLogprobs) throw unsupported("lists no alternatives to a token", "top_logprobs");
  if (request.images?.length) throw unsupported("takes no images", "them");
}

/** The error for something that this backend declares it cannot do. */
export function unsupported(lack: string, asked: string): UnsupportedError {
  return new UnsupportedError(`The backend "tinker" ${lack}. Leave out ${asked}, or use another backend.`);
}
