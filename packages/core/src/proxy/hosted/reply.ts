import type { ChatCompletion } from "openai/resources/chat/completions";
import { z } from "zod";
import { parseJsonObject } from "../../json-text.js";
import { type HttpReply, retryAfterSeconds } from "./http.js";

/** What went wrong with one attempt. `missing` may mean a wrong model or address, or only this request. */
export interface Fault {
  readonly kind: "key" | "account" | "missing" | "context" | "request" | "busy" | "down" | "unreachable";
  readonly detail: string;
  readonly waitSeconds?: number;
}

// Loose, since some services need their own fields of a reply sent back in the next request.
const toolCall = z.looseObject({
  id: z.string().nullish(),
  function: z.object({
    name: z.string(),
    arguments: z.unknown().transform((value) => (typeof value === "string" ? value : JSON.stringify(value))),
  }),
});
const message = z.looseObject({
  content: z
    .union([
      z.string(),
      z
        .array(z.object({ text: z.string().optional() }))
        .transform((parts) => parts.map(({ text = "" }) => text).join("")),
    ])
    .nullable()
    .default(null),
  tool_calls: z.array(toolCall).nullish(),
});
const completion = z.looseObject({
  choices: z.array(z.looseObject({ message, finish_reason: z.string().nullish() })).min(1),
  usage: z
    .looseObject({ prompt_tokens: z.number(), completion_tokens: z.number() })
    .optional()
    .catch(undefined),
});

const loose = z.unknown().optional();
const errorFields = z.object({ message: loose, detail: loose, code: loose, param: loose });
const errorBody = z.union([
  z.object({ error: errorFields }).transform(({ error }) => error),
  z
    .object({ error: z.string() })
    .transform(({ error }): z.output<typeof errorFields> => ({ message: error })),
  errorFields,
]);

/** No standard covers these, so each server has its own words. */
const TOO_LONG =
  /context[ _](length|window|size|limit)|(prompt|input) is too long|maximum (model|prompt) length|input token/i;
const BAD_KEY = /(invalid|incorrect)[ _]api[ _]key|api key not valid/i;
const NO_MODEL = /model_not_found|(invalid|unknown|not a valid) model|model\b.{0,80}\bnot (exist|found)/i;
/** The finish reasons by which various servers say that they gave up part way. */
const BROKEN_OFF = ["error", "abort", "insufficient_system_resource"];
const LONGEST_DETAIL = 400;

/** A response as a completion or a fault. `hide` takes secrets out of what the server said. */
export function readReply(
  { status, headers, text }: HttpReply,
  hide: (text: string) => string,
): { completion: ChatCompletion } | Fault {
  const body = parseJsonObject(text);
  const isOk = status >= 200 && status < 300;
  const parsed = isOk ? completion.safeParse(body).data : undefined;
  const broken = parsed?.choices.find(({ finish_reason }) => BROKEN_OFF.includes(finish_reason ?? ""));
  if (broken) return { kind: "down", detail: `a reply that ended in "${broken.finish_reason}"` };
  if (parsed) return { completion: parsed as unknown as ChatCompletion };

  const { message, detail, code, param } = errorBody.safeParse(body).data ?? {};
  const labels = [code, param].filter((label) => typeof label === "string");
  const words = [message, detail, text].find((candidate) => typeof candidate === "string");
  const said = hide(`${words}${labels.length > 0 ? ` (${labels.join(", ")})` : ""}`)
    .replace(/\s+/g, " ")
    .trim();
  const heading = isOk ? "a reply that is no chat completion" : `status ${status}`;
  return {
    kind: kindOf(status, said, headers["x-should-retry"] === "false"),
    detail: said ? `${heading}: ${said.slice(0, LONGEST_DETAIL)}` : heading,
    waitSeconds: retryAfterSeconds(headers),
  };
}

function kindOf(status: number, said: string, isFinal: boolean): Fault["kind"] {
  if (status === 401) return "key";
  if (status === 402 || said.includes("insufficient_quota")) return "account";
  if (status === 429) return "busy";
  if (TOO_LONG.test(said)) return "context";
  if (status < 300 || status === 408 || status === 409 || status >= 500) return isFinal ? "request" : "down";
  if (BAD_KEY.test(said)) return "key";
  return status < 400 || [403, 404, 405].includes(status) || NO_MODEL.test(said) ? "missing" : "request";
}
