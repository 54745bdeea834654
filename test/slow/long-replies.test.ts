import { expect, it } from "vitest";
import { FORMATS, formatTokenizer, parse, read, tokensOfCall } from "../support/reply-parsers.js";

// A parser that went back to the start at each push would take hours, and so never pass.
it.each(FORMATS)("a reply of %s is read once, however long the model repeats itself", async (format) => {
  const tokenizer = await formatTokenizer(format);
  const call = tokensOfCall(tokenizer, "f", '{"a": "b"}').map((id) => tokenizer.decode([id]));
  const inString = call.slice(
    0,
    call.findLastIndex((text) => text.includes("b")),
  );
  for (const start of [[], ["<think>", "a"], call.slice(0, 1), inString]) {
    const tokens = start.concat(Array(2 ** 18).fill("\n".repeat(16)), "z");
    const { answer, thinking } = read(tokenizer, tokens, "optional");
    const { content, calls } = parse(tokenizer, answer);
    expect([thinking, content, calls.at(0)?.arguments].some((text) => text?.endsWith("z"))).toBe(true);
  }
  const unbalanced = call.join("").replaceAll('"', '\\"');
  for (const text of [call.join(""), unbalanced]) {
    const { content, calls } = parse(tokenizer, [text.repeat(2 ** 15)]);
    expect(content.length + calls.length).toBeGreaterThanOrEqual(2 ** 15);
  }
});
