import type { ChatLayout, ChatModel, ChatSyntax, ThinkingMarkers } from "../contracts/chat-format.js";
import type { ModelFiles } from "../contracts/model.js";
import { InputError, messageOf } from "../errors.js";
import { TEMPLATE_FILE } from "../model/layout.js";
import { readChatTemplate } from "./files/tokenizer-files.js";
import { TemplateLimitError } from "./jinja/budget.js";
import { loadJson } from "./jinja/python-json.js";
import { ChatTemplate } from "./jinja/template.js";
import { messagesValue, type PlainMessage } from "./messages.js";
import { END_THINK, THINK, THINK_TAGS } from "./thinking.js";

const TRIAL_CALL = { id: "123456789", name: "trial", arguments: '{"a": 1}' };
const TRIAL_TOOLS = JSON.stringify([
  {
    type: "function",
    function: { name: "trial", description: "", parameters: { type: "object", properties: {} } },
  },
]);

/** The template for a model that has none. The line break after a role keeps a reply's first token apart. */
export function plainTemplate(bos: string, eos: string): string {
  return String.raw`{{- ${JSON.stringify(bos)} }}
{%- for message in messages %}
  {{- (message.role | capitalize) + ":\n" + message.content }}
  {{- ${JSON.stringify(eos)} if message.role == "assistant" else "\n" }}
{%- endfor %}
{%- if add_generation_prompt %}
  {{- "Assistant:\n" }}
{%- endif %}`;
}

/** A format's layout with its defaults filled in. It can be sent to another thread. */
export interface ChosenLayout extends ChatLayout {
  readonly template: string;
  readonly showsTools: boolean;
}

/** A model's template, and the way that it writes replies. */
export interface ChosenFormat extends Pick<ChatSyntax, "tools" | "markers" | "reader"> {
  readonly layout: ChosenLayout;
  readonly template: ChatTemplate;
}

/**
 * Reads a model's template, and takes the first of its formats that recognises it. Given a `layout`, it asks
 * none, and the result can only make prompts.
 */
export async function chooseFormat(
  files: ModelFiles,
  settings: { fallback: string; constants: Record<string, unknown>; date: Date; layout?: ChosenLayout },
): Promise<ChosenFormat> {
  const compiled = new Map<string, ChatTemplate>();
  const compile = (source: string): ChatTemplate => {
    try {
      const template = compiled.get(source) ?? new ChatTemplate(source, settings.constants, settings.date);
      compiled.set(source, template);
      return template;
    } catch (error) {
      throw new InputError(`The chat template of ${files.name} cannot be read: ${messageOf(error)}`);
    }
  };
  if (settings.layout) return { layout: settings.layout, template: compile(settings.layout.template) };
  const own = (await readChatTemplate(files)) ?? settings.fallback;
  const model: ChatModel = {
    template: own,
    trial: (source, calls = 1) => trial(compile(source), calls, files.name),
  };
  let syntax: ChatSyntax | undefined;
  for (const format of files.chatFormats ?? []) syntax ??= format.recognise(model);
  const { tools, markers, template: source = own } = syntax ?? {};
  const template = compile(source);
  const layout = {
    template: source,
    showsTools: tools !== undefined,
    thinking: syntax?.thinking ?? findThinkTags(source, template),
    answerPrefix: syntax?.answerPrefix,
    controlTokens: syntax?.controlTokens,
    endTokens: syntax?.endTokens,
    oneCallPerTurn: syntax?.oneCallPerTurn,
  };
  return { layout, template, tools, markers, reader: syntax?.reader?.bind(syntax) };
}

function findThinkTags(source: string, template: ChatTemplate): ThinkingMarkers | undefined {
  if (!source.includes(THINK) && !source.includes(END_THINK)) return undefined;
  const messages = [
    { role: "user", content: "?" },
    { role: "assistant", content: "trial reply", reasoning_content: "!" },
  ];
  try {
    const text = template.render(messagesValue(messages, String), undefined, false);
    return {
      ...THINK_TAGS,
      gap: new RegExp(`${END_THINK}(\n*)trial reply`).exec(text)?.[1] ?? THINK_TAGS.gap,
    };
  } catch {
    // A template that insists on some other conversation still thinks.
    return THINK_TAGS;
  }
}

function trial(template: ChatTemplate, calls: number, model: string): string {
  const messages: PlainMessage[] = [
    { role: "user", content: "?" },
    { role: "assistant", content: "", tool_calls: Array(calls).fill(TRIAL_CALL) },
    { role: "tool", content: "!", tool_call_id: TRIAL_CALL.id },
  ];
  try {
    return template.render(messagesValue(messages, String), loadJson(TRIAL_TOOLS, String), true);
  } catch (error) {
    if (error instanceof TemplateLimitError) throw pastLimit(model, error);
    // Many templates raise on a role that they do not know, which is an answer too.
    return "";
  }
}

/** The refusal of a template that has passed a limit. */
export function pastLimit(model: string, { message }: TemplateLimitError): InputError {
  return new InputError(
    `The chat template of ${model} was stopped: ${message}. Put another in its ${TEMPLATE_FILE}.`,
  );
}
