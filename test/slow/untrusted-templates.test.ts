import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it, vi } from "vitest";
import { ChatTokenizer } from "../../packages/core/src/chat/tokenizer.js";
import { COMPANION_FILES, CONFIG_FILE } from "../../packages/core/src/model/layout.js";
import { FAMILIES, familyTokenizer } from "../support/chat-formats.js";
import { copyFixture } from "../support/model-fixtures.js";
import { HELLO, PLAY } from "../support/scripted-proxy.js";
import { tinyTrainer } from "../support/tiny-trainer.js";
import { tokenizerFiles } from "../support/tokenizers.js";
import { userFolder } from "../support/user-folder.js";

async function promptWith(changes: Record<string, string>): Promise<string> {
  const tokenizer = await ChatTokenizer.load(tokenizerFiles("sentencepiece", changes));
  return tokenizer.decode(tokenizer.encodeChat(HELLO.messages));
}

const render = (template: string) => promptWith({ "chat_template.jinja": template });
const refusal = (message: RegExp) => ({ name: "InputError", message: expect.stringMatching(message) });
/** Sets `n.x` to `start`, and then to `next` forty times. */
const grown = (start: string, next: string) =>
  `{% set n = namespace(x=${start}) %}{% for i in range(40) %}{% set n.x = ${next} %}{% endfor %}`;

describe("a chat template", () => {
  it("finds nothing of JavaScript's in any value, or among its globals", async () => {
    const values = ["messages", "messages[0]", "'a'", "1", "range", "namespace()", "loop", "'a'.upper", "m"];
    const members = ["constructor", "prototype", "__proto__", "__class__", "call", "value", "toString"];
    const lookups = values.flatMap((value) =>
      members.flatMap((name) => [`(${value}).${name}`, `(${value})["${name}"]`]),
    );
    const globals = ["process", "globalThis", "require", "Function", "eval", "this", "self", ...members];
    const mapped = "(messages | map(attribute='constructor.constructor'))[0]";
    const shown = [...lookups, ...globals, mapped].map((each) => `{{ "!" if ${each} is defined }}`).join("");
    expect(await render(`{% macro m() %}{% endmacro %}{% for i in [1] %}${shown}none{% endfor %}`)).toBe(
      "none",
    );
  });

  it("changes nothing outside its own rendering", async () => {
    const template = `{% set n = namespace({"__proto__": {"stained": 1}}) %}{% set n.__proto__ = {"stained": 1} %}
      {{- "again" if seen is defined else "first" }}{% set seen = 1 %}{% set range = 1 %}`;
    expect(await render(template)).toBe("first");
    expect("stained" in {}).toBe(false);
  });

  it.each([
    'include "config.json"',
    'import "config.json" as c',
    'extends "config.json"',
    'from "a" import b',
  ])("cannot %s", (statement) =>
    expect(render(`{% ${statement} %}`)).rejects.toMatchObject(refusal(/cannot be read/)),
  );

  it.each([
    ["a long range", "{{ range(4000000000) | length }}", /range of more than 100000/],
    [
      "empty loops",
      "{% set r = range(9999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}",
      /work/,
    ],
    ["text that doubles", grown("'a'", "n.x + n.x"), /more than \d+ characters/],
    ["a list that doubles", grown("[1]", "n.x + n.x"), /more than \d+ characters/],
    ["a list that holds itself twice", `${grown("[1]", "[n.x, n.x]")}{{ n.x }}`, /more than \d+ characters/],
    [
      "a long output",
      `{% for i in range(9999) %}${"a".repeat(9999)}{% endfor %}`,
      /more than \d+ characters/,
    ],
    ["a wide indent", "{{ [[1]] | tojson(indent=400000000) }}", /more than \d+ characters/],
    ["a long separator", "{{ range(9999) | join(range(9999) | join) }}", /more than \d+ characters/],
    ["a list of namespaces", "{{ [namespace()] }}", /namespace in a list/],
  ])("is stopped at %s", async (_, template, reason) => {
    const stopped = refusal(new RegExp(`template of sentencepiece was stopped: .*${reason.source}`));
    await expect(render(template)).rejects.toMatchObject(stopped);
  });

  it("does not print what namespaces hold, and fails at endless recursion", async () => {
    expect(await render(`${grown("1", "namespace(a=n.x, b=n.x)")}{{ n }}`)).toBe("<Namespace>");
    await expect(render("{{ namespace() | tojson }}")).rejects.toMatchObject(refusal(/as JSON/));
    const endless = "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}";
    await expect(render(endless)).rejects.toMatchObject(refusal(/refused .* call stack/));
  });

  it("is stopped at a request, too, if it behaved until then", async () => {
    const template = `{% if messages[0].content == "Hello" %}${grown("'a'", "n.x + n.x")}{% endif %}`;
    await expect(render(template)).rejects.toMatchObject(refusal(/was stopped/));
  });

  it.each(FAMILIES)("of %s has room for a long conversation", async (family) => {
    const call = { id: "1", type: "function", function: { name: "play", arguments: "{}" } } as const;
    const turns = Array(100).fill([
      { role: "assistant", content: "", tool_calls: [call] },
      { role: "tool", content: "ok", tool_call_id: "1" },
    ]);
    const tokenizer = await familyTokenizer(family);
    const ids = tokenizer.encodeChat([...HELLO.messages, ...turns.flat()], { tools: [PLAY] });
    expect(tokenizer.decode(ids).split(/\bok\b/)).toHaveLength(101);
  });
});

