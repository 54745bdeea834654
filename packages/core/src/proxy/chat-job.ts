import type { ChatCompletion, ChatCompletionChunk } from "openai/resources/chat/completions";
import type { ChatTokenizer, Prompt } from "../chat/tokenizer.js";
import type { TokenConstraint } from "../contracts/backend.js";
import { type Timer, untimed } from "../profile/timer.js";
import { randomKey } from "../random.js";
import type { Responder } from "./answerer.js";
import { ChoiceBuilder } from "./choice.js";
import { generate } from "./generate.js";
import type { Job, Outcome } from "./job.js";
import { type CompletionRecord, usageOf } from "./record.js";
import type { ChatRequest } from "./request.js";

interface SampledChoice {
  readonly record: CompletionRecord;
  readonly logprobs: ChatCompletion.Choice["logprobs"];
}

/** Samples one chat completion's choices, and streams them if that was asked for. */
export class ChatJob {
  constructor(
    private readonly job: Job,
    private readonly request: ChatRequest,
    private readonly tokenizer: ChatTokenizer,
    private readonly responder: Responder,
    private readonly time: Timer,
  ) {}

  /** `constraints` has one for each choice, or none. */
  async run(prompt: Prompt, constraints: readonly TokenConstraint[]): Promise<Outcome> {
    const { stream = false, n = 1 } = this.request.parameters;
    this.responder.cancel.signal.throwIfAborted();
    this.responder.accept(stream);
    const choices = await Promise.all(
      Array.from({ length: n }, (_, index) => this.sampleChoice(prompt, index, constraints.at(index))),
    );
    return { records: choices.map(({ record }) => record), respond: () => this.respond(choices) };
  }

  private async sampleChoice(
    prompt: Prompt,
    index: number,
    constraint: TokenConstraint | undefined,
  ): Promise<SampledChoice> {
    const { request, tokenizer } = this;
    const { ticket, model, speaker, context } = this.job;
    const key = randomKey(ticket.key, index);
    const modelId = model.id;
    const thinking = tokenizer.thinkingReader(prompt.thinking);
    const builder = new ChoiceBuilder(tokenizer, request, index, key, thinking);
    const flush = () => {
      const delta = request.parameters.stream && builder.takeDelta();
      if (delta) this.sendChunk([delta]);
    };
    // The role goes alone: the official client counts the logprobs of a choice's first chunk twice.
    flush();
    const sampling = { ...this.job.sampling };
    sampling.maxNewTokens = Math.min(sampling.maxNewTokens ?? context, context - prompt.tokens.length);
    // A reply that must be calls has no text to stop in, and a stop string could only break a call.
    if (request.shape && !request.shape.schema && !request.shape.optional) sampling.stop = undefined;
    const options = {
      images: prompt.images,
      group: this.job.group,
      signal: this.responder.cancel.signal,
      constraint: constraint && timed(constraint, this.time),
      topLogprobs: request.parameters.top_logprobs || undefined,
      thinking,
      onText: builder.push,
      onTokens: ticket.onTokens,
      onPause: flush,
    };
    const generation = await this.time("sampling", () =>
      generate(model, tokenizer, prompt.tokens, sampling, key, options),
    );
    const { message, finishReason } = builder.finish(generation.finishReason);
    flush();
    const record = {
      id: ticket.responseId,
      choice: index,
      modelId,
      ...speaker,
      messages: request.messages,
      tools: request.tools?.definitions,
      toolsJson: request.tools?.json,
      template: request.template,
      reply: message,
      promptTokens: prompt.tokens,
      ...(prompt.images && { images: prompt.images }),
      tokens: generation.tokens,
      reasoningTokens: prompt.thinking === "none" ? undefined : thinking.pushes,
      finishReason,
    };
    return { record, logprobs: builder.logprobs ? { content: builder.logprobs, refusal: null } : null };
  }

  private respond(choices: readonly SampledChoice[]): void {
    const { stream, stream_options } = this.request.parameters;
    const usage = usageOf(choices.map(({ record }) => record));
    if (stream) {
      // Finish reasons wait for the last choice, so that a client that has seen one can rely on the record.
      for (const { record } of choices) {
        const finish_reason = record.finishReason;
        this.sendChunk([{ index: record.choice, delta: {}, logprobs: null, finish_reason }]);
      }
      if (stream_options?.include_usage) this.sendChunk([], usage);
      this.responder.endEvents();
      return;
    }
    this.responder.sendJson({
      ...this.job.head,
      object: "chat.completion",
      choices: choices.map(({ record, logprobs }) => ({
        index: record.choice,
        message: record.reply,
        logprobs,
        finish_reason: record.finishReason,
      })),
      usage,
    });
  }

  private sendChunk(choices: ChatCompletionChunk.Choice[], usage?: ChatCompletion["usage"]): void {
    this.responder.sendEvent({
      ...this.job.head,
      object: "chat.completion.chunk",
      choices,
      usage: usage ?? (this.request.parameters.stream_options?.include_usage ? null : undefined),
    });
  }
}

function timed(constraint: TokenConstraint, time: Timer): TokenConstraint {
  if (time === untimed) return constraint;
  return { next: () => time("grammars", () => constraint.next()), accept: (id) => constraint.accept(id) };
}
