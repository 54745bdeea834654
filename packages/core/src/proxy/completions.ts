import { setMaxListeners } from "node:events";
import type { ChatTokenizer, Prompt } from "../chat/tokenizer.js";
import type { ModelHandle } from "../contracts/backend.js";
import type { SamplingParams } from "../contracts/chat.js";
import type { ModelChoice } from "../contracts/plugins.js";
import { RemoteError, UnsupportedError } from "../errors.js";
import { Grammars } from "../grammar/grammars.js";
import type { ReplyConstraint } from "../grammar/thinking-constraint.js";
import { ThreadedEngine } from "../grammar/threaded-engine.js";
import type { ImageAccess } from "../images/client-images.js";
import type { ImageProcessor } from "../images/processor.js";
import { type Timer, untimed } from "../profile/timer.js";
import type { Answerer, Responder } from "./answerer.js";
import { ApiError } from "./api-error.js";
import { ChatJob } from "./chat-job.js";
import type { Exchange } from "./exchange.js";
import type { Job, Outcome } from "./job.js";
import { type ModelDirectory, modelChoiceOf, modelNameFor } from "./model-names.js";
import { Prompts } from "./prompts.js";
import type { CompletionRecord } from "./record.js";
import { type ChatRequest, type SamplingRequest, withStrictTools } from "./request.js";
import { invalid } from "./request-body.js";
import type { Endpoint } from "./session.js";
import type { TextRequest } from "./text-completions/request.js";
import { TextJob } from "./text-completions/text-job.js";

const MAX_PREPARE_SECONDS = 10;
const MAX_ALTERNATIVES = 2 ** 20;

/** The model that a proxy serves. */
export interface ServedModel extends ImageAccess {
  readonly model: ModelHandle;
  readonly tokenizer: ChatTokenizer;
  /** The name in `/v1/models` and in responses. */
  readonly modelName: string;
  /** What the names from `modelFor` reach. Without it, `model` plays every role, and none is frozen. */
  readonly models?: ModelDirectory;
  /** How long a client of `serve` may keep a thread busy with one prompt or one schema. */
  readonly maxPrepareSeconds?: number;
  readonly onWarning?: (message: string) => void;
  readonly time?: Timer;
}

/** Answers requests from a model in this process: prompt, admission, grammar, sampling and record. */
export class Completions implements Answerer {
  /** An episode's requests are the user's own, and a time limit would make a run depend on the machine. */
  private readonly episodeGrammars: Grammars;
  private readonly clientGrammars: Grammars;
  private readonly prompts: Prompts;
  private readonly time: Timer;
  private warnedOfSampling = false;

  constructor(private readonly served: ServedModel) {
    const { tokenizer, model, maxPrepareSeconds = MAX_PREPARE_SECONDS } = served;
    this.episodeGrammars = new Grammars(tokenizer, model.vocabSize);
    this.clientGrammars = new Grammars(
      tokenizer,
      model.vocabSize,
      (tokens) => new ThreadedEngine(tokens, maxPrepareSeconds),
    );
    this.time = served.time ?? untimed;
    this.prompts = new Prompts(served, maxPrepareSeconds, this.time);
  }

  get maxRunningRequests(): number {
    return this.served.model.maxRunningRequests;
  }

  get imageProcessor(): ImageProcessor | undefined {
    return this.served.tokenizer.imageProcessor;
  }

  requireText(): void {
    this.served.tokenizer.requireText();
  }

  answer(endpoint: Endpoint, asked: ChatRequest, responder: Responder): Promise<void> {
    return this.time("rollout", async () => {
      const { signal } = responder.cancel;
      // In an episode, a call that the model chose to make is its own to get right, and to learn from.
      const request = endpoint.lease
        ? withStrictTools(await this.prompts.withImageData(asked, signal))
        : asked;
      const { prompt, images } = endpoint.lease
        ? await this.prompts.forClient(endpoint, request, signal)
        : this.prompts.forEpisode(endpoint, request);
      const { top_logprobs = 0 } = request.parameters;
      this.checkAlternatives(endpoint, request, "top_logprobs", top_logprobs);
      await this.run(endpoint, request, prompt.digest, responder.cancel, async (job) => {
        // Once the request has its place, so that a slow decoding cannot change the order of the turns.
        await images?.verify(signal).catch((error) => {
          throw ApiError.from(error, "messages");
        });
        const constraints = await this.constraintsFor(endpoint, request, prompt, signal);
        try {
          const chat = new ChatJob(job, request, this.served.tokenizer, responder, this.time);
          return await chat.run(prompt, constraints);
        } finally {
          for (const constraint of constraints) constraint.dispose();
        }
      });
    });
  }

