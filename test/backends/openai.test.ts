import { setTimeout as sleep } from "node:timers/promises";
import {
  type AgentContext,
  agent,
  evaluate,
  HostedClient,
  InputError,
  serve,
  Trainer,
  train,
} from "espalier-rl";
import OpenAI from "openai";
import { afterEach, beforeEach, expect, onTestFinished, test, vi } from "vitest";
import { retryAfterSeconds } from "../../packages/core/src/proxy/hosted/http.js";
import { readReply } from "../../packages/core/src/proxy/hosted/reply.js";
import { type MockReply, mockOpenAi, passing } from "../support/mock-openai.js";
import { fixturePath } from "../support/model-fixtures.js";
import { readLines } from "../support/small-run.js";
import { TEST_BACKEND } from "../support/test-backend.js";
import { userFolder } from "../support/user-folder.js";

const KEY = "the-real-key";
const messages = [{ role: "user", content: "Hello" } as const];
const CALL = { message: { tool_calls: [{ function: { name: "add", arguments: '{"a":2}' } }] } };
const TOOLS = `
import { tool } from "espalier-rl";
import { z } from "zod";
@tool("add", { description: "Adds 2", parameters: z.object({ a: z.number() }) })
export class Add { call({ a }: { a: number }) { return a + 2; } }`;

beforeEach(() => void vi.stubEnv("OPENAI_API_KEY", KEY));
afterEach(() => void vi.unstubAllEnvs());

let script: (client: OpenAI, ctx: AgentContext) => Promise<unknown>;
agent("hosted-script")(
  class {
    async run(_: unknown, ctx: AgentContext) {
      await script(new OpenAI({ baseURL: ctx.baseURL, apiKey: ctx.apiKey }), ctx);
    }
  },
);

async function hosted(answer: Parameters<typeof mockOpenAi>[0], rows = 1) {
  const mock = await mockOpenAi(answer);
  const path = userFolder({ "rows.jsonl": '{"prompt":"2+2?","answer":4}\n'.repeat(rows), "tools.ts": TOOLS });
  const model = { backend: "openai", baseUrl: mock.baseUrl, modelPath: "big" };
  const config = { ...model, datasetPath: path("rows.jsonl"), agent: "chat", reward: ["exact-match"] };
  return { ...mock, path, model, config };
}

async function runScript(model: ConstructorParameters<typeof Trainer>[0], options = {}) {
  const trainer = new Trainer(model);
  onTestFinished(() => trainer.close());
  await trainer.init();
  const tasks = [{ id: "0", messages, metadata: { answer: 4 } }];
  const [group] = await trainer.runEpisodes(tasks, {
    agent: "hosted-script",
    rewards: ["exact-match"],
    ...options,
  });
  return { trainer, episode: group.episodes[0] };
}

test("the tool agent, rewards and --save-sft work on a hosted model, across retries", async () => {
  const replies = [passing(429), CALL, passing(502), "<think>So.</think>\n\n4"];
  const { config, path, requests } = await hosted((_, index) => replies[index]);
  const more = { plugin: path("tools.ts"), maxTurns: 3, saveSft: path("sft.jsonl") };
  const result = await evaluate({ ...config, ...more, reward: ["exact-match", "tool-use"] });
  expect(result.rewards).toEqual({ "exact-match": 1, "tool-use": 1 });
  expect(requests[3].headers.authorization).toBe(`Bearer ${KEY}`);
  expect(Object.keys(requests[3].body).sort()).toEqual(["messages", "model", "tool_choice", "tools"]);
  expect(readLines(path("sft.jsonl"))[0].messages).toMatchObject([
    { content: "2+2?" },
    { tool_calls: [{ type: "function", function: { name: "add" } }] },
    { role: "tool", content: "4", tool_call_id: expect.stringMatching(/^call_/) },
    { content: expect.stringMatching(/4$/) },
  ]);
});

test("a reply that its server gave up on is no reply", async () => {
  const broken = ["abort", "error", "insufficient_system_resource"].map((finish_reason) => ({
    message: { content: "The context length is" },
    finish_reason,
  }));
  for (const reply of broken) {
    const text = JSON.stringify({ choices: [reply] });
    expect(readReply({ status: 200, headers: {}, text }, String)).toMatchObject({ kind: "down" });
  }
});

