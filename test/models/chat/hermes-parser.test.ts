import { expect, it } from "vitest";
import { HermesParser } from "../../../packages/models/src/chat/hermes-parser.js";

function parse(pieces: string[], cutOff = false) {
  const parser = new HermesParser();
  const parts = [...pieces.flatMap((piece) => parser.push(piece)), ...parser.finish(cutOff)];
  return {
    content: parts.filter((part) => typeof part === "string").join(""),
    calls: parts.flatMap((part) => (typeof part === "string" ? [] : [`${part.name} ${part.arguments}`])),
  };
}

const call = (text: string) => `<tool_call>\n{"name": "f", "arguments": ${text}}\n</tool_call>`;

it.each([
  ["plain text", " a < b \n", " a < b \n", []],
  ["text and two calls", `Sure.\n${call("{}")}\n${call('{"a": 1.0}')}\n`, "Sure.", ["f {}", 'f {"a": 1.0}']],
  ["a quoted closing tag", call('{"a": "\\"</tool_call>"}'), "", ['f {"a": "\\"</tool_call>"}']],
  [
    "arguments first",
    '<tool_call>{"arguments": {"name": 1}, "name": "f"}</tool_call>',
    "",
    ['f {"name": 1}'],
  ],
  ["arguments in a string", call('"{\\"a\\": 1}"'), "", ['f {"a": 1}']],
  ["malformed arguments", call('{"a": }'), "", ['f {"a": }']],
  ["an unbalanced quote", call('{"a: 1}'), "", ['f {"a: 1}']],
  ["no closing tag", '<tool_call>{"name": "f"}', "", ["f {}"]],
  ["no name", "a <tool_call>oops</tool_call> b", "a <tool_call>oops</tool_call> b", []],
  [
    "a call inside thinking",
    `<think>${call("1")}</think>${call("{}")}`,
    `<think>${call("1")}</think>`,
    ["f {}"],
  ],
])("reads %s", (_, text, content, calls) => {
  expect(parse([text])).toEqual({ content, calls });
});

it("drops a call that is cut off at any point", () => {
  const text = call('{"a": "</tool_call>"}');
  for (let length = 1; length < text.length; length++) {
    expect(parse(["Sure.\n", text.slice(0, length)], true)).toEqual({ content: "Sure.", calls: [] });
  }
});
