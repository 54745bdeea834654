import { z } from "zod";
import type { Message } from "../../contracts/chat.js";
import { closingQuote, jsonEntries } from "../../json-text.js";
import { chatParameters, SCHEMA_LABELS } from "../request.js";
import {
  check,
  checkParameters,
  invalid,
  jsonObject,
  neutral,
  only,
  type RequestBody,
  refuseStoring,
  unsupported,
} from "../request-body.js";
import type { ResponseHistory } from "./history.js";
import { type Item, messagesOf, readItem } from "./items.js";

const chat = chatParameters.shape;
const typed = z.looseObject({ type: z.string() });
const functionTool = z.object({
  name: z.string().min(1),
  description: z.string().nullish(),
  parameters: jsonObject.nullish(),
  defer_loading: z.literal(false, "deferred tools are not supported").nullish(),
  output_schema: neutral(),
  allowed_callers: neutral(["direct"]),
});
const namedFunction = only({ type: z.string(), name: z.string() });
/** All but the first two are about tools and items that no response here has. */
const includable = z.enum([
  "reasoning.encrypted_content",
  "message.output_text.logprobs",
  "message.input_image.image_url",
  "file_search_call.results",
  "web_search_call.results",
  "web_search_call.action.sources",
  "computer_call_output.output.image_url",
  "code_interpreter_call.outputs",
]);
const format = z.discriminatedUnion("type", [
  only({ type: z.enum(["text", "json_object"]) }),
  only({ type: z.literal("json_schema"), ...SCHEMA_LABELS, schema: jsonObject }),
]);

const parameters = z.object({
  model: chat.model,
  input: z.union([z.string(), z.array(z.unknown())], "expected a string or a list of items").optional(),
  instructions: z.string().optional(),
  previous_response_id: z.string().optional(),
  tools: z.array(typed).optional(),
  tool_choice: z
    .union([z.enum(["none", "auto", "required"]), typed], "expected none, auto, required or a named function")
    .optional(),
  parallel_tool_calls: chat.parallel_tool_calls,
  text: only({
    format: format.nullish(),
    verbosity: z.literal("medium", "only medium is supported").nullish(),
  }).optional(),
  reasoning: only({
    effort: chat.reasoning_effort.nullable(),
    summary: z.enum(["auto", "concise", "detailed"]).nullish(),
    mode: neutral("standard"),
    context: neutral("auto"),
  }).optional(),
  include: z.array(includable).optional(),
  max_output_tokens: chat.max_tokens,
  temperature: chat.temperature,
  top_p: chat.top_p,
  top_k: chat.top_k,
  seed: chat.seed,
  chat_template_kwargs: chat.chat_template_kwargs,
  stream: chat.stream,
  stream_options: chat.stream_options,
  // It counts only the calls to hosted tools.
  max_tool_calls: z.int().optional(),
});

/** A checked request to `/v1/responses`. */
export interface ResponsesRequest {
  readonly parameters: z.infer<typeof parameters>;
  readonly metadata: unknown;
  /** The conversation so far, without the instructions, which a later response does not inherit. */
  readonly items: readonly Item[];
  /** The chat completion request that it stands for. */
  readonly chat: RequestBody;
  /** For each list of parts with an image, from its path in `chat` to its path in the client's input. */
  readonly imagePaths: ReadonlyMap<string, string>;
}

/** Throws an `ApiError` that names the parameter at fault. */
export function readResponsesRequest(body: RequestBody, history: ResponseHistory): ResponsesRequest {
  const checked = checkParameters(parameters, body);
  if (!history.stores) refuseStoring(body);
  const { input = [], instructions, previous_response_id: previous, stream } = checked;
  if (checked.include?.includes("message.output_text.logprobs")) {
    throw unsupported("include", "message.output_text.logprobs", "Chat completions have logprobs");
  }
  const given = typeof input === "string" ? [{ role: "user", content: input }] : input;
  const earlier = previous === undefined ? [] : history.conversation(previous);
  const own = given.map((item, index) => readItem(item, index, history));
  const items = [...earlier, ...own];
  const messages = messagesOf(items);
  if (instructions) messages.unshift({ role: "system", content: instructions });
  if (messages.length === 0) throw invalid("input", "expected a string or at least one message");
  const toolsJson = checked.tools && chatTools(checked.tools, body.toolsJson);
  const values = {
    model: checked.model,
    messages,
    tools: toolsJson && JSON.parse(toolsJson),
    tool_choice: chatToolChoice(checked.tool_choice),
    parallel_tool_calls: checked.parallel_tool_calls,
    response_format: chatFormat(checked.text?.format),
    reasoning_effort: checked.reasoning?.effort,
    max_completion_tokens: checked.max_output_tokens,
    temperature: checked.temperature,
    top_p: checked.top_p,
    top_k: checked.top_k,
    seed: checked.seed,
    chat_template_kwargs: checked.chat_template_kwargs,
    stream,
    stream_options: stream ? { include_usage: true } : undefined,
  };
  const { metadata } = body.values;
  const imagePaths = imagePathsOf(messages, own);
  return { parameters: checked, metadata, items, chat: { values, toolsJson }, imagePaths };
}

function imagePathsOf(messages: readonly Message[], input: readonly Item[]): Map<string, string> {
  const given = new Map<unknown, string>();
  for (const [index, item] of input.entries()) {
    const field = item.type === "message" ? "content" : "output";
    if ("parts" in item) given.set(item.parts, `input[${index}].${field}`);
  }
  const paths = new Map<string, string>();
  for (const [index, { content }] of messages.entries()) {
    const path = given.get(content);
    if (path) paths.set(`messages[${index}].content`, path);
  }
  return paths;
}

/** Nests each tool as chat completions do. It works on the text, which keeps numbers and key order. */
function chatTools(tools: readonly z.infer<typeof typed>[], written = JSON.stringify(tools)): string {
  const texts = jsonEntries(written);
  const nested = tools.map((tool, index) => {
    if (tool.type !== "function") {
      throw unsupported(`tools[${index}].type`, `The tool type ${tool.type}`, "Use function tools");
    }
    check(functionTool, tool, "tools", index);
    const members = jsonEntries(texts[index]).filter((member) => {
      const name: string = JSON.parse(member.slice(0, closingQuote(member, 0) + 1));
      // This API asks for a null where chat completions leave a member out.
      return name !== "type" && tool[name] !== null;
    });
    return `{"type":"function","function":{${members.join()}}}`;
  });
  return `[${nested.join()}]`;
}

function chatToolChoice(choice: ResponsesRequest["parameters"]["tool_choice"]): unknown {
  if (typeof choice !== "object") return choice;
  if (choice.type !== "function") {
    const advice = "Use none, auto, required or a named function";
    throw unsupported("tool_choice.type", `A tool_choice of type ${choice.type}`, advice);
  }
  return { type: "function", function: { name: check(namedFunction, choice, "tool_choice").name } };
}

function chatFormat(given: z.infer<typeof format> | null | undefined): unknown {
  if (given?.type !== "json_schema") return given;
  const { type, ...json_schema } = given;
  return { type, json_schema };
}
