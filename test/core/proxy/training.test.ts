import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { gspoLoss } from "espalier-rl";
import OpenAI from "openai";
import { expect, it, onTestFinished } from "vitest";
import { turnsToSequences } from "../../../packages/core/src/batch/turn-sequences.js";
import { ChatTokenizer } from "../../../packages/core/src/chat/tokenizer.js";
import type { Message } from "../../../packages/core/src/contracts/chat.js";
import { checkTurns } from "../../../packages/core/src/episodes/turns.js";
import { sftRows } from "../../../packages/core/src/evals/sft-rows.js";
import { playedEpisode } from "../../support/played-episodes.js";
import { playScript } from "../../support/scripted-episodes.js";
import { HELLO, PLAY, scriptedProxy } from "../../support/scripted-proxy.js";
import { tinyTrainer } from "../../support/tiny-trainer.js";
import { loadTokenizer, thinkingTokenizer, tokenizerFiles } from "../../support/tokenizers.js";

/**
 * Has Qwen3's tokenizer and template carry two replies, and shows each sequence with its loss tokens in
 * braces.
 */
async function twoTurns(...firstReply: string[]): Promise<string[]> {
  const { client, session, say, tokenizer } = await scriptedProxy({ vocabulary: "qwen3" });
  const messages: Message[] = [{ role: "user", content: "A" }];
  for (const reply of [firstReply, ["bye"]]) {
    say(...reply);
    const { choices } = await client.chat.completions.create({ ...HELLO, messages });
    messages.push(choices[0].message, { role: "user", content: "B" });
  }
  const turns = session.records().map((record) => ({ train: true, records: [record] }));
  return turnsToSequences(turns, [1, 1]).map(({ tokens, promptMask }) =>
    tokens
      .map((id, i) => (promptMask[i] ? tokenizer.decode([id]) : `{${tokenizer.decode([id])}}`))
      .join("")
      .replaceAll("<|im_start|>", "")
      .replaceAll("<|im_end|>", "$"),
  );
}

const FIRST_PROMPT = "user\nA$\nassistant\n";
const SECOND_TURN = "\nuser\nB$\nassistant\n{bye}{$}";

it("puts loss on the end of a turn, and none on the line break after it", async () => {
  expect(await twoTurns("hello")).toEqual([`${FIRST_PROMPT}{hello}{$}${SECOND_TURN}`]);
});

it("puts loss on the sampled ids when the next prompt merges them", async () => {
  expect(await twoTurns("hel", "lo")).toEqual([
    `${FIRST_PROMPT}{hel}{lo}{$}`,
    `${FIRST_PROMPT}hello$${SECOND_TURN}`,
  ]);
});

it("trains each turn under its own prompt when the template drops earlier thinking", async () => {
  expect(await twoTurns("<think>hm</think>hello")).toEqual([
    `${FIRST_PROMPT}{<think>}{hm}{</think>}{hello}{$}`,
    `${FIRST_PROMPT}hello$${SECOND_TURN}`,
  ]);
});

it("puts loss on the end token that was sampled, and not on the prompt's, when it is the pad token too", async () => {
  const settings = JSON.parse(
    (await tokenizerFiles("sentencepiece").readText("tokenizer_config.json")) ?? "",
  );
  const padded = JSON.stringify({ ...settings, pad_token: "</s>" });
  const tokenizer = await ChatTokenizer.load(
    tokenizerFiles("sentencepiece", { "tokenizer_config.json": padded }),
  );
  const { client, session, say } = await scriptedProxy({ tokenizer });
  say("a");
  const { message } = (await client.chat.completions.create(HELLO)).choices[0];
  const sampled = turnsToSequences([{ train: true, records: session.records() }], [1]);
  const given = tokenizer.encodeConversation([...HELLO.messages, message]).sequences;
  for (const [{ tokens, promptMask }] of [sampled, given]) {
    expect(promptMask.filter((_, i) => tokens[i] === tokenizer.eosTokenId)).toEqual([true, false]);
  }
});

it.each([
  ["malformed arguments", '{"name": "calculator", "arguments": {"e}', /JSON/],
  ["an unknown tool", '{"name": "abacus", "arguments": {}}', /abacus/],
])("trains a call with %s, and the turn after the built-in agent's error", async (_, body, error) => {
  const replies = [`<tool_call>${body}</tool_call>`, "sorry"];
  const options = { chat: { maxTurns: 3 } };
  const { episode } = await playScript({ agent: "chat", options, task: { tools: ["calculator"] }, replies });
  expect(episode.messages[2]).toMatchObject({ role: "tool", content: expect.stringMatching(error) });
  const trained = turnsToSequences(episode.turns, [1, 1]).flatMap(({ tokens, promptMask }) =>
    tokens.filter((_, i) => !promptMask[i]),
  );
  expect((await loadTokenizer("tiny")).decode(trained).split("<|im_end|>")).toEqual([...replies, ""]);
});

