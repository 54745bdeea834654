import { type ChatFormat, type ChatModel, type ChatSyntax, chatFormat } from "../../../core/src/index.js";
import { type CallSections, sectionMarkers, sectionSyntax } from "./call-sections.js";

const SECTIONS: CallSections = {
  begin: "<｜tool▁calls▁begin｜>",
  callBegin: "<｜tool▁call▁begin｜>",
  separator: "<｜tool▁sep｜>",
  callEnd: "<｜tool▁call▁end｜>",
  end: "<｜tool▁calls▁end｜>",
  label: (name) => JSON.stringify(name),
  nameIn: (label) => label,
};
const { begin, callBegin, separator, callEnd, end } = SECTIONS;
const TURN_TOKENS = ["<｜User｜>", "<｜Assistant｜>", "<｜tool▁output▁begin｜>", "<｜tool▁output▁end｜>"];

/** The published template's switch is `thinking`. */
const THINKING_SWITCH = `{%- if thinking is not defined and enable_thinking is defined %}
  {%- set thinking = enable_thinking %}
{%- endif %}
`;

/**
 * The published template ignores `tools`. The model was trained on this exact wording, so it is quoted from
 * DeepSeek's model card, https://huggingface.co/deepseek-ai/DeepSeek-V3.1, which is under the MIT licence.
 */
const TOOL_LIST = String.raw`{%- if tools %}
  {%- set offer = namespace(text="## Tools\nYou have access to the following tools:\n") %}
  {%- for tool in tools %}
    {%- set offer.text = offer.text + "\n### " + tool.function.name + "\nDescription: "
      + (tool.function.description or "") + "\n\nParameters: "
      + ((tool.function.parameters or {}) | tojson) + "\n" %}
  {%- endfor %}
  {%- set offer.text = offer.text + "\nIMPORTANT: ALWAYS adhere to this exact format for tool use:\n"
    + "${begin}${callBegin}tool_call_name${separator}tool_call_arguments${callEnd}"
    + "{additional_tool_calls}${end}\n\nWhere:\n"
    + "- ${"`tool_call_name`"} must be an exact match to one of the available tools\n"
    + "- ${"`tool_call_arguments`"} must be valid JSON that strictly follows the tool's Parameters Schema\n"
    + "- For multiple tool calls, chain them directly without separators or spaces" %}
  {%- if "system" not in (messages | map(attribute="role") | list) %}
    {%- set offer.text = "\n\n" + offer.text %}
  {%- endif %}
  {%- set messages = messages + [{"role": "system", "content": offer.text}] %}
{%- endif %}
`;

/** The published template takes a call's arguments only as text. */
const ARGUMENTS_AS_TEXT = `{%- set chat = namespace(messages=[], calls=[]) %}
{%- for message in messages %}
  {%- if message.tool_calls %}
    {%- set chat.calls = [] %}
    {%- for call in message.tool_calls %}
      {%- set written = call.function.arguments %}
      {%- set written = written if written is string else written | tojson %}
      {%- set chat.calls = chat.calls + [{"function": {"name": call.function.name, "arguments": written} }] %}
    {%- endfor %}
    {%- set chat.messages = chat.messages
      + [{"role": "assistant", "content": message.content or "", "tool_calls": chat.calls}] %}
  {%- else %}
    {%- set chat.messages = chat.messages + [message] %}
  {%- endif %}
{%- endfor %}
{%- set messages = chat.messages %}
`;

/** DeepSeek-V3.1. Each part that its template lacks is put in front of it. */
@chatFormat("deepseek-v3.1", { description: "DeepSeek-V3.1" })
export class DeepSeek implements ChatFormat {
  recognise(model: ChatModel): ChatSyntax | undefined {
    if (!model.template.includes(separator)) return undefined;
    // V3 and R1 have the same tokens, in another order.
    const call = `${callBegin}trial${separator}{"a": 1}${callEnd}`;
    let template = [model.template, ARGUMENTS_AS_TEXT + model.template].find((candidate) =>
      model.trial(candidate).includes(call),
    );
    if (template === undefined) return undefined;
    if (!model.trial(template).replace(call, "").includes("trial")) template = TOOL_LIST + template;
    if (!template.includes("enable_thinking")) template = THINKING_SWITCH + template;
    const markers = sectionMarkers(SECTIONS);
    return {
      template,
      thinking: { open: "<think>", close: "</think>", padding: "", gap: "" },
      markers,
      controlTokens: [...markers, ...TURN_TOKENS],
      tools: sectionSyntax(SECTIONS),
    };
  }
}
