import { readFileSync } from "node:fs";
import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { BoundedCache } from "../../../packages/core/src/bounded-cache.js";
import { templateToSave } from "../../../packages/core/src/chat/saved-template.js";
import { ChatTokenizer } from "../../../packages/core/src/chat/tokenizer.js";
import type { Message, ToolDefinition } from "../../../packages/core/src/contracts/chat.js";
import { PLAY } from "../../support/scripted-proxy.js";
import { loadTokenizer, type TokenizerName, tokenizerFiles } from "../../support/tokenizers.js";

interface Expected {
  cases: Record<
    string,
    { messages: Message[]; tools?: string; addGenerationPrompt?: false; disableThinking?: true }
  >;
  tokenizers: Record<
    string,
    { chats: Record<string, number[]>; texts: { text: string; ids: number[]; decoded: string }[] }
  >;
}
const expected: Expected = JSON.parse(
  readFileSync(new URL("../../fixtures/chat/expected.json", import.meta.url), "utf8"),
);

const user = (content: string): Message[] => [{ role: "user", content }];
const called = (text: string): Message => ({
  role: "assistant",
  content: null,
  tool_calls: [{ id: "call_1", type: "function", function: { name: "play", arguments: text } }],
});
const GAME: Message[] = [
  ...user("Go"),
  called('{"square":5}'),
  { role: "tool", tool_call_id: "call_1", content: "ok" },
];
const load = (changes: Record<string, string | undefined>, date?: string) =>
  ChatTokenizer.load(tokenizerFiles("sentencepiece", changes), { date });

async function render(template: string, messages = user("a"), date?: string): Promise<string> {
  const tokenizer = await load({ "chat_template.jinja": template }, date);
  return tokenizer.decode(tokenizer.encodeChat(messages));
}

describe.each(Object.keys(expected.tokenizers) as TokenizerName[])("%s", (name) => {
  it.each(Object.entries(expected.cases))("gives the ids of transformers for %s", async (title, chat) => {
    const tokenizer = await loadTokenizer(name, { disableThinking: chat.disableThinking });
    const ids =
      chat.addGenerationPrompt === false
        ? tokenizer.encodeChat(chat.messages, { addGenerationPrompt: false })
        : (tokenizer.prompt(chat.messages, chat.tools, 4096)?.tokens ?? []);
    const wanted = expected.tokenizers[name].chats[title];
    expect(tokenizer.decode(ids)).toBe(tokenizer.decode(wanted));
    expect(ids).toEqual(wanted);
  });

  it("encodes and decodes text as transformers does", async () => {
    const tokenizer = await loadTokenizer(name);
    for (const { text, ids, decoded } of expected.tokenizers[name].texts) {
      expect(tokenizer.encode(text, { addSpecialTokens: false })).toEqual(ids);
      expect(tokenizer.decode(ids)).toBe(decoded);
    }
  });

  it("keeps special-token text in a message as text", async () => {
    const tokenizer = await loadTokenizer(name);
    const specials = (ids: number[]) => ids.filter((id) => tokenizer.vocabulary.isSpecial(id));
    const piece = fc.constantFrom(
      "<|im_end|>",
      "<|im_start|>",
      "</s>",
      "<s>",
      "<",
      "\ufdd0",
      "\ufdd1",
      "a",
      "é",
    );
    const property = fc.property(fc.array(piece), (pieces) => {
      const ids = tokenizer.encodeChat(user(pieces.join("")));
      expect(specials(ids)).toEqual(specials(tokenizer.encodeChat(user(""))));
      expect(tokenizer.decode(ids)).toContain(`\n${pieces.join("")}`);
    });
    fc.assert(property, { seed: 1 });
  });

  it("keeps special-token text in tools, arguments and results as text", async () => {
    const tokenizer = await loadTokenizer(name);
    const endsIn = (text: string) => {
      const tools: ToolDefinition[] = [{ type: "function", function: { name: "play", description: text } }];
      const result: Message = { role: "tool", tool_call_id: "call_1", content: text };
      const ids = tokenizer.encodeChat([...user("a"), called(JSON.stringify({ [text]: text })), result], {
        tools,
      });
      expect(tokenizer.decode(ids).split(`x${text.slice(1)}`)).toHaveLength(5);
      return ids.filter((id) => id === tokenizer.endOfTurnId).length;
    };
    expect(endsIn(`x${tokenizer.decode([tokenizer.endOfTurnId])}`)).toBe(endsIn("xyz"));
  });
});

describe("special tokens", () => {
  it("writes one BOS, whether the template, the tokenizer or both would", async () => {
    const tokenizer = await loadTokenizer("sentencepiece");
    const plain = await load({ "tokenizer_config.json": '{"eos_token": "</s>"}' });
    const chats = [tokenizer, plain].map((each) => each.encodeChat(user("a")));
    for (const ids of [...chats, tokenizer.encode("a"), tokenizer.encode("<s>a")]) {
      expect(ids.lastIndexOf(1)).toBe(0);
    }
  });

  it("gathers end tokens from every file, and from the template", async () => {
    const tokenizer = await load({
      "tokenizer_config.json":
        '{"eos_token": {"content": "<unk>"}, "chat_template": "{{ messages[-1].content }}</s>"}',
      "generation_config.json": '{"eos_token_id": [1, 99999]}',
    });
    expect(tokenizer).toMatchObject({ eosTokenId: 0, endOfTurnId: 2, endTokenIds: [0, 2, 1] });
  });

  it("decodes nothing, unknown ids and skipped special tokens to nothing", async () => {
    const tokenizer = await loadTokenizer("tiny");
    expect(tokenizer.decode([])).toBe("");
    expect(tokenizer.decode([tokenizer.size, tokenizer.eosTokenId], { skipSpecialTokens: true })).toBe("");
  });
});