it("keeps a tool loop with thinking as one sequence, under a grammar and in an SFT row too", async () => {
  const { client, session, say, model, tokenizer } = await scriptedProxy({ vocabulary: "qwen3" });
  const messages: Message[] = [{ role: "user", content: "A" }];
  for (const tool_choice of ["auto", "required", "auto"] as const) {
    say('<think>\nhm\n</think>\n\n<tool_call>\n{"name": "play", "arguments": {"square": 5}}\n</tool_call>');
    if (tool_choice === "required") model.script = tokenizer.encode("<think>\nso\n</think>5");
    const request = { ...HELLO, messages, tools: [PLAY], tool_choice };
    const { message } = (await client.chat.completions.create(request)).choices[0];
    messages.push(message, { role: "tool", tool_call_id: message.tool_calls?.[0].id ?? "", content: "ok" });
  }
  expect(messages[3]).toMatchObject({ reasoning_content: "so", content: null });
  const turns = session.records().map((record) => ({ train: true, records: [record] }));
  const sequences = turnsToSequences(turns, [1, 1, 1]);
  expect(sequences).toHaveLength(1);

  const [row, ...others] = sftRows({ ...playedEpisode({ default: 1 }), turns: checkTurns(session) });
  const learned = tokenizer.encodeConversation(row.messages, { tools: row.tools }).sequences;
  expect([others, learned.map(({ tokens }) => tokens)]).toEqual([[], [sequences[0].tokens]]);
});

it("has a logprob gap of 0 for thinking before a grammar", async () => {
  const folder = await mkdtemp(join(tmpdir(), "thinking-"));
  onTestFinished(() => rm(folder, { recursive: true }));
  const modelPath = join(folder, "model");
  await (await tinyTrainer()).save(modelPath);
  // The closing tag takes over a token, so that an untrained model comes upon it.
  const definition = JSON.parse(await readFile(join(modelPath, "tokenizer.json"), "utf8"));
  definition.added_tokens.push({ id: definition.model.vocab.Z, content: "</think>", special: true });
  await writeFile(join(modelPath, "tokenizer.json"), JSON.stringify(definition));
  await writeFile(join(modelPath, "chat_template.jinja"), (await thinkingTokenizer()).chatTemplate);

  const trainer = await tinyTrainer({ modelPath });
  const session = await trainer.rolloutSession({
    sampling: { temperature: 1.5, topP: 0.99, maxNewTokens: 96 },
  });
  const { completions } = new OpenAI({ baseURL: session.baseURL, apiKey: session.apiKey }).chat;
  const response = await completions.create({ ...HELLO, tools: [PLAY], tool_choice: "required", n: 32 });
  const kinds = response.choices.map(
    ({ message }) => `${"reasoning_content" in message} ${"tool_calls" in message}`,
  );
  expect(kinds).toEqual(expect.arrayContaining(["true true", "true false", "false true"]));
  expect((await trainer.train(session.toTrainSequences([{ response }], 1), gspoLoss())).logprobGap).toBe(0);
});

it("enforces grammars on the engine, with the same logprobs streamed and whole, and trains a streamed call", async () => {
  const trainer = await tinyTrainer();
  const session = await trainer.rolloutSession();
  const { completions } = new OpenAI({ baseURL: session.baseURL, apiKey: session.apiKey }).chat;
  const request = { ...HELLO, tools: [PLAY], tool_choice: "required" as const, parallel_tool_calls: false };
  const logged = { ...request, logprobs: true, top_logprobs: 20 };
  const replies = [await completions.create(logged), await completions.stream(logged).finalChatCompletion()];
  const [whole, streamed] = replies.map(
    ({ choices }) => choices[0].logprobs?.content?.filter(({ logprob }) => logprob < 0) ?? [],
  );
  expect(whole).toHaveLength(1);
  expect(whole[0].top_logprobs.map(({ token }) => token).sort()).toEqual([..."123456789"]);
  expect(whole[0].top_logprobs.reduce((sum, { logprob }) => sum + Math.exp(logprob), 0)).toBeCloseTo(1, 5);
  expect(streamed[0].top_logprobs).toEqual(whole[0].top_logprobs);
  const made = { function: { name: "play", arguments: `{"square": ${streamed[0].token}}` } };
  expect(replies[1].choices[0].message.tool_calls).toMatchObject([made]);
  const stats = await trainer.train(session.toTrainSequences([{ response: replies[1] }], 1), gspoLoss());
  expect(stats).toMatchObject({ lossTokens: 1, logprobGap: 0 });

  const schema = { type: "object", properties: { a: { type: "string", maxLength: 3 } }, required: ["a"] };
  const response_format = { type: "json_schema", json_schema: { name: "reply", schema } } as const;
  const { choices } = await completions.create({ ...HELLO, response_format, n: 16 });
  for (const { message } of choices)
    expect(JSON.parse(message.content ?? "")).toEqual({ a: expect.any(String) });
});
