import type OpenAI from "openai";
import { describe, expect, it } from "vitest";
import type { ChatTokenizer } from "../../../packages/core/src/chat/tokenizer.js";
import { FAMILIES, type Family, familyTokenizer } from "../../support/chat-formats.js";
import { HELLO, PLAY, scriptedProxy } from "../../support/scripted-proxy.js";

/** Reads a reply as the proxy does. Each of `pieces` is tokenized apart. */
function read(tokenizer: ChatTokenizer, pieces: string[], cutOff = false) {
  const reader = tokenizer.thinkingReader(tokenizer.layout.thinking ? "optional" : "none");
  const ids = pieces.flatMap((piece) => tokenizer.encode(piece));
  const decoder = new TextDecoder();
  const texts = ids.map((id) =>
    decoder.decode(Buffer.from(tokenizer.replyBytes(id), "latin1"), { stream: true }),
  );
  const answer = [...texts.map((text) => reader.push(text)), reader.finish(cutOff)];
  const parser = tokenizer.toolSyntax?.parser();
  if (!parser) throw new Error("The format has no tools.");
  const pushes = [...answer.join("")];
  const parts = [...pushes.flatMap((text) => parser.push(text)), ...parser.finish(cutOff)];
  return [
    reader.text,
    parts.filter((part) => typeof part === "string").join(""),
    ...parts.flatMap((part) => (typeof part === "string" ? [] : [`${part.name} ${part.arguments}`])),
  ];
}

const on = (channel: string, text: string) => `<|channel|>${channel}<|message|>${text}`;
const NEXT = "<|end|><|start|>assistant";
const CALLS: Record<Family, (...written: string[]) => string> = {
  harmony: (...all) =>
    all.map((text) => on("commentary to=functions.play <|constrain|>json", text)).join(NEXT),
  deepseek: (...all) =>
    `<｜tool▁calls▁begin｜>${all.map((text) => `<｜tool▁call▁begin｜>play<｜tool▁sep｜>${text}<｜tool▁call▁end｜>`).join("")}<｜tool▁calls▁end｜>`,
  kimi: (...all) =>
    `<|tool_calls_section_begin|>${all.map((text, n) => `<|tool_call_begin|>functions.play:${n}<|tool_call_argument_begin|>${text}<|tool_call_end|>`).join("")}<|tool_calls_section_end|>`,
  llama: (...all) => all.map((text) => `{"name": "play", "parameters": ${text}}`).join("; "),
};
const THOUGHTS: Record<Family, string> = {
  harmony: on("analysis", "Hm é") + NEXT,
  deepseek: "Hm é</think>",
  kimi: "<think>Hm é</think>",
  llama: "",
};

it.each<[Family, string[], string[]]>([
  ["harmony", [on("final", " a\n")], ["", " a\n"]],
  ["harmony", [on("analysis", "a"), NEXT, on("analysis", "b"), NEXT, on("final", "c")], ["a\n\nb", "c"]],
  [
    "harmony",
    [on("commentary", "Wait."), NEXT, " to=functions.f", on("commentary json", "{}")],
    ["", "Wait.", "f {}"],
  ],
  ["harmony", [on("analysis to=python code", "1+1")], ["", "", "python 1+1"]],
  ["harmony", [on("final <|constrain|>json", "{}")], ["", "{}"]],
  ["harmony", [on("final", "a <|"), "end|> b"], ["", "a <|end|> b"]],
  ["harmony", ["to be"], ["", "to be"]],
  ["harmony", ["<|channel|>final no header"], ["", " no header"]],
  ["deepseek", ["a\n", CALLS.deepseek("{}"), "b"], ["", "a\nb", "play {}"]],
  [
    "deepseek",
    ["<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>f<｜tool▁sep｜>{}<｜tool▁calls▁end｜>"],
    ["", "", "f {}"],
  ],
  [
    "kimi",
    [
      "<|tool_calls_section_begin|> <|tool_call_begin|> a.b:12 <|tool_call_argument_begin|> {} <|tool_call_end|> ",
    ],
    ["", "", "a.b {}"],
  ],
  ["kimi", ["<|tool_calls_section_begin|><|tool_call_begin|>oops<|tool_call_end|>"], ["", "oops"]],
  [
    "llama",
    ['<|python_tag|>{"type": "function", "name": "f", "parameters": {"a": "}"}}'],
    ["", "", 'f {"a": "}"}'],
  ],
  ["llama", ['{"name": "Bob", "age": 3}'], ["", '{"name": "Bob", "age": 3}']],
  ["llama", [`Say ${CALLS.llama("{}")}`], ["", `Say ${CALLS.llama("{}")}`]],
])("%s reads %j", async (family, pieces, expected) => {
  expect(read(await familyTokenizer(family), pieces)).toEqual(expected);
});

