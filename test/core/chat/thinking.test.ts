import { expect, it } from "vitest";
import { ThinkingParser, type ThinkingStart } from "../../../packages/core/src/chat/thinking.js";

function parse(start: ThinkingStart, pieces: readonly string[], cutOff = false): [string, string] {
  const parser = new ThinkingParser(start);
  const answer = pieces.map((piece) => parser.push(piece)).join("") + parser.finish(cutOff);
  return [parser.text, answer];
}

it.each<[ThinkingStart, string, string, string]>([
  ["optional", "<think>\n a\n\nb \n</think>\n\n c\n", " a\n\nb ", " c\n"],
  ["optional", " \n<think></think>c", "", "c"],
  ["optional", "\nc <think>a</think>", "", "\nc <think>a</think>"],
  ["optional", "<think>a<think></think>c</think>", "a<think>", "c</think>"],
  ["optional", "<think>a </thin", "a </thin", ""],
  ["optional", "<thin", "", "<thin"],
  ["open", "a\n</think>\n\nc", "a", "c"],
  ["none", "<think>a</think>c", "", "<think>a</think>c"],
])("with thinking %s, splits %j", (start, text, thinking, answer) => {
  expect(parse(start, [text])).toEqual([thinking, answer]);
});

it("gives no answer for thinking that is cut off at any point", () => {
  const text = "<think>\nhm\n</think>\n\n";
  for (let length = 1; length <= text.length; length++) {
    const [thinking, answer] = parse("optional", [text.slice(0, length)], true);
    expect(["hm".startsWith(thinking), answer]).toEqual([true, ""]);
  }
});
