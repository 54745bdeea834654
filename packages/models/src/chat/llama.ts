import {
  type ChatFormat,
  type ChatModel,
  type ChatSyntax,
  chatFormat,
  outlineJson,
  parseJsonObject,
  type ReplyParser,
  type ReplyPart,
  type WrittenCall,
} from "../../../core/src/index.js";

const OPENING = '{"name": "';
/** The model sometimes copies `type` from the tool's description. */
const CALL_START =
  /^\s*\{\s*(?:"type"\s*:\s*"function"\s*,\s*)?"name"\s*:\s*"([^"\\]+)"\s*,\s*"parameters"\s*:/;
/** Text that has gone this far without matching `CALL_START` will not. */
const LONGEST_START = 256;

/** Llama 3.1 to 3.3, whose call is a whole reply of `{"name": …, "parameters": …}`. */
@chatFormat("llama-3", { description: "Llama 3.1, 3.2 and 3.3" })
export class Llama3 implements ChatFormat {
  recognise(model: ChatModel): ChatSyntax | undefined {
    const call = `<|end_header_id|>\n\n${OPENING}trial", "parameters": {"a": 1}}`;
    if (!model.template.includes("<|end_header_id|>")) return undefined;
    if (!model.trial(model.template).includes(call)) return undefined;
    const literal = JSON.stringify;
    return {
      oneCallPerTurn: true,
      endTokens: ["<|eot_id|>", "<|eom_id|>"],
      tools: {
        opening: { tag: '{"name":', text: OPENING, after: /^\s*$/ },
        parser: () => new LlamaParser(),
        grammar(tools) {
          const choices = tools.map(
            ({ name, rule }) => `${literal(`${literal(name)}, "parameters": `)} ${rule}`,
          );
          return `${literal('{"name": ')} (${choices.join(" | ")}) "}"`;
        },
      },
    };
  }
}

/** No tag closes a call, so a reply that starts as one is held until it ends. */
class LlamaParser implements ReplyParser {
  private state: "start" | "calls" | "content" = "start";
  private held = "";

  push(text: string): ReplyPart[] {
    if (this.state === "content") return text ? [text] : [];
    this.held += text;
    if (this.state === "calls") return [];
    if (CALL_START.test(this.held.slice(0, LONGEST_START))) this.state = "calls";
    else if (/^\s*[^\s{]/.test(this.held) || this.held.length >= LONGEST_START) this.state = "content";
    return this.state === "content" ? [this.held] : [];
  }

  finish(cutOff: boolean): ReplyPart[] {
    if (this.state === "content") return [];
    if (this.state === "start") return this.held && !(cutOff && startsCall(this.held)) ? [this.held] : [];
    const parts: ReplyPart[] = [];
    let rest = this.held;
    for (let start = CALL_START.exec(rest); start; start = CALL_START.exec(rest)) {
      const end = endOfObject(rest);
      if (end < 0 && cutOff) return parts;
      parts.push(readCall(end < 0 ? rest : rest.slice(0, end), start));
      // The model joins several calls with semicolons.
      rest = end < 0 ? "" : rest.slice(end).trimStart();
      if (rest[0] === ";") rest = rest.slice(1).trimStart();
    }
    return rest && !(cutOff && startsCall(rest)) ? [...parts, rest] : parts;
  }
}

/** Whether more text could make this the start of a call, as the template spaces one. */
function startsCall(text: string): boolean {
  const unnamed = text.trimStart().replace(/^(\{"name": ")[^"\\]*/, "$1");
  return unnamed !== "" && `${OPENING}", "parameters":`.startsWith(unnamed);
}

/** One with a name is a call even if the rest is malformed, so that the agent can say so. */
function readCall(text: string, [start, name]: RegExpExecArray): WrittenCall {
  const call = parseJsonObject(text);
  if (typeof call?.parameters === "string") return { name, arguments: call.parameters };
  const written = call && outlineJson(text, "parameters").member;
  return { name, arguments: written ?? text.slice(start.length).trim().replace(/\}$/, "").trim() };
}

/** Where the object that some text starts with ends, or -1. */
function endOfObject(text: string): number {
  let depth = 0;
  let inString = false;
  for (let i = 0; i < text.length; i++) {
    if (text[i] === '"') inString = !inString;
    else if (inString) i += Number(text[i] === "\\");
    else if (text[i] === "{") depth++;
    else if (text[i] === "}" && --depth === 0) return i + 1;
  }
  return -1;
}