test("thinking that a hosted model's prompt opened is set apart", async () => {
  const { config, path } = await hosted(() => "Is it 5?\n</think>\n\n4");
  await evaluate({ ...config, saveSft: path("sft.jsonl") });
  expect(readLines(path("sft.jsonl"))[0].messages.at(-1)).toMatchObject({
    reasoning_content: "Is it 5?",
    content: "4",
  });
});

test("sampling flags go upstream when given, under the name that the model takes", async () => {
  const message = "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.";
  const { config, requests } = await hosted(({ body }) =>
    body.max_tokens ? { status: 400, error: { message } } : "4",
  );
  await evaluate({ ...config, temperature: 1, topP: 0.5, maxNewTokens: 9, reasoningMode: "low" });
  const { messages, ...sent } = requests[1].body;
  expect(sent).toEqual({
    model: "big",
    temperature: 1,
    top_p: 0.5,
    max_completion_tokens: 9,
    reasoning_effort: "low",
  });
  await evaluate({ ...config, greedy: true });
  expect(requests[2].body.temperature).toBe(0);
});

test("streams, /v1/responses and ctx.turns() work, with upstream's usage and without the real key", async () => {
  const { model, requests } = await hosted((_, index) => (index === 0 ? CALL : "4"));
  const json_schema = { name: "n", strict: true, schema: { type: "object" } };
  script = async (client, ctx) => {
    expect(ctx.apiKey).not.toBe(KEY);
    const request = { model: ctx.modelFor({ role: "x" }), messages, stream_options: { include_usage: true } };
    expect(await client.chat.completions.stream(request).finalChatCompletion()).toMatchObject({
      choices: [{ ...CALL, finish_reason: "tool_calls" }],
      usage: { total_tokens: 18 },
    });
    const text = { format: { type: "json_schema", ...json_schema } } as const;
    expect((await client.responses.create({ model: "other", input: "Hi", text })).output_text).toBe("4");
    expect(ctx.turns()).toMatchObject([{ role: "x" }, { response: { usage: { completion_tokens: 7 } } }]);
  };
  const { episode, trainer } = await runScript(model);
  expect([episode.error, episode.reward]).toEqual([undefined, 1]);
  expect(requests.map(({ body }) => body.model)).toEqual(["big", "big"]);
  expect(requests[1].body.response_format).toEqual({ type: "json_schema", json_schema });
  await expect(trainer.rolloutBatch(["Hi"])).rejects.toThrow(/rolloutBatch\(\) needs the model's weights/);
});

test("upstream's context limit truncates the episode, and waiting on it is not the agent's time", async () => {
  const tooLong = { status: 400, error: { message: "This model's maximum context length is 8 tokens." } };
  const { model } = await hosted((_, index) => (index === 0 ? sleep(1200, "4") : tooLong));
  script = async (client) => {
    for (;;) await client.chat.completions.create({ model: "any", messages });
  };
  const { episode } = await runScript(model, { agentTimeoutSeconds: 1 });
  expect(episode).toMatchObject({ truncated: true, failed: false, reward: 1 });
});

test("a model that stays down fails the episode, even if the agent hides that", async () => {
  const { model, requests } = await hosted(() => passing(503));
  script = (client) => client.chat.completions.create({ model: "any", messages }).catch(() => {});
  const { episode } = await runScript(model, { failedReward: 0 });
  expect([episode.failed, requests.length]).toEqual([true, 7]);
  expect(episode.error?.message).toMatch(/no reply in 7 attempts/);
});

test.each<[MockReply, RegExp]>([
  [
    { status: 401, error: { message: `Incorrect API key: ${KEY}` } },
    /key: \[hidden\]\)\. Check OPENAI_API_KEY/,
  ],
  [{ status: 404, error: { code: "model_not_found" } }, /Check the model's name/],
  [{ status: 400, error: { message: "big is not a valid model ID" } }, /Check the model's name/],
  [{ status: 429, error: { code: "insufficient_quota" } }, /account's credit/],
  [{ status: 307, headers: { location: "/elsewhere" } }, /base URL/],
])("%j stops an evaluation at its first requests", async (reply, message) => {
  const { config, requests } = await hosted(() => reply, 40);
  const error = await evaluate({ ...config, maxRunningPrompts: 2, failedReward: 0 }).catch(
    (thrown) => thrown,
  );
  expect(error).toBeInstanceOf(InputError);
  expect(error.message).toMatch(message);
  expect(requests.length).toBeLessThanOrEqual(2);
});

test("what cannot apply to a hosted model is refused, and it is never the default", async () => {
  const { config, model, path, requests } = await hosted(() => "4");
  await expect(train({ ...config, savePath: path("run") })).rejects.toThrow(
    /^Training needs the model's weights/,
  );
  await expect(serve({ ...model, port: 0 })).rejects.toThrow(/^Serving needs the model's weights/);
  for (const idle of [{ dtype: "bfloat16" as const }, { maxContextLen: 9 }, { maxPromptTokens: 9 }]) {
    await expect(evaluate({ ...config, ...idle })).rejects.toThrow(`${Object.keys(idle)[0]} cannot apply`);
  }
  const rewardCkpt = fixturePath("classifiers/llama");
  await expect(evaluate({ ...config, rewardCkpt })).rejects.toThrow(/a hosted model does not have/);
  await expect(evaluate({ ...config, backend: undefined })).rejects.toThrow(/baseUrl has no effect/);
  await expect(evaluate({ ...config, baseUrl: "localhost:1" })).rejects.toThrow(/must start with http/);
  expect(requests).toEqual([]);
});

test("a model behind espalier serve scores as it does in the process", async () => {
  const local = { modelPath: "tiny", backend: TEST_BACKEND };
  const server = await serve({ ...local, port: 0, apiKey: KEY });
  onTestFinished(() => server.close());
  const path = userFolder({
    "rows.jsonl": '{"prompt":"One"}\n{"prompt":"Two"}\n',
    "sum.ts":
      "export default ({ text, turns }) => Buffer.from(text).reduce((a, b) => a + b, turns[0].response.usage.total_tokens);",
  });
  const task = {
    datasetPath: path("rows.jsonl"),
    rewardFnPath: path("sum.ts"),
    agent: "chat",
    greedy: true,
    maxNewTokens: 6,
  };
  const remote = { ...task, modelPath: "tiny", backend: "openai", baseUrl: server.baseURL };
  expect(await evaluate(remote)).toEqual(await evaluate({ ...task, ...local }));
  vi.stubEnv("OPENAI_API_KEY", "");
  await expect(evaluate(remote)).rejects.toThrow(/Set OPENAI_API_KEY/);
});

test("a client gives up on silence and on a closed port, and can be cancelled while it waits", async () => {
  const { baseUrl, close } = await mockOpenAi((_, index) =>
    index === 0 ? { status: 429, headers: { "retry-after": "500" } } : new Promise(() => {}),
  );
  const ask = (options: object, signal?: AbortSignal) =>
    new HostedClient({ model: "m", baseUrl, ...options }).complete({ messages }, signal);
  await expect(ask({}, AbortSignal.timeout(200))).rejects.toMatchObject({ name: "TimeoutError" });
  await expect(ask({ retries: 0, timeoutSeconds: 0.05 })).rejects.toThrow(/no reply within 0.05 s/);
  close();
  await expect(ask({ retries: 0 })).rejects.toThrow(/ECONNREFUSED.*server is running/);
});

test.each([
  [{ "retry-after": "3" }, 3],
  [{ "retry-after": "3", "retry-after-ms": "250" }, 0.25],
  [{ "retry-after": "Thu, 01 Jan 1970 00:00:09 GMT" }, 9],
  [{ "retry-after": "soon" }, undefined],
  [{}, undefined],
])("%j asks for a wait of %s seconds", (headers, seconds) => {
  expect(retryAfterSeconds(headers, 0)).toBe(seconds);
});
