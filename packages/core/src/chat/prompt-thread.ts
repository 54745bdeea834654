import { LimitedWorker } from "../concurrency/limited-worker.js";
import { InputError } from "../errors.js";
import { imagePartsOf, withImageUrls } from "../images/parts.js";
import { cannotFit, plainMessage } from "./messages.js";
import type { Answer, ChatQuestion, Question } from "./prompt-worker.js";
import type { ChatTokenizer, Prompt } from "./tokenizer.js";

/** Up to this weight, ordinary text takes a few milliseconds, and is not worth a trip to the thread. */
const LIGHT_CHARACTERS = 2 ** 14;
/** A template spends about as long on one JSON value as the tokenizer does on this many characters. */
const VALUE_CHARACTERS = 32;
const MEMORY_MIB = 1024;

/**
 * Makes strangers' prompts. A template can take time quadratic in the messages, and one long word takes the
 * tokenizer seconds, so a heavy prompt goes to a copy of the tokenizer on a thread that starts on first use.
 */
export class PromptThread {
  private readonly thread: LimitedWorker<Question, Answer>;

  constructor(
    private readonly tokenizer: ChatTokenizer,
    private readonly maxSeconds: number,
  ) {
    const module = new URL("prompt-worker", import.meta.url);
    this.thread = new LimitedWorker(module, MEMORY_MIB, { data: tokenizer.recipe });
  }

  /** As `ChatTokenizer.prompt`. */
  async prompt(asked: ChatQuestion, signal?: AbortSignal): Promise<Prompt | undefined> {
    // A template is not shown an image's bytes, so they need not weigh on the question, or go to the thread.
    const messages = withImageUrls(
      asked.messages,
      imagePartsOf(asked.messages).map(() => ""),
    );
    const question = { ...asked, messages };
    const { toolsJson, maxTokens, settings } = question;
    if (weightOf(question) <= LIGHT_CHARACTERS) {
      return this.tokenizer.prompt(messages, toolsJson, maxTokens, settings);
    }
    // What plainly cannot fit is refused without waiting for the thread.
    const plain = messages.map((message) => plainMessage(message, false));
    if (cannotFit(plain, toolsJson, maxTokens, this.tokenizer.vocabulary.longestToken)) return undefined;
    return (await this.ask(question, signal)) as Prompt | undefined;
  }

  /** As `ChatTokenizer.encode`. */
  async encode(text: string, maxTokens: number, signal?: AbortSignal): Promise<number[]> {
    if (text.length <= LIGHT_CHARACTERS) return this.tokenizer.encode(text, { maxTokens });
    return (await this.ask({ text, maxTokens }, signal)) as number[];
  }

  close(): void {
    void this.thread.close();
  }

  private async ask(question: Question, signal?: AbortSignal): Promise<unknown> {
    const answer = await this.thread.ask(question, this.maxSeconds, signal);
    if (!answer) {
      throw new InputError(
        `Making the prompt takes more than ${this.maxSeconds} seconds (--max-prepare-seconds), ` +
          "or too much memory. Shorten it, or start the server with a higher limit.",
      );
    }
    if ("error" in answer) throw answer.isInput ? new InputError(answer.error) : new Error(answer.error);
    return answer.value;
  }
}

function weightOf(value: unknown): number {
  if (typeof value === "string") return VALUE_CHARACTERS + value.length;
  if (typeof value !== "object" || value === null) return VALUE_CHARACTERS;
  let weight = VALUE_CHARACTERS;
  for (const [name, member] of Object.entries(value)) weight += name.length + weightOf(member);
  return weight;
}