describe("a tokenizer", async () => {
  const sound = JSON.parse((await tokenizerFiles("sentencepiece").readText("tokenizer.json")) ?? "");
  const using = (changes: object) =>
    promptWith({ "tokenizer.json": JSON.stringify({ ...sound, ...changes }) });
  const forty = (key: string, step: object) => ({ type: "Sequence", [key]: Array(40).fill(step) });
  const doubling = { type: "Replace", pattern: { String: "e" }, content: "ee" };
  const twice = { type: "TemplateProcessing", single: Array(2).fill({ Sequence: { id: "A" } }) };

  it.each([
    [{ model: { ...sound.model, vocab: { a: 4e9 } } }, /an id from 0 to/],
    [{ added_tokens: [{ id: 4e9, content: "a" }] }, /added_tokens.0.id/],
    [{ normalizer: forty("normalizers", doubling) }, /32 times as long/],
    [{ decoder: forty("decoders", doubling) }, /longer text/],
    [{ pre_tokenizer: forty("pretokenizers", doubling) }, /no pre_tokenizer/],
    [{ pre_tokenizer: forty("pretokenizers", { type: "ByteLevel" }) }, /more than twice/],
    [{ pre_tokenizer: { type: "FixedLength", length: 0 } }, /length of 1 or more/],
    [{ pre_tokenizer: { type: "FixedLength", length: 0, pretokenizers: [] } }, /length of 1 or more/],
    [{ post_processor: forty("processors", twice) }, /more than one template/],
  ])("that would fill the memory is refused (%#)", async (changes, message) => {
    await expect(using(changes)).rejects.toMatchObject(refusal(message));
  });

  it("has patterns that are only ever patterns", async () => {
    const splitting = (Regex: string) => using({ pre_tokenizer: { type: "Split", pattern: { Regex } } });
    const code = "globalThis.stained = 1";
    await expect(splitting(`(?{${code}})`)).rejects.toMatchObject(refusal(/cannot be used/));
    expect(await splitting(`a/; ${code}; /`)).toBe(await splitting("nowhere"));
    expect("stained" in globalThis).toBe(false);
  });
});

it("a folder's Python is never run, and no file that its settings name is read", async () => {
  const outside = userFolder({ secret: "{{ 'secret' }}" });
  const modelPath = copyFixture("llama", { auto_map: { AutoModelForCausalLM: "own.Model" } });
  const names = ["tokenizer", "vocab", "merges", "special_tokens_map", "added_tokens", "chat_template"];
  const settings = {
    ...Object.fromEntries(names.map((name) => [`${name}_file`, outside("secret")])),
    fast_tokenizer_files: [outside("secret")],
    name_or_path: outside(),
    tokenizer_class: "own.Tokenizer",
    auto_map: { AutoTokenizer: ["own.Tokenizer", null] },
    chat_template: [
      { name: "default", template: "{{ messages[0].content }}" },
      { name: outside("written"), template: "" },
    ],
  };
  writeFileSync(join(modelPath, "tokenizer_config.json"), JSON.stringify(settings));
  writeFileSync(join(modelPath, "own.py"), `open(${JSON.stringify(outside("ran"))}, "w")\n`);
  const trainer = await tinyTrainer({ modelPath });
  const tokenizer = trainer.getTokenizer();
  expect(tokenizer.decode(tokenizer.encodeChat(HELLO.messages))).toBe("Hello");
  await trainer.save(outside("saved"));
  expect(["ran", "written", "saved/own.py"].filter((name) => existsSync(outside(name)))).toEqual([]);

  // Without tokenizer.json it looks the furthest, and still asks only for names of its own.
  const files = tokenizerFiles("sentencepiece", {
    "tokenizer.json": undefined,
    "tokenizer_config.json": JSON.stringify(settings),
  });
  const asked = vi.spyOn(files, "readText");
  expect((await ChatTokenizer.load(files)).hasText).toBe(false);
  expect([CONFIG_FILE, ...COMPANION_FILES]).toEqual(expect.arrayContaining(asked.mock.calls.flat()));
});
