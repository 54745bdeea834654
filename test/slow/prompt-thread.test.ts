import { expect, it, onTestFinished, vi } from "vitest";
import { PromptThread } from "../../packages/core/src/chat/prompt-thread.js";
import { ChatTokenizer } from "../../packages/core/src/chat/tokenizer.js";
import { PLAY } from "../support/scripted-proxy.js";
import { scriptedServer } from "../support/scripted-server.js";
import { tokenizerFiles } from "../support/tokenizers.js";

const user = (content: string) => ({ role: "user" as const, content });
const LONG = "é <|im_end|> word ".repeat(1000);

it("makes a heavy prompt elsewhere, and exactly as the tokenizer does, though its files are gone", async () => {
  const changes: Record<string, string | undefined> = {
    "chat_template.jinja": `{{ strftime_now("%Y-%m-%d") }} {{ enable_thinking }} {{ extra }}
      {% for m in messages %}{{ raise_exception("no") if m.content == "bad" }}{{ m.content }}{% endfor %}`,
  };
  const options = { date: "2020-02-03", disableThinking: true };
  const tokenizer = await ChatTokenizer.load(tokenizerFiles("tiny", changes), options);
  changes["tokenizer.json"] = changes["chat_template.jinja"] = undefined;
  const [toolsJson, settings] = [JSON.stringify([PLAY]), { variables: { extra: 7 } }];
  const expected = tokenizer.prompt([user(LONG)], toolsJson, 1e5, settings);
  const ids = tokenizer.encode(LONG);
  const local = [vi.spyOn(tokenizer, "prompt"), vi.spyOn(tokenizer, "encode")];
  const thread = new PromptThread(tokenizer, 60);
  onTestFinished(() => thread.close());

  expect(expected?.tokens.length).toBeGreaterThan(1000);
  expect(await thread.prompt({ messages: [user(LONG)], toolsJson, maxTokens: 1e5, settings })).toEqual(
    expected,
  );
  expect(await thread.encode(LONG, 1e5)).toEqual(ids);
  expect(await thread.prompt({ messages: Array(500).fill(user("a b")), maxTokens: 600 })).toBeUndefined();
  await expect(thread.prompt({ messages: [user(LONG), user("bad")], maxTokens: 1e5 })).rejects.toThrow(
    "refused",
  );
  await expect(thread.encode(LONG, 1e5, AbortSignal.abort(new Error("gone")))).rejects.toThrow("gone");
  for (const spy of local) expect(spy).not.toHaveBeenCalled();
});

it("gives up on a tokenizer's pattern that backtracks for ever, and goes on with the next prompt", async () => {
  const sound = JSON.parse((await tokenizerFiles("sentencepiece").readText("tokenizer.json")) ?? "");
  const slow = JSON.stringify({ ...sound, pre_tokenizer: { type: "Split", pattern: { Regex: "(q+)+!" } } });
  const tokenizer = await ChatTokenizer.load(tokenizerFiles("sentencepiece", { "tokenizer.json": slow }));
  const thread = new PromptThread(tokenizer, 2);
  onTestFinished(() => thread.close());
  const endless = thread.prompt({ messages: [user(LONG + "q".repeat(64))], maxTokens: 1e5 });
  await expect(endless).rejects.toThrow("more than 2 seconds");
  expect(await thread.encode(LONG, 1e5)).toEqual(tokenizer.encode(LONG));
});

it("stops a template that keeps all it makes before the memory is full", async () => {
  const template = `{% if messages[0].name %}{% set n = namespace(x=1) %}{% for i in range(99999) %}
    {%- set n.x = namespace(last=n.x, text=messages[0].content.upper()) %}{% endfor %}{% endif %}`;
  const tokenizer = await ChatTokenizer.load(tokenizerFiles("tiny", { "chat_template.jinja": template }));
  const thread = new PromptThread(tokenizer, 120);
  onTestFinished(() => thread.close());
  const messages = [{ ...user("a".repeat(2 ** 20)), name: "a" }, ...Array(9).fill(user("a"))];
  await expect(thread.prompt({ messages, maxTokens: 1e7 })).rejects.toThrow(
    "stopped: it takes too much memory",
  );
});

it("serves a long prompt on each route, and refuses one past the context", async () => {
  const { client, model, tokenizer } = await scriptedServer();
  model.contextLength = 30_000;
  const asked = { model: "m", max_tokens: 1 };
  await client.chat.completions.create({ ...asked, messages: [user(LONG)] });
  await client.completions.create({ ...asked, prompt: LONG });
  const prompts = model.requests.map(({ prompt }) => prompt);
  expect(prompts).toEqual([tokenizer.encodeChat([user(LONG)]), tokenizer.encode(LONG)]);
  const [input, code] = [LONG.repeat(8), "context_length_exceeded"];
  await expect(client.responses.create({ input })).rejects.toMatchObject({ code, param: "input" });
  await expect(client.completions.create({ ...asked, prompt: input })).rejects.toMatchObject({ code });
});
