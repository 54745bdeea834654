import type { HostedRequest } from "../../contracts/backend.js";
import type { Message } from "../../contracts/chat.js";
import { dataUriOf, type ImageLimits, isDataUri, isRemote, readImage } from "../../images/file.js";
import { imagePartsOf, naming, withImageUrls } from "../../images/parts.js";
import { stopStrings } from "../generate.js";
import type { ChatRequest } from "../request.js";
import type { Endpoint } from "../session.js";

/** The messages with a data URI in the place of each image's path, which another machine cannot read. */
export function withFilesInlined(messages: readonly Message[], limits?: ImageLimits): readonly Message[] {
  const urls = imagePartsOf(messages).map((part) => {
    try {
      return isDataUri(part.url) || isRemote(part.url) ? part.url : dataUriOf(readImage(part.url, limits));
    } catch (error) {
      throw naming(part, error);
    }
  });
  return withImageUrls(messages, urls);
}

/**
 * What to send a hosted model for an agent's request. A setting that neither the agent nor the run gave is
 * left out, since some models refuse even its default.
 */
export function upstreamRequest(
  { parameters, messages, tools }: ChatRequest,
  { sampling = {}, training }: Endpoint["settings"],
  reasoning: Partial<HostedRequest>,
): HostedRequest {
  const { model, stream, stream_options, max_tokens, max_completion_tokens, ...asked } = parameters;
  const pick = <T>(agents: T, runs: T) => (training ? (runs ?? agents) : (agents ?? runs));
  const limit = Math.min(max_completion_tokens ?? max_tokens ?? Infinity, sampling.maxNewTokens ?? Infinity);
  const stop = [...stopStrings(sampling.stop), ...stopStrings(asked.stop)];
  const setsThinking = asked.reasoning_effort !== undefined || asked.chat_template_kwargs !== undefined;
  return {
    ...(!setsThinking && reasoning),
    ...asked,
    messages: [...messages],
    tools: tools?.definitions,
    // Servers refuse these where there are no tools.
    tool_choice: tools && asked.tool_choice,
    parallel_tool_calls: tools && asked.parallel_tool_calls,
    temperature: pick(asked.temperature, sampling.temperature),
    top_p: pick(asked.top_p, sampling.topP),
    top_k: pick(asked.top_k, sampling.topK),
    stop: stop.length > 0 ? stop : undefined,
    ...(limit < Infinity && { [max_completion_tokens ? "max_completion_tokens" : "max_tokens"]: limit }),
  } as HostedRequest;
}
