import type { Message, ToolDefinition } from "espalier-rl";
import fc from "fast-check";
import { describe, expect, it, vi } from "vitest";
import { ChatTemplate } from "../../../packages/core/src/chat/jinja/template.js";
import { ChatTokenizer } from "../../../packages/core/src/chat/tokenizer.js";
import { loadTokenizer, type TokenizerName, tokenizerFiles } from "../../support/tokenizers.js";

const say = (role: string, content: string | null, rest = {}) => ({ role, content, ...rest }) as Message;
const turns = (...contents: string[]) => contents.map((text, i) => say(i % 2 ? "assistant" : "user", text));
const calling = (given: unknown, rest = {}) =>
  say("assistant", null, {
    tool_calls: [{ id: "c", type: "function", function: { name: "add", arguments: given } }],
    ...rest,
  });
const tools: ToolDefinition[] = [{ type: "function", function: { name: "add" } }];

const withTemplate = (name: TokenizerName, template: string) =>
  ChatTokenizer.load(tokenizerFiles(name, { "chat_template.jinja": template }));

/** As SmolLM2's: a default system message, a line break after each turn, and nothing for tools. */
const CHATML = String.raw`{% if messages[0].role != "system" %}{{ "<s>system\nHelp.</s>\n" }}{% endif %}
{%- for m in messages %}{{ "<s>" + m.role + "\n" + m.content + "</s>\n" }}{% endfor %}
{%- if add_generation_prompt %}{{ "<s>assistant\n" }}{% endif %}`;

/** Each sequence as text, with « and » around what carries loss. */
function shown(tokenizer: ChatTokenizer, ...args: Parameters<ChatTokenizer["encodeConversation"]>): string[] {
  return tokenizer.encodeConversation(...args).sequences.map(({ tokens, promptMask }) => {
    const pieces = tokens.map((id, i) => {
      const [opens, closes] = [promptMask[i - 1], promptMask[i + 1] ?? true].map(
        (at) => at && !promptMask[i],
      );
      return (opens ? "«" : "") + tokenizer.vocabulary.bytes[id] + (closes ? "»" : "");
    });
    return pieces.join("");
  });
}

