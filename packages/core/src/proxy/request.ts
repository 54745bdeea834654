import { hash } from "node:crypto";
import { z } from "zod";
import { BoundedCache } from "../bounded-cache.js";
import { REASONING_EFFORTS, type TemplateSettings } from "../chat/reasoning-mode.js";
import type { Message, ToolDefinition } from "../contracts/chat.js";
import type { ReplyShape } from "../grammar/grammars.js";
import {
  check,
  checkParameters,
  invalid,
  jsonObject,
  neutral,
  only,
  type RequestBody,
  refuseStoring,
} from "./request-body.js";

const passed = z.unknown().optional();

/** Where a client would like a prefix to be cached. Every prefix is. */
export const CACHE_HINTS = { prompt_cache_breakpoint: passed, cache_control: passed };

/** How closely to look at an image. All but `low` leave that to the model's own settings. */
export const IMAGE_DETAIL = z.enum(["auto", "low", "high", "original"]).nullish();

const contentPart = z.discriminatedUnion(
  "type",
  [
    only({ type: z.literal("text"), text: z.string(), ...CACHE_HINTS }),
    only({ type: z.literal("refusal"), refusal: z.string() }),
    only({
      type: z.literal("image_url"),
      image_url: only({ url: z.string().min(1), detail: IMAGE_DETAIL }),
      ...CACHE_HINTS,
    }),
  ],
  "only text and image_url parts are supported",
);
// Clients add `index` and `parsed_arguments` to a reply, which agents then send back.
const toolCall = only({
  index: passed,
  id: z.string().optional(),
  type: z.literal("function").optional(),
  function: only({
    name: z.string(),
    arguments: z.union([z.string(), jsonObject]).optional(),
    parsed_arguments: passed,
  }),
});
const message = z.object({
  role: z.enum(["system", "developer", "user", "assistant", "tool"]),
  content: z
    .union([z.string(), z.array(contentPart)], "expected a string or a list of text and image_url parts")
    .nullish(),
  name: z.string().nullish(),
  reasoning_content: z.string().nullish(),
  tool_call_id: z.string().nullish(),
  tool_calls: z.array(toolCall).nullish(),
  function_call: z.null("not supported; use tool_calls").optional(),
  audio: neutral(),
});
/** An episode's messages may come from a data row, with fields of its own. A client's have only these. */
const clientMessages = z.array(
  only({
    ...Object.fromEntries(Object.keys(message.shape).map((name) => [name, passed])),
    ...CACHE_HINTS,
    refusal: neutral(""),
    annotations: neutral([]),
    parsed: passed,
    provider_specific_fields: passed,
  }),
);
const toolList = z.array(
  z.object({
    type: z.literal("function", "only function tools are supported"),
    function: z.object({
      name: z.string().min(1),
      description: z.string().nullish(),
      parameters: jsonObject.nullish(),
      strict: z.boolean().nullish(),
    }),
  }),
);

const OWN_VARIABLES = ["messages", "tools", "add_generation_prompt"];
const MAX_VARIABLES_LENGTH = 2 ** 18;

/** What stands beside the schema of a reply, which is enforced whatever `strict` says. */
export const SCHEMA_LABELS = {
  name: z.string().nullish(),
  description: z.string().nullish(),
  strict: z.boolean().nullish(),
};

/** The parameters of `/v1/chat/completions`. */
export const chatParameters = z.object({
  model: z.string().optional(),
  messages: z.array(message).min(1),
  tools: z.unknown().optional(),
  tool_choice: z
    .union(
      [
        z.enum(["none", "auto", "required"]),
        only({
          type: z.literal("function", "only a function can be chosen"),
          // A whole tool is often given as the choice.
          function: only({ name: z.string(), description: passed, parameters: passed, strict: passed }),
        }),
      ],
      "expected none, auto, required or a named function",
    )
    .optional(),
  parallel_tool_calls: z.boolean().optional(),
  response_format: z
    .discriminatedUnion("type", [
      only({ type: z.literal("text") }),
      only({ type: z.literal("json_object") }),
      only({
        type: z.literal("json_schema"),
        json_schema: only({ ...SCHEMA_LABELS, schema: jsonObject.optional() }),
      }),
    ])
    .optional(),
  reasoning_effort: z.enum(REASONING_EFFORTS).optional(),
  chat_template_kwargs: jsonObject
    .refine(
      (variables) => !OWN_VARIABLES.some((name) => name in variables),
      `it cannot set ${OWN_VARIABLES.join(", ")}`,
    )
    .refine(
      (variables) => JSON.stringify(variables).length <= MAX_VARIABLES_LENGTH,
      `it is longer than ${MAX_VARIABLES_LENGTH} characters`,
    )
    .optional(),
  max_tokens: z.int().min(1).optional(),
  max_completion_tokens: z.int().min(1).optional(),
  temperature: z.number().min(0).max(2).optional(),
  top_p: z.number().min(0).max(1).optional(),
  top_k: z.int().min(-1).optional(),
  stop: z.union([z.string().max(1024), z.array(z.string().max(1024)).max(64)]).optional(),
  // Clients send 64-bit seeds, which `z.int` would refuse.
  seed: z.number().refine(Number.isInteger, "expected an integer").optional(),
  n: z.int().min(1).max(128).optional(),
  logprobs: z.boolean().optional(),
  top_logprobs: z.int().min(0).max(20).optional(),
  stream: z.boolean().optional(),
  stream_options: only({
    include_usage: z.boolean().nullish(),
    include_obfuscation: neutral(false),
  }).optional(),
});

