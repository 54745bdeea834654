import { hash } from "node:crypto";
import type { ChatCompletion, ChatCompletionChunk } from "openai/resources/chat/completions";
import { END_THINK, THINK, ThinkingParser } from "../../chat/thinking.js";
import type { HostedModel, HostedRequest } from "../../contracts/backend.js";
import type { ImageLimits } from "../../images/file.js";
import { type RandomKey, randomKey } from "../../random.js";
import type { Answerer, Responder } from "../answerer.js";
import { ApiError } from "../api-error.js";
import { modelChoiceOf, modelNameFor } from "../model-names.js";
import type { CompletionRecord, FinishReason, Reply } from "../record.js";
import type { ChatRequest } from "../request.js";
import { type Endpoint, hexOf } from "../session.js";
import { HostedError } from "./error.js";
import { upstreamRequest, withFilesInlined } from "./request.js";

/** The hosted model that a proxy stands in front of. */
export interface HostedTarget {
  readonly model: HostedModel;
  readonly modelName: string;
  /** Fields for a request that does not say how much to think. */
  readonly reasoning: Partial<HostedRequest>;
  readonly imageLimits?: ImageLimits;
  /** Is told when no request can succeed. */
  onNoAccess(error: HostedError): void;
}

type Choice = ChatCompletion.Choice & { finish_reason: FinishReason };

/** Passes requests to a hosted model. It waits for a whole reply, so that the agent never sees a retry. */
export class HostedAnswerer implements Answerer {
  readonly maxRunningRequests: number;

  constructor(private readonly target: HostedTarget) {
    this.maxRunningRequests = target.model.maxRunningRequests;
  }

  requireText(): void {}

  close(): void {}

  async answer(endpoint: Endpoint, request: ChatRequest, responder: Responder): Promise<void> {
    const { model, modelName, reasoning } = this.target;
    const { messages, tools, parameters } = request;
    const sent = { ...request, messages: withFilesInlined(messages, this.target.imageLimits) };
    const speaker = modelChoiceOf(modelName, parameters.model);
    const digest = hash("sha256", JSON.stringify([sent.messages, tools?.digest]), "base64");
    const ticket = endpoint.admit(modelNameFor(digest, speaker), request);
    let delivered: CompletionRecord[] | undefined;
    try {
      responder.accept(parameters.stream ?? false);
      const { signal } = responder.cancel;
      const upstream = await model.complete(upstreamRequest(sent, endpoint.settings, reasoning), signal);
      signal.throwIfAborted();
      const id = ticket.responseId;
      const choices = upstream.choices.map((choice, index) => tidy(choice, index, ticket.key));
      const usage = upstream.usage && withTotal(upstream.usage);
      const head = { id, created: Math.floor(Date.now() / 1000), model: modelNameFor(modelName, speaker) };
      const completion: ChatCompletion = { ...head, object: "chat.completion", choices, usage };
      if (parameters.stream) stream(completion, parameters.stream_options?.include_usage ?? false, responder);
      else responder.sendJson(completion);
      const asked = {
        messages,
        tools: tools?.definitions,
        toolsJson: tools?.json,
        promptTokens: [],
        tokens: [],
      };
      delivered = choices.map(({ index: choice, message: reply, finish_reason: finishReason }) => {
        return { id, choice, modelId: modelName, ...speaker, ...asked, reply, finishReason, usage };
      });
    } catch (error) {
      throw error instanceof HostedError ? this.failure(error, endpoint) : error;
    } finally {
      ticket.settle(delivered);
    }
  }

  private failure(error: HostedError, endpoint: Endpoint): ApiError {
    const { kind, message } = error;
    if (kind === "request") return new ApiError(400, "invalid_value", message);
    if (kind === "context") {
      endpoint.ranOutOfContext = true;
      return new ApiError(400, "context_length_exceeded", message, "messages");
    }
    if (kind === "access") this.target.onNoAccess(error);
    endpoint.modelFailure ??= error;
    return new ApiError(424, "model_unavailable", message);
  }
}

/** A choice as a local model would give it, whatever the habits of the server that it came from. */
function tidy(
  { message, finish_reason, logprobs }: ChatCompletion.Choice,
  index: number,
  key: RandomKey,
): Choice {
  const { tool_calls: written, reasoning_content, ...rest } = message as Reply & { reasoning?: unknown };
  // Where the server's template opens the thinking, a reply only closes it.
  const [before, ...after] = (message.content ?? "").split(END_THINK);
  const wasOpen = after.length > 0 && !before.includes(THINK) && !reasoning_content && !rest.reasoning;
  const inline = new ThinkingParser(wasOpen ? "open" : "optional");
  const content = message.content && inline.push(message.content) + inline.finish(finish_reason === "length");
  const thinking = [reasoning_content, rest.reasoning, inline.text].find(
    (text): text is string => typeof text === "string" && text !== "",
  );
  const calls = (written ?? []).map((call, place) => ({
    ...call,
    id: call.id || `call_${hexOf(randomKey(key, index, place))}`,
    type: "function",
  })) as NonNullable<Reply["tool_calls"]>;
  const reply: Reply = {
    ...rest,
    role: "assistant",
    content,
    refusal: message.refusal ?? null,
    ...(thinking && { reasoning_content: thinking }),
    // A reply that was cut off may hold half a call.
    ...(calls.length > 0 && finish_reason !== "length" && { tool_calls: calls }),
  };
  const finished = reply.tool_calls ? "tool_calls" : "stop";
  return {
    index,
    message: reply,
    logprobs: logprobs ?? null,
    finish_reason: finish_reason === "length" ? "length" : finished,
  };
}

function withTotal(usage: NonNullable<ChatCompletion["usage"]>): ChatCompletion["usage"] {
  return { ...usage, total_tokens: usage.total_tokens ?? usage.prompt_tokens + usage.completion_tokens };
}

function stream({ choices, usage, ...head }: ChatCompletion, withUsage: boolean, responder: Responder): void {
  const send = (choices: ChatCompletionChunk.Choice[], counted?: ChatCompletion["usage"]) =>
    responder.sendEvent({ ...head, object: "chat.completion.chunk", choices, usage: counted });
  for (const { index, message, logprobs } of choices) {
    const { role, tool_calls: calls, ...said } = message;
    const tool_calls = calls?.flatMap((call, index) => (call.type === "function" ? { ...call, index } : []));
    // The role goes alone: the official client counts the logprobs of a choice's first chunk twice.
    send([{ index, delta: { role }, finish_reason: null }]);
    send([
      {
        index,
        delta: { ...said, tool_calls } as ChatCompletionChunk.Choice.Delta,
        logprobs,
        finish_reason: null,
      },
    ]);
  }
  for (const { index, finish_reason } of choices) send([{ index, delta: {}, finish_reason }]);
  if (withUsage && usage) send([], usage);
  responder.endEvents();
}