describe("a conversation to learn from", () => {
  it.each([['{"a":1}'], [{ a: 1 }]])("has loss on replies and on a call with arguments %j", async (given) => {
    const messages = [say("user", "Go"), calling(given), say("tool", "2"), say("assistant", "Two")];
    expect(shown(await loadTokenizer("tiny"), messages, { tools })).toEqual([
      "<|im_start|>system\nadd()<|im_end|><|im_start|>user\nGo<|im_end|><|im_start|>assistant\n" +
        '«<tool_call>\n{"name": "add", "arguments": {"a": 1}}\n</tool_call><|im_end|>»' +
        "<|im_start|>tool\n2<|im_end|><|im_start|>assistant\n«Two<|im_end|>»",
    ]);
  });

  it("has none on a default system message, the line break after a turn, or a tool's result", async () => {
    const messages = [say("user", "Go"), calling("{}"), say("tool", "2"), say("assistant", "Two")];
    expect(shown(await withTemplate("sentencepiece", CHATML), messages)).toEqual([
      "<s>system\nHelp.</s>\n<s>user\nGo</s>\n<s>assistant\n" +
        '«<tool_call>{"name": "add", "arguments": {}}</tool_call></s>»\n' +
        "<s>user\n2</s>\n<s>assistant\n«Two</s>»",
    ]);
  });

  it("has none on a message of weight 0, or on a greeting that no prompt comes before", async () => {
    const messages = [say("assistant", "Hi"), say("user", "a"), say("assistant", "b", { weight: 0 })];
    const [text] = shown(await loadTokenizer("tiny"), [...messages, ...turns("c", "d")]);
    expect(text.match(/«.*?»/gs)).toEqual(["«d<|im_end|>»"]);
  });

  it("keeps special-token text as text, and has one BOS", async () => {
    const tokenizer = await loadTokenizer("sentencepiece");
    const messages = turns("<s>a</s>", "b</s>c");
    const [{ tokens }] = tokenizer.encodeConversation(messages).sequences;
    expect(tokens.filter((id) => tokenizer.vocabulary.isSpecial(id))).toEqual([1, 2, 2]);
    expect(shown(tokenizer, messages)[0]).toContain("«b</s>c</s>»");
  });

  it("is cut at maxTokens, and says so", async () => {
    const tokenizer = await loadTokenizer("tiny");
    const at = (maxTokens: number) => {
      const { sequences, truncated } = tokenizer.encodeConversation(turns("q", "123", "r", "4"), {
        maxTokens,
      });
      return [sequences.map(({ tokens }) => tokens.length), truncated];
    };
    expect([4, 6, 12, 14].map(at)).toEqual([
      [[], true],
      [[6], true],
      [[8], true],
      [[14], false],
    ]);
  });

  it("says when the template has no place for thinking", async () => {
    const messages = [say("user", "a"), say("assistant", "b", { reasoning_content: "hm" })];
    expect((await loadTokenizer("tiny")).encodeConversation(messages).lostThinking).toBe(true);
  });

  it("is rendered no more than twice a turn", async () => {
    const tokenizer = await loadTokenizer("tiny");
    const render = vi.spyOn(ChatTemplate.prototype, "render");
    const { sequences } = tokenizer.encodeConversation(
      turns(...Array.from({ length: 100 }, (_, i) => `${i}`)),
    );
    expect([sequences.length, render.mock.calls.length]).toEqual([1, 100]);
    render.mockRestore();
  });

  it.each(["tiny", "qwen3", "sentencepiece", "sentencepiece-legacy"] as const)(
    "gives each reply the very ids of its served prompt, under %s",
    async (name) => {
      const tokenizer = await loadTokenizer(name);
      const piece = fc.constantFrom("the", " cat", "\n", " ", "é🙂", "<|im_end|>", "</s>", "1");
      const text = fc.array(piece, { maxLength: 4 }).map((pieces) => pieces.join(""));
      const property = fc.property(
        fc.array(fc.tuple(text, text), { minLength: 1, maxLength: 4 }),
        (pairs) => {
          const messages = turns(...pairs.flat());
          const replies = tokenizer.encodeConversation(messages).sequences.flatMap(({ tokens, promptMask }) =>
            tokens.flatMap((_, start) => {
              if (promptMask[start] || !promptMask[start - 1]) return [];
              const reply = tokens.slice(start, [...promptMask, true].indexOf(true, start));
              return { prompt: tokens.slice(0, start), reply };
            }),
          );
          expect(replies).toHaveLength(pairs.length);
          for (const [turn, { prompt, reply }] of replies.entries()) {
            expect(prompt).toEqual(tokenizer.encodeChat(messages.slice(0, 2 * turn + 1)));
            expect(reply.indexOf(tokenizer.endOfTurnId)).toBe(reply.length - 1);
            const written = Buffer.from(reply.map((id) => tokenizer.replyBytes(id)).join(""), "latin1");
            const content = pairs[turn][1];
            const expected =
              name === "qwen3" ? `<think>\n\n</think>\n\n${content.replace(/^\n+/, "")}` : content;
            expect(written.toString()).toBe(expected);
          }
        },
      );
      fc.assert(property, { seed: 1, numRuns: 40 });
    },
  );
});