/** A request's tools. Requests that send the same text share one. */
export interface Tools {
  /** As the client wrote it, since parsing would lose the order of some keys and the form of numbers. */
  readonly json: string;
  readonly digest: string;
  readonly definitions: readonly ToolDefinition[];
  readonly functions: readonly z.infer<typeof toolList>[number]["function"][];
}

/** What says how to sample, on any route. */
export interface SamplingRequest {
  readonly parameters: Omit<ChatRequest["parameters"], "messages">;
}

/** A checked request to `/v1/chat/completions`. */
export interface ChatRequest {
  readonly parameters: z.infer<typeof chatParameters>;
  /** The messages as they were sent, with any fields that the schema does not know. */
  readonly messages: readonly Message[];
  readonly tools?: Tools;
  readonly template?: TemplateSettings;
  /** What a grammar must hold the reply to, if anything. */
  readonly shape?: ReplyShape;
}

/** Checks request bodies. */
export class RequestReader {
  private readonly toolLists = new BoundedCache<Tools>(2 ** 20);

  /** Throws an `ApiError` that names the parameter at fault. `inEpisode` is false for `serve`. */
  read(body: RequestBody, inEpisode = true): ChatRequest {
    const { values, toolsJson } = body;
    const checked = checkParameters(chatParameters, body);
    if (!inEpisode) {
      refuseStoring(body);
      check(clientMessages, values.messages, "messages");
    }
    const { max_tokens: oldLimit, max_completion_tokens: limit } = checked;
    if (oldLimit && limit && oldLimit !== limit) {
      throw invalid("max_tokens", "it differs from max_completion_tokens, so send only one of them");
    }
    if (checked.top_logprobs && !checked.logprobs) throw invalid("top_logprobs", "it needs logprobs: true");
    const tools = checked.tools === undefined ? undefined : this.readTools(checked.tools, toolsJson);
    const messages = values.messages as Message[];
    const { reasoning_effort: effort, chat_template_kwargs: variables } = checked;
    const template = effort || variables ? { effort, variables } : undefined;
    return { parameters: checked, messages, tools, template, shape: replyShape(checked, tools) };
  }

  private readTools(value: unknown, written = JSON.stringify(value)): Tools | undefined {
    const known = this.toolLists.get(written);
    if (known) return known;
    const functions = check(toolList, value, "tools").map((tool) => tool.function);
    if (functions.length === 0) return undefined;
    const json = structuredClone(written);
    const digest = hash("sha256", json, "base64");
    return this.toolLists.set(json, { json, digest, definitions: value as ToolDefinition[], functions });
  }
}

/** The request, with a shape that holds any call to a `strict` tool to its schema, if it had none. */
export function withStrictTools(request: ChatRequest): ChatRequest {
  const { tools, parameters } = request;
  if (request.shape || parameters.tool_choice === "none" || !tools?.functions.some((tool) => tool.strict)) {
    return request;
  }
  const parallel = parameters.parallel_tool_calls ?? true;
  const held = tools.functions.map((tool) =>
    tool.strict ? tool : { ...tool, parameters: { type: "object" } },
  );
  return {
    ...request,
    shape: { key: `${tools.digest} strict ${parallel}`, tools: held, parallel, optional: true },
  };
}

function replyShape(request: ChatRequest["parameters"], tools: Tools | undefined): ReplyShape | undefined {
  const { tool_choice: choice = "auto", response_format: format } = request;
  // A model that has not learned the format would go on making calls until its token limit.
  const parallel = request.parallel_tool_calls ?? false;
  if (choice !== "auto" && choice !== "none") {
    if (!tools) throw invalid("tool_choice", "the request has no tools");
    if (choice === "required") {
      return { key: `${tools.digest} required ${parallel}`, tools: tools.functions, parallel };
    }
    const { name } = choice.function;
    const named = tools.functions.find((tool) => tool.name === name);
    if (!named) throw invalid("tool_choice", `no tool is named ${JSON.stringify(name)}`);
    return { key: `${tools.digest} named ${name}`, tools: [named], parallel: false };
  }
  if (!format || format.type === "text") return undefined;
  const schema = (format.type === "json_schema" && format.json_schema.schema) || { type: "object" };
  const offered = choice === "auto" ? tools : undefined;
  const key = `${offered?.digest} auto ${parallel} ${hash("sha256", JSON.stringify(schema), "base64")}`;
  return { key, tools: offered?.functions ?? [], parallel, schema };
}