  continueText(endpoint: Endpoint, request: TextRequest, exchange: Exchange): Promise<void> {
    const { tokenizer } = this.served;
    const { seed } = request.parameters;
    return this.time("rollout", async () => {
      this.checkAlternatives(endpoint, request, "logprobs", request.logprobs ?? 0);
      const prompts = await this.prompts.forText(endpoint, request, exchange.cancel.signal);
      // Each prompt's own digest goes into its draws, so with a seed the rest of the list has no say in them.
      const alone = seed !== undefined && !endpoint.settings.training;
      const digest = alone ? "text" : prompts.map((prompt) => prompt.digest).join();
      await this.run(endpoint, request, digest, exchange.cancel, (job) =>
        new TextJob(job, request, tokenizer, exchange).run(prompts),
      );
    });
  }

  close(): void {
    this.episodeGrammars.close();
    this.clientGrammars.close();
    this.prompts.close();
  }

  /** Holds a request's place in its endpoint while `sample` works, and delivers the outcome. */
  private async run(
    endpoint: Endpoint,
    request: SamplingRequest,
    digest: string,
    cancel: AbortController,
    sample: (job: Job) => Promise<Outcome>,
  ): Promise<void> {
    const sampling = this.samplingFor(endpoint, request);
    const { lease } = endpoint;
    const { context } = this.prompts.boundsOf(endpoint);
    const speaker = lease ? {} : modelChoiceOf(this.served.modelName, request.parameters.model);
    // Two roles with one prompt draw apart, whichever asks first. The model's path has no say in a draw.
    const ticket = endpoint.admit(modelNameFor(digest, speaker), request);
    let delivered: readonly CompletionRecord[] | undefined;
    try {
      const model = lease?.model ?? (await this.modelOf(speaker));
      const head = {
        id: ticket.responseId,
        created: Math.floor(Date.now() / 1000),
        model: lease?.name ?? modelNameFor(this.served.modelName, speaker),
        system_fingerprint: lease?.fingerprint,
      };
      // Every choice listens to the one signal, which Node would report as a leak.
      setMaxListeners(0, cancel.signal);
      const { group } = endpoint.settings;
      const { records, respond } = await sample({ ticket, speaker, model, sampling, group, context, head });
      cancel.signal.throwIfAborted();
      if (ticket.beforeEnd) await ticket.beforeEnd(records);
      respond();
      // A request that only scored its prompts is no turn of an episode.
      if (sampling.maxNewTokens === 0 && !lease) return;
      delivered = records;
      endpoint.ranOutOfContext ||= records.some(
        (it) => it.finishReason === "length" && it.promptTokens.length + it.tokens.length >= context,
      );
    } catch (error) {
      // One choice has failed, and the others must not go on computing.
      cancel.abort(error);
      if (error instanceof RemoteError || error instanceof UnsupportedError) endpoint.modelFailure ??= error;
      throw error;
    } finally {
      ticket.settle(delivered);
    }
  }

  private async modelOf(speaker: ModelChoice): Promise<ModelHandle> {
    const { model, models } = this.served;
    if (models && (speaker.frozen || speaker.role)) return models.find(speaker);
    if (speaker.frozen) throw new ApiError(404, "model_not_found", "There is no frozen model here.", "model");
    return model;
  }

  /** A response is held whole until its end, so one request must not be able to fill the memory. */
  private checkAlternatives(
    endpoint: Endpoint,
    request: SamplingRequest,
    param: string,
    count: number,
  ): void {
    const { n = 1 } = request.parameters;
    if (!endpoint.lease || n === 1) return;
    const { context } = this.prompts.boundsOf(endpoint);
    const { maxNewTokens = context } = endpoint.samplingFor(request).sampling;
    if (n * Math.min(maxNewTokens, context) * count <= MAX_ALTERNATIVES) return;
    throw invalid(
      param,
      `it could list more than ${MAX_ALTERNATIVES} alternatives, so lower max_tokens or n`,
    );
  }

  private samplingFor(endpoint: Endpoint, request: SamplingRequest): SamplingParams {
    const { sampling, overruled } = endpoint.samplingFor(request);
    if (overruled && !this.warnedOfSampling) {
      this.warnedOfSampling = true;
      this.served.onWarning?.(
        "The agent asked for its own temperature, top_p or top_k. Training uses the run's instead " +
          `(temperature ${sampling.temperature}); set them with --temperature, --top-p and --top-k.`,
      );
    }
    return sampling;
  }

  private async constraintsFor(
    endpoint: Endpoint,
    { shape, parameters }: ChatRequest,
    { thinking }: Prompt,
    signal: AbortSignal,
  ): Promise<ReplyConstraint[]> {
    if (!shape) return [];
    const grammars = endpoint.lease ? this.clientGrammars : this.episodeGrammars;
    try {
      return await this.time("grammars", () =>
        grammars.constraints(shape, parameters.n ?? 1, thinking, signal),
      );
    } catch (error) {
      throw ApiError.from(error, shape.schema ? "response_format" : "tools");
    }
  }
}