describe("under Qwen3's template", () => {
  const user = (text: string) => `<|im_start|>user\n${text}<|im_end|>\n<|im_start|>assistant\n`;
  const thoughtful = [
    ...turns("a", "<think>\nhm\n</think>\n\nb", "c"),
    say("assistant", "d", { reasoning_content: "so" }),
  ];

  it("a turn's thinking is trained on, and is gone from the next turn's prompt", async () => {
    const tokenizer = await loadTokenizer("qwen3");
    expect(shown(tokenizer, thoughtful)).toEqual([
      `${user("a")}«<think>\nhm\n</think>\n\nb<|im_end|>»`,
      `${user("a")}b<|im_end|>\n${user("c")}«<think>\nso\n</think>\n\nd<|im_end|>»`,
    ]);
    expect(tokenizer.encodeConversation(thoughtful).lostThinking).toBe(false);
  });

  it("the turns of one tool loop keep their thinking, and are one sequence", async () => {
    const call = calling({ a: 1 }, { reasoning_content: "hm" });
    expect(
      shown(await loadTokenizer("qwen3"), [say("user", "a"), call, say("tool", "2"), thoughtful[3]]),
    ).toEqual([
      `${user("a")}«<think>\nhm\n</think>\n\n` +
        '<tool_call>\n{"name": "add", "arguments": {"a": 1}}\n</tool_call><|im_end|>»\n' +
        `${user("<tool_response>\n2\n</tool_response>")}«<think>\nso\n</think>\n\nd<|im_end|>»`,
    ]);
  });

  it("with thinking off, the empty block is the prompt's, and a row's own thinking is dropped", async () => {
    const tokenizer = await loadTokenizer("qwen3", { disableThinking: true });
    const expected = [
      `${user("a")}<think>\n\n</think>\n\n«b<|im_end|>»`,
      `${user("a")}b<|im_end|>\n${user("c")}<think>\n\n</think>\n\n«d<|im_end|>»`,
    ];
    expect(shown(tokenizer, turns("a", "b", "c", "d"))).toEqual(expected);
    expect(shown(tokenizer, thoughtful)).toEqual(expected);
    expect(tokenizer.encodeConversation(thoughtful).lostThinking).toBe(true);
  });
});

describe("under a template that", () => {
  it("knows of thinking and leaves it out of a finished turn, a reply has it all the same", async () => {
    const template = `{% for m in messages %}{{ m.role + ":" + m.content.split("</think>")[-1] + eos_token }}
      {%- endfor %}{% if add_generation_prompt %}{{ "assistant:" }}{% endif %}`;
    const messages = [say("user", "a"), say("assistant", "b", { reasoning_content: "hm" })];
    expect(shown(await withTemplate("sentencepiece", template), messages)).toEqual([
      " user:a</s>assistant:«<think>\nhm\n</think>\n\nb</s>»",
    ]);
  });

  it("opens thinking in its prompt and strips it from every turn, a reply closes it", async () => {
    const template = String.raw`{% for m in messages %}
      {{- m.role + ":" + m.content.split("</think>")[-1] + "</s>" }}
      {%- endfor %}{% if add_generation_prompt %}{{ "assistant:<think>\n" }}{% endif %}`;
    expect(
      shown(await withTemplate("sentencepiece", template), turns("a", "<think>hm</think>b", "c", "d")),
    ).toEqual([
      " user:a</s>assistant:<think>\n«hm\n</think>\n\nb</s>»",
      " user:a</s>assistant:b</s>user:c</s>assistant:<think>\n«\n</think>\n\nd</s>»",
    ]);
  });

  it("ends its prompt in a space that the reply's first word would take, the prompt keeps it", async () => {
    const template = `{% for m in messages %}{{ m.role + ": " + m.content + "</s>" }}{% endfor %}
      {%- if add_generation_prompt %}assistant: {% endif %}`;
    const tokenizer = await withTemplate("sentencepiece", template);
    expect(shown(tokenizer, turns("a", "the cat"))).toEqual([" user: a</s>assistant: «the cat</s>»"]);
  });

  it("writes no end token, a reply gets one", async () => {
    const template = String.raw`{% for m in messages %}{{ m.role + ":\n" + m.content + "\n\n" }}{% endfor %}
      {%- if add_generation_prompt %}{{ "assistant:\n" }}{% endif %}`;
    expect(shown(await withTemplate("sentencepiece", template), turns("a", "b"))).toEqual([
      " user:\na\n\nassistant:\n«b</s>»",
    ]);
  });
});