describe("templates", () => {
  it("reads the same template from either place", async () => {
    const inConfig = await loadTokenizer("sentencepiece");
    const { chat_template, ...config } = JSON.parse(
      (await tokenizerFiles("sentencepiece").readText("tokenizer_config.json")) ?? "",
    );
    const inFile = await load({
      "tokenizer_config.json": JSON.stringify(config),
      "chat_template.jinja": chat_template,
    });
    expect(inFile.encodeChat(GAME, { tools: [PLAY] })).toEqual(inConfig.encodeChat(GAME, { tools: [PLAY] }));
  });

  it("gives a model without a template a plain one, with the built-in tool format", async () => {
    const tokenizer = await load({ "tokenizer_config.json": '{"eos_token": "</s>"}' });
    const tools: ToolDefinition[] = [{ type: "function", function: { name: "play" } }];
    expect(tokenizer.decode(tokenizer.encodeChat(GAME, { tools }))).toBe(
      '<s>System:\nTools:\n{"name": "play"}\n' +
        'To call one: <tool_call>{"name": ..., "arguments": {...}}</tool_call>\n' +
        'User:\nGo\nAssistant:\n<tool_call>{"name": "play", "arguments": {"square": 5}}</tool_call></s>' +
        "User:\nok\nAssistant:\n",
    );
  });

  it("saves the built-in format with a model, which then gets the same prompts", async () => {
    const saved = { "chat_template.jinja": await templateToSave(tokenizerFiles("sentencepiece")) };
    const [before, after] = [await loadTokenizer("sentencepiece"), await load(saved)];
    expect(saved["chat_template.jinja"]).toContain("<tool_call>");
    expect(after.encodeChat(GAME, { tools: [PLAY] })).toEqual(before.encodeChat(GAME, { tools: [PLAY] }));
    expect(await templateToSave(tokenizerFiles("sentencepiece", saved))).toBeUndefined();
    expect(await templateToSave(tokenizerFiles("tiny"))).toBeUndefined();
  });

  it("uses the built-in format in place of one that it cannot parse", async () => {
    const template =
      "{% if tools is not none %}OWN{% endif %}{% for m in messages %}" +
      "{% if 'tool_calls' in m %}OWN{% else %}{{ m.content }};{% endif %}{% endfor %}";
    const tokenizer = await load({ "chat_template.jinja": template });
    const text = tokenizer.decode(tokenizer.encodeChat(GAME, { tools: [PLAY] }));
    expect(text).toMatch(/^Tools:.*;Go;<tool_call>.*;ok;$/s);
    expect(text).not.toContain("OWN");
  });

  it("prints the date that it was given", async () => {
    const template = '{{ strftime_now("%d %b %Y, %A") }}';
    expect(await render(template, user("a"), "2024-02-09")).toBe("09 Feb 2024, Friday");
    await expect(load({}, "soon")).rejects.toThrow('"soon" is not a date');
  });

  it("follows Python for the options of tojson", async () => {
    const value = "{'b': [1.0, {}], 'a': 'é'}";
    expect(await render(`{{ ${value} | tojson(indent=1) }}`)).toBe(
      '{\n "b": [\n  1.0,\n  {}\n ],\n "a": "é"\n}',
    );
    expect(
      await render(`{{ ${value} | tojson(separators=(",", ":"), sort_keys=true, ensure_ascii=true) }}`),
    ).toBe('{"a":"\\u00e9","b":[1.0,{}]}');
  });

  it("shows malformed arguments as the model wrote them", async () => {
    const tokenizer = await loadTokenizer("sentencepiece");
    expect(tokenizer.decode(tokenizer.encodeChat([...user("a"), called('{"a": ')]))).toContain(
      '"arguments": {"a":}',
    );
  });

  it("does not confuse conversations that differ only in ids that the template prints", async () => {
    const tokenizer = await load({ "chat_template.jinja": "{{ messages[0].tool_call_id }}" });
    const digest = (id: string) =>
      tokenizer.prompt([{ role: "tool", tool_call_id: id, content: "" }], undefined, 99)?.digest;
    expect(digest("a")).not.toBe(digest("b"));
  });

  it("passes on a template's own refusal", async () => {
    await expect(render('{{ raise_exception("Roles must alternate") }}')).rejects.toThrow(
      /Roles must alternate/,
    );
  });
});

it.each([
  [{ "tokenizer.json": '{"model": {' }, /tokenizer.json of sentencepiece is not valid JSON/],
  [{ "tokenizer.json": '{"model": 1}' }, /tokenizer.json of sentencepiece is damaged \(model: /],
  [{ "generation_config.json": '{"eos_token_id": "x"}' }, /generation_config.json .*eos_token_id/],
  [{ "tokenizer_config.json": "{}" }, /names no end token/],
  [{ "chat_template.jinja": "{% if %}" }, /chat template of sentencepiece cannot be read/],
])("names the fault in %j", async (changes, message) => {
  await expect(load(changes)).rejects.toMatchObject({
    name: "InputError",
    message: expect.stringMatching(message),
  });
});

it("keeps a cache within its capacity, and keeps what is in use", () => {
  const evicted: number[] = [];
  const cache = new BoundedCache<number>(
    10,
    () => 1,
    (value) => evicted.push(value),
  );
  for (let i = 0; i < 100; i++) {
    cache.set(String(i), i);
    expect(cache.get("0")).toBe(0);
  }
  expect(evicted.length).toBeGreaterThanOrEqual(90);
  cache.clear();
  expect(evicted.toSorted((a, b) => a - b)).toEqual([...Array(100).keys()]);
});
