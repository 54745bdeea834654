import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { TextStream } from "../../packages/core/src/chat/text-stream.js";
import { ThinkingParser, type ThinkingStart } from "../../packages/core/src/chat/thinking.js";
import { fuzzing } from "../support/fuzz.js";
import { FORMATS, formatTokenizer, parse, read, tokensOfCall } from "../support/reply-parsers.js";

const NOISE = ['"', "\\", '\\"', " ", "\n", "{", "}", ";", "<", "a", "é🙂", "to=", "<think>", "</think>"];

function cutAt(text: string, places: readonly number[]): string[] {
  const ends = [...places.map((place) => place % (text.length + 1)).sort((a, b) => a - b), text.length];
  return ends.map((end, i) => text.slice(ends[i - 1] ?? 0, end));
}

describe.each(FORMATS)("a reply in the format of %s", async (family) => {
  const tokenizer = await formatTokenizer(family);
  const call = tokensOfCall(tokenizer, "f", '{"a": "b"}').map((id) => tokenizer.decode([id]));
  const markers = call.filter((text) => /^<.+>$/.test(text));
  const structure = [...markers, "<|channel|>", "analysis", "<|end|>", "<|start|>", "assistant"];
  const fragment = fc.oneof(
    fc.constantFrom(...structure, ...NOISE).map((text) => [text]),
    fc.subarray(call),
    fc.nat(call.length).map((length) => call.slice(0, length)),
    fc.constant(call),
  );
  const reply = fc.array(fragment, { maxLength: 8 }).map((fragments) => fragments.flat());

  it("gives the same content and calls wherever it is cut", () => {
    const property = fc.property(reply, fc.array(fc.nat()), fc.boolean(), (tokens, places, cutOff) => {
      const { answer } = read(tokenizer, tokens, "optional", cutOff);
      const text = answer.join("");
      const whole = parse(tokenizer, [text], cutOff);
      for (const pushes of [answer, text.split(""), cutAt(text, places)]) {
        expect(parse(tokenizer, pushes, cutOff)).toEqual(whole);
      }
    });
    fc.assert(property, fuzzing(150));
  });

  it("gives back the call that its template wrote", () => {
    const text = fc.oneof(
      fc.array(fc.constantFrom(...structure, ...NOISE, call.join(""))).map((pieces) => pieces.join("")),
      fc.string({ unit: "binary" }),
    );
    const values = fc.dictionary(text, fc.oneof(text, fc.jsonValue({ maxDepth: 2 })), { maxKeys: 3 });
    const property = fc.property(fc.stringMatching(/^[\w-]{1,12}$/), values, (name, given) => {
      const written = JSON.stringify(given);
      const stream = new TextStream([], false, tokenizer.thinkingReader("optional"));
      const ids = tokensOfCall(tokenizer, name, written);
      const pushes = [...ids.map((id) => stream.push(tokenizer.replyBytes(id))), stream.finish(false)];
      const { content, calls } = parse(tokenizer, pushes);
      const parsed = calls.map((each) => [each.name, JSON.parse(each.arguments)]);
      expect([content, parsed]).toEqual(["", [[name, JSON.parse(written)]]]);
    });
    fc.assert(property, fuzzing(10));
  });
});

it("finds the same thinking and answer wherever a reply is cut", () => {
  const think = (start: ThinkingStart, pushes: readonly string[], cutOff: boolean) => {
    const parser = new ThinkingParser(start);
    return [pushes.map((text) => parser.push(text)).join("") + parser.finish(cutOff), parser.text];
  };
  const pieces = fc.array(fc.constantFrom("<think>", "</think>", "<", "</th", "ink>", "\n", " ", "a"));
  const start = fc.constantFrom<ThinkingStart>("open", "optional");
  const property = fc.property(
    start,
    pieces,
    fc.array(fc.nat()),
    fc.boolean(),
    (start, pieces, places, cutOff) => {
      const text = pieces.join("");
      for (const pushes of [pieces, text.split(""), cutAt(text, places)]) {
        expect(think(start, pushes, cutOff)).toEqual(think(start, [text], cutOff));
      }
    },
  );
  fc.assert(property, fuzzing(1000));
});
