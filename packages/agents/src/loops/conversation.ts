import type { OpenAI } from "openai";
import type {
  ChatCompletion,
  ChatCompletionCreateParamsNonStreaming,
} from "openai/resources/chat/completions";
import { type AgentContext, type Message, withAnySignal } from "../../../core/src/index.js";

/** What a request may set besides its messages. */
export type TurnParameters = Partial<Omit<ChatCompletionCreateParamsNonStreaming, "messages">>;

/** Messages that only ever grow, so that each prompt extends the last wherever the template allows. */
export class Conversation {
  private readonly messages: Message[];
  private client?: OpenAI;
  private replies = 0;

  constructor(
    private readonly ctx: AgentContext,
    opening: readonly Message[],
  ) {
    this.messages = [...opening];
  }

  add(messages: readonly Message[]): void {
    this.messages.push(...messages);
  }

  /** Asks for the next reply, and adds it. Gives nothing once the conversation has outgrown the context. */
  async ask(parameters: TurnParameters): Promise<ChatCompletion | undefined> {
    const { baseURL, apiKey, model, signal } = this.ctx;
    const { OpenAI, APIError } = await import("openai");
    // The episode's time-out is the only one that knows how long the engine was busy with others.
    this.client ??= new OpenAI({ baseURL, apiKey, timeout: 2 ** 31 - 1 });
    const { completions } = this.client.chat;
    try {
      // The client leaves a listener on its signal. Node.js would keep one of `AbortSignal.any` for ever.
      const response = await withAnySignal([signal], (own) =>
        completions.create({ model, ...parameters, messages: this.messages }, { signal: own }),
      );
      // Whole, with its `reasoning_content`: the template decides whether the model sees that again.
      const { message } = response.choices[0];
      this.messages.push(
        message.tool_calls?.length ? message : { ...message, content: message.content ?? "" },
      );
      this.replies++;
      return response;
    } catch (error) {
      // With no turn to score, the prompt itself is too long, which the user needs to hear.
      if (this.replies > 0 && error instanceof APIError && error.code === "context_length_exceeded") return;
      throw error;
    }
  }
}
