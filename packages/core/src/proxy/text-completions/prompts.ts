import { hash } from "node:crypto";
import { setImmediate } from "node:timers/promises";
import type { ChatTokenizer } from "../../chat/tokenizer.js";
import { ApiError, promptTooLong } from "../api-error.js";
import { invalid } from "../request-body.js";
import type { GivenPrompt, TextRequest } from "./request.js";

/** A prompt to which no template is applied. */
export interface TextPrompt {
  readonly text: string;
  /** The text's length, as offsets count it. */
  readonly codePoints: number;
  readonly tokens: readonly number[];
  /** A hash of the tokens. */
  readonly digest: string;
  /** How many of the first tokens are not in `text`, such as a BOS that the tokenizer added. */
  readonly unwritten: number;
}

/** What prompts must fit. */
interface PromptBounds {
  readonly context: number;
  readonly maxTokens: number;
  readonly vocabSize: number;
}

/** Tokenizes text, and may give up once that has too many tokens. */
type Encode = (text: string) => Promise<number[]>;

/** A response is built and sent in one piece, while every other stream waits. */
const MAX_ECHOED_ENTRIES = 2 ** 19;

/** Tokenizes a request's prompts, and lets other work run between them. Throws an `ApiError`. */
export async function encodePrompts(
  request: TextRequest,
  tokenizer: ChatTokenizer,
  bounds: PromptBounds,
  encode: Encode,
): Promise<TextPrompt[]> {
  const prompts: TextPrompt[] = [];
  let echoed = 0;
  for (const given of request.prompts) {
    if (prompts.length > 0) await setImmediate();
    const param = request.prompts.length > 1 ? `prompt[${prompts.length}]` : "prompt";
    const prompt = await encodePrompt(given, param, tokenizer, bounds, encode);
    prompts.push(prompt);
    if (request.echo)
      echoed += prompt.tokens.length * request.choicesPerPrompt * (1 + (request.logprobs ?? 0));
    if (echoed > MAX_ECHOED_ENTRIES) {
      throw invalid("echo", `it would return more than ${MAX_ECHOED_ENTRIES} tokens and alternatives`);
    }
  }
  return prompts;
}

async function encodePrompt(
  given: GivenPrompt,
  param: string,
  tokenizer: ChatTokenizer,
  { context, maxTokens, vocabSize }: PromptBounds,
  encode: Encode,
): Promise<TextPrompt> {
  const { bytes, longestToken } = tokenizer.vocabulary;
  const tooLong = () => promptTooLong({ context, maxTokens }, param);
  if (given.length > maxTokens * longestToken) throw tooLong();
  const blame = (error: unknown) => Promise.reject(ApiError.from(error, param));
  let tokens = typeof given === "string" ? await encode(given).catch(blame) : given;
  // As at OpenAI, no text at all stands for the start of a document.
  if (tokens.length === 0) tokens = [tokenizer.eosTokenId];
  if (tokens.length > maxTokens) throw tooLong();
  const unknown = tokens.find((id) => id >= vocabSize || bytes[id] === undefined);
  if (unknown !== undefined) throw invalid(param, `the model has no token ${unknown}`);
  const text = typeof given === "string" ? given : tokenizer.decode(tokens);
  const added = tokenizer.vocabulary.isSpecial(tokens[0]) && !text.startsWith(tokenizer.decode([tokens[0]]));
  return {
    text,
    codePoints: [...text].length,
    tokens,
    digest: hash("sha256", tokens.join(), "base64"),
    unwritten: added ? 1 : 0,
  };
}
