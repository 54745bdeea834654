import { z } from "zod";
import { messageOf } from "../errors.js";
import { isJsonObject, outlineJson } from "../json-text.js";
import { ApiError } from "./api-error.js";

/** A request's JSON. */
export interface RequestBody {
  readonly values: Record<string, unknown>;
  /** Its `tools` as written, since parsing loses the order of some keys and the form of numbers. */
  readonly toolsJson?: string;
  /** About how many values it has, at any depth. */
  readonly size?: number;
}

/** Any JSON object, which is passed on without being copied. */
export const jsonObject = z.custom<Record<string, unknown>>(isJsonObject, "expected an object");

const REFUSED = "not supported";
/** Requests are parsed and checked on the thread that sends every stream, at a cost for each value. */
const MAX_PARSED_VALUES = 2 ** 20;
const MAX_CHECKED_VALUES = 2 ** 16;
const MAX_QUOTED_CHARACTERS = 200;

/** An object in which any other field is refused by name, unless it is null. */
export function only<Shape extends z.ZodRawShape>(shape: Shape): z.ZodObject<Shape> {
  return z.object(shape).catchall(z.null(REFUSED).optional()) as unknown as z.ZodObject<Shape>;
}

/** A field that is supported only at the values that change nothing. */
export function neutral(...values: unknown[]): z.ZodOptional<z.ZodType> {
  const texts = [null, ...values].map((value) => JSON.stringify(value));
  return z.custom((value) => texts.includes(JSON.stringify(value)), REFUSED).optional();
}

/** Labels and caching hints, which frameworks send and which cannot change a reply. */
const unused = z.object({
  user: z.string().nullish(),
  safety_identifier: z.string().nullish(),
  metadata: z.record(z.string(), z.string()).nullish(),
  store: z.boolean().nullish(),
  service_tier: neutral("auto", "default"),
  prompt_cache_key: z.string().nullish(),
  prompt_cache_options: jsonObject.nullish(),
  prompt_cache_retention: z.string().nullish(),
});

/** Unsupported parameters, each with the JSON of the one value at which it changes nothing. */
const NEUTRAL = new Map([
  ["frequency_penalty", "0"],
  ["presence_penalty", "0"],
  ["repetition_penalty", "1"],
  ["min_p", "0"],
  ["logit_bias", "{}"],
  ["modalities", '["text"]'],
  ["background", "false"],
  ["truncation", '"disabled"'],
  ["top_logprobs", "0"],
  ["verbosity", '"medium"'],
  ["context_management", "[]"],
  ["suffix", '""'],
]);

/** Throws an `ApiError` unless the text is a JSON object of at most `maxDepth` levels. */
export function parseBody(text: string, maxDepth: number): RequestBody {
  const { depth, size, member: toolsJson } = outlineJson(text, "tools");
  if (depth > maxDepth) {
    const message = `The request nests deeper than ${maxDepth} levels (--max-json-depth).`;
    throw new ApiError(400, "nesting_too_deep", message);
  }
  if (size > MAX_PARSED_VALUES) throw tooManyValues(MAX_PARSED_VALUES);
  let values: unknown;
  try {
    values = JSON.parse(text);
  } catch (error) {
    throw new ApiError(400, "invalid_json", `The request is not valid JSON: ${messageOf(error)}`);
  }
  if (!isJsonObject(values)) throw new ApiError(400, "invalid_json", "The request must be a JSON object.");
  return { values, toolsJson, size };
}

function tooManyValues(limit: number): ApiError {
  return new ApiError(413, "request_too_large", `The request has more than ${limit} JSON values.`);
}

/** Drops nulls and whatever changes nothing, refuses what `schema` does not have, and checks the rest. */
export function checkParameters<Schema extends z.ZodObject>(
  schema: Schema,
  { values, size = 0 }: RequestBody,
): z.infer<Schema> {
  if (size > MAX_CHECKED_VALUES) throw tooManyValues(MAX_CHECKED_VALUES);
  check(unused, values);
  const supported: Record<string, unknown> = {};
  for (const name in values) {
    const value = values[name];
    if (value === null || value === undefined || Object.hasOwn(unused.shape, name)) continue;
    if (Object.hasOwn(schema.shape, name)) supported[name] = value;
    else if (NEUTRAL.get(name) !== JSON.stringify(value)) throw unsupported(name);
  }
  return check(schema, supported);
}

/** Throws an `ApiError` that names the field at fault. `at` is where the value is in the request. */
export function check<Schema extends z.ZodType>(
  schema: Schema,
  value: unknown,
  ...at: (string | number)[]
): z.infer<Schema> {
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  throw errorFor(result.error.issues[0], at);
}

function errorFor(issue: z.core.$ZodIssue, at: readonly PropertyKey[]): ApiError {
  const path = [...at, ...issue.path];
  // Of a union's alternatives, the one whose fault lies deeper is the one that was meant.
  const inner = issue.code === "invalid_union" && issue.errors.flat().find((it) => it.path.length > 0);
  if (inner) return errorFor(inner, path);
  const param = z.core.toDotPath(path);
  return issue.message === REFUSED ? unsupported(param) : invalid(param, issue.message);
}

/** Refuses `store: true` where a response could not be asked for again. */
export function refuseStoring({ values }: RequestBody): void {
  if (values.store !== true) return;
  throw unsupported(
    "store",
    "store: true",
    "This server has no stored responses to fetch. Send store: false",
  );
}

/** A client's text, short enough to be sent back in an error. */
export function brief(text: string): string {
  return text.length > MAX_QUOTED_CHARACTERS ? `${text.slice(0, MAX_QUOTED_CHARACTERS)}...` : text;
}

/** The answer to a parameter with a wrong value. */
export function invalid(param: string, reason: string): ApiError {
  return new ApiError(400, "invalid_value", `Invalid ${brief(param)}: ${brief(reason)}.`, brief(param));
}

/** The answer to something that OpenAI implements, and this server does not. */
export function unsupported(param: string, what = param, advice = "Leave it out"): ApiError {
  return new ApiError(
    400,
    "unsupported_parameter",
    `${brief(what)} is not supported. ${advice}.`,
    brief(param),
  );
}
