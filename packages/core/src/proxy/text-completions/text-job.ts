import type { CompletionUsage } from "openai/resources/completions";
import type { ChatTokenizer } from "../../chat/tokenizer.js";
import { randomKey } from "../../random.js";
import type { Exchange } from "../exchange.js";
import { generate } from "../generate.js";
import type { Job, Outcome } from "../job.js";
import { type CompletionRecord, idStem, usageOf } from "../record.js";
import { type ScoredToken, scorePrompt } from "./prompt-scores.js";
import type { TextPrompt } from "./prompts.js";
import type { TextRequest } from "./request.js";
import { type TextChoice, TextChoiceBuilder } from "./text-choice.js";

/** Answers one request to `/v1/completions`. A prompt's choices follow one another, in the prompts' order. */
export class TextJob {
  constructor(
    private readonly job: Job,
    private readonly request: TextRequest,
    private readonly tokenizer: ChatTokenizer,
    private readonly exchange: Exchange,
  ) {}

  async run(prompts: readonly TextPrompt[]): Promise<Outcome> {
    const { choicesPerPrompt, echo, logprobs, parameters } = this.request;
    const { signal } = this.exchange.cancel;
    this.exchange.accept(parameters.stream ?? false);
    // One prompt is scored at a time, so that a long list takes no more of the model than one client's share.
    const scores: ScoredToken[][] = [];
    if (echo && logprobs !== undefined) {
      for (const { tokens } of prompts)
        scores.push(await scorePrompt(this.job.model, tokens, logprobs, signal));
    }
    const earlier = new Map<string, number>();
    const sampling = prompts.flatMap((prompt, position) =>
      Array.from({ length: choicesPerPrompt }, (_, i) => {
        const repeat = earlier.get(prompt.digest) ?? 0;
        earlier.set(prompt.digest, repeat + 1);
        return this.sampleChoice(prompt, position * choicesPerPrompt + i, repeat, scores[position]);
      }),
    );
    const choices = await Promise.all(sampling);
    const records = choices.map(({ record }) => record);
    return {
      records,
      respond: () =>
        this.respond(
          choices.map(({ rest }) => rest),
          usageOf(records),
        ),
    };
  }

  private async sampleChoice(
    prompt: TextPrompt,
    index: number,
    repeat: number,
    scored: readonly ScoredToken[] | undefined,
  ): Promise<{ record: CompletionRecord; rest: TextChoice }> {
    const { model, ticket, sampling, context, speaker } = this.job;
    const { echo, logprobs, parameters } = this.request;
    const builder = new TextChoiceBuilder(this.tokenizer.vocabulary, prompt, index, logprobs !== undefined);
    const flush = () => {
      if (parameters.stream && builder.hasNews) this.exchange.sendEvent(this.describe([builder.take()]));
    };
    if (echo) builder.echo(scored);
    flush();
    const maxNewTokens = Math.min(sampling.maxNewTokens ?? context, context - prompt.tokens.length);
    const key = randomKey(ticket.key, prompt.digest, repeat);
    const { tokens, text, finishReason } =
      maxNewTokens === 0
        ? ({ tokens: [], text: "", finishReason: "length" } as const)
        : await generate(model, this.tokenizer, prompt.tokens, { ...sampling, maxNewTokens }, key, {
            group: this.job.group,
            signal: this.exchange.cancel.signal,
            topLogprobs: logprobs || undefined,
            continuesText: true,
            onText: builder.push,
            onTokens: ticket.onTokens,
            onPause: flush,
          });
    // Harnesses ask for one token and drop the last entry, so an end token must have one too.
    const last = tokens.at(-1);
    if (last && !sampling.ignoreEos && this.tokenizer.endTokenIds.includes(last.id)) builder.push("", last);
    flush();
    const record: CompletionRecord = {
      id: ticket.responseId,
      choice: index,
      modelId: model.id,
      ...speaker,
      messages: [{ role: "user", content: prompt.text }],
      reply: { role: "assistant", content: text, refusal: null },
      promptTokens: prompt.tokens,
      tokens,
      finishReason,
    };
    return { record, rest: builder.take(finishReason) };
  }

  private respond(choices: readonly TextChoice[], usage: CompletionUsage): void {
    const { stream, stream_options } = this.request.parameters;
    if (!stream) {
      this.exchange.sendJson(this.describe(choices, usage));
      return;
    }
    for (const choice of choices) this.exchange.sendEvent(this.describe([choice]));
    if (stream_options?.include_usage) this.exchange.sendEvent(this.describe([], usage));
    this.exchange.endEvents();
  }

  private describe(choices: readonly TextChoice[], usage?: CompletionUsage): object {
    const { id, ...head } = this.job.head;
    return { id: `cmpl-${idStem(id)}`, object: "text_completion", ...head, choices, usage };
  }
}