describe.each(FAMILIES)("%s", async (family) => {
  const tokenizer = await familyTokenizer(family, { reasoningMode: "high" });
  const [calls, thought] = [CALLS[family], THOUGHTS[family]];
  const answer = (text: string) => (tokenizer.layout.answerPrefix ?? "") + text;
  const thinking = thought ? "Hm é" : undefined;

  it("reads malformed arguments, and markers that a string quotes", () => {
    expect(read(tokenizer, [calls('{"a": }', "{}")])).toEqual(["", "", 'play {"a": }', "play {}"]);
    expect(read(tokenizer, [calls('{"a: 1}')])).toEqual(["", "", 'play {"a: 1}']);
    const quoting = JSON.stringify({ a: `"${calls("{}")}${NEXT}` });
    const [before, after] = calls("\0").split("\0");
    expect(read(tokenizer, [before, ...quoting, after])).toEqual(["", "", `play ${quoting}`]);
  });

  it("gives no half call, wherever the token limit comes", () => {
    const pieces = tokenizer.encode(calls('{"a": 1}')).map((id) => tokenizer.decode([id]));
    for (let length = 1; length < pieces.length; length++) {
      const whole =
        pieces.slice(0, length).join("").includes("call▁end") ||
        pieces.slice(0, length).includes("<|tool_call_end|>");
      expect(read(tokenizer, pieces.slice(0, length), true)).toEqual([
        "",
        "",
        ...(whole ? ['play {"a": 1}'] : []),
      ]);
    }
  });

  it("answers with thinking and calls, whole, streamed and as a response", async () => {
    const { open, say } = await scriptedProxy({ tokenizer });
    say(thought, calls('{"square": 5}', "{}"));
    const request = { ...HELLO, tools: [PLAY] };
    const [whole] = (await open().client.chat.completions.create(request)).choices;
    const made = ['{"square": 5}', "{}"].map((text) => ({ name: "play", arguments: text }));
    const message = { content: null, tool_calls: made.map((it) => ({ function: it })) };
    expect(whole).toMatchObject({ finish_reason: "tool_calls", message });
    expect(Reflect.get(whole.message, "reasoning_content")).toBe(thinking);

    const stream = open().client.chat.completions.stream(request);
    let streamed = "";
    stream.on("chunk", ({ choices }) => {
      streamed += Reflect.get(choices[0].delta, "reasoning_content") ?? "";
    });
    expect((await stream.finalChatCompletion()).choices[0].message).toMatchObject(message);
    expect(streamed).toBe(thinking ?? "");

    const tools: OpenAI.Responses.Tool[] = [{ type: "function", ...PLAY.function, strict: false }];
    const { output } = await open().client.responses.create({ model: "m", input: "Hello", tools });
    expect(output).toMatchObject([...(thought ? [{ type: "reasoning" }] : []), ...made]);
  });

  it("looks for a stop string only in the answer", async () => {
    const { client, say } = await scriptedProxy({ tokenizer });
    say(thought, answer("Yes, finally"));
    const { choices } = await client.chat.completions.create({ ...HELLO, stop: ["Hm", "final"] });
    expect(choices[0].message.content).toBe("Yes, ");
  });
});
