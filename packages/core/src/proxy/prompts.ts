import { hash } from "node:crypto";
import { PromptThread } from "../chat/prompt-thread.js";
import { followsEffort } from "../chat/reasoning-mode.js";
import type { ChatTokenizer, Prompt } from "../chat/tokenizer.js";
import type { ModelHandle } from "../contracts/backend.js";
import { ClientImages, type ImageAccess } from "../images/client-images.js";
import { ConversationImages, textOnly } from "../images/conversation-images.js";
import { hasImages, imagePartsOf, naming } from "../images/parts.js";
import { imagesKey } from "../images/sequence-image.js";
import type { Timer } from "../profile/timer.js";
import { ApiError, promptTooLong } from "./api-error.js";
import type { ChatRequest } from "./request.js";
import { unsupported } from "./request-body.js";
import type { Endpoint } from "./session.js";
import { encodePrompts, type TextPrompt } from "./text-completions/prompts.js";
import type { TextRequest } from "./text-completions/request.js";

/** A conversation's tokens, and its images, which have yet to be decoded. */
interface ChatPrompt {
  readonly prompt: Prompt;
  readonly images?: ConversationImages;
}

/**
 * Turns requests into prompts that fit, or throws an `ApiError`. A client of `serve` gets `maxSeconds` on
 * another thread. An episode has no time limit, which would make a run depend on the machine.
 */
export class Prompts {
  private readonly thread: PromptThread;
  private readonly images: ClientImages;

  constructor(
    private readonly served: ImageAccess & { readonly model: ModelHandle; readonly tokenizer: ChatTokenizer },
    maxSeconds: number,
    private readonly time: Timer,
  ) {
    this.thread = new PromptThread(served.tokenizer, maxSeconds);
    this.images = new ClientImages(served, served.tokenizer.imageProcessor?.limits, maxSeconds);
  }

  /** The context, and how much of it a prompt may take if `reserved` tokens are left for the reply. */
  boundsOf({ settings: { limits } }: Endpoint, reserved = 1): { context: number; maxTokens: number } {
    const { contextLength } = this.served.model;
    const context = Math.min(contextLength, limits?.maxContextLength ?? contextLength);
    return { context, maxTokens: Math.min(context - reserved, limits?.maxPromptTokens ?? context) };
  }

  /** For a request that has been through `withImageData`. */
  async forClient(endpoint: Endpoint, request: ChatRequest, signal: AbortSignal): Promise<ChatPrompt> {
    const { messages, tools, template: settings } = request;
    if (settings?.effort && !followsEffort(this.served.tokenizer.layout, settings.effort)) {
      const advice = "This model's chat template has no such setting, so leave it out";
      throw unsupported("reasoning_effort", `A reasoning effort of ${settings.effort}`, advice);
    }
    const bounds = this.boundsOf(endpoint);
    const question = { messages, toolsJson: tools?.json, maxTokens: bounds.maxTokens, settings };
    const written = await this.thread.prompt(question, signal).catch((error) => {
      throw ApiError.from(error, "messages");
    });
    if (!written) throw promptTooLong(bounds, "messages");
    return this.withImages(endpoint, request, written);
  }

  /** It does not wait, so that an episode's requests are admitted in the order in which they came. */
  forEpisode(endpoint: Endpoint, request: ChatRequest): ChatPrompt {
    const { messages, tools, template } = request;
    const { tokenizer } = this.served;
    const bounds = this.boundsOf(endpoint);
    let written: Prompt | undefined;
    try {
      // Before the template, which would fail on an image in its own words.
      if (!tokenizer.imageProcessor && hasImages(messages))
        throw naming(imagePartsOf(messages)[0], textOnly());
      written = this.time("templates and tokenizing", () =>
        tokenizer.prompt(messages, tools?.json, bounds.maxTokens, template),
      );
    } catch (error) {
      throw ApiError.from(error, "messages");
    }
    if (written) return this.withImages(endpoint, request, written);
    endpoint.ranOutOfContext = true;
    throw promptTooLong(bounds, "messages");
  }

  /** For `/v1/completions`, from either. */
  forText(endpoint: Endpoint, request: TextRequest, signal: AbortSignal): Promise<TextPrompt[]> {
    const { model, tokenizer } = this.served;
    const reserved = request.parameters.max_tokens === 0 ? 0 : 1;
    const bounds = { ...this.boundsOf(endpoint, reserved), vocabSize: model.vocabSize };
    const encode = async (text: string) =>
      endpoint.lease ? this.thread.encode(text, bounds.maxTokens, signal) : tokenizer.encode(text, bounds);
    return encodePrompts(request, tokenizer, bounds, encode).catch((error) => {
      if (error.code === "context_length_exceeded") endpoint.ranOutOfContext = true;
      throw error;
    });
  }

  /** A client's request, which afterwards names no path or URL. It is recorded so, too. */
  async withImageData(request: ChatRequest, signal: AbortSignal): Promise<ChatRequest> {
    const messages = await this.images.inline(request.messages, signal).catch((error) => {
      throw ApiError.from(error, "messages");
    });
    return messages === request.messages ? request : { ...request, messages };
  }

  close(): void {
    this.thread.close();
  }

  /** What the template wrote, with each image's tokens in place. */
  private withImages(endpoint: Endpoint, { messages }: ChatRequest, written: Prompt): ChatPrompt {
    if (!hasImages(messages)) return { prompt: written };
    const bounds = this.boundsOf(endpoint);
    const room = bounds.maxTokens - written.tokens.length;
    try {
      const images = new ConversationImages(messages, this.served.tokenizer.imageProcessor, room);
      if (images.addedTokens > room) {
        if (!endpoint.lease) endpoint.ranOutOfContext = true;
        throw promptTooLong(bounds, "messages");
      }
      const placed = images.place(written.tokens);
      const digest = hash("sha256", written.digest + imagesKey(placed.images), "base64");
      return { prompt: { ...written, ...placed, digest }, images };
    } catch (error) {
      throw ApiError.from(error, "messages");
    }
  }
}
