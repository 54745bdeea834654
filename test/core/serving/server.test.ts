import { readFileSync } from "node:fs";
import { expect, onTestFinished, test, vi } from "vitest";
import { AccessLog } from "../../../packages/core/src/serving/access-log.js";
import type { Route, ServedModels, ServedResponse } from "../../../packages/core/src/serving/contracts.js";
import { gauge } from "../../../packages/core/src/serving/readings.js";
import { fixedModel } from "../../../packages/core/src/serving/served-models.js";
import { metricsOf, send } from "../../support/raw-http.js";
import { HELLO, scriptedSpeaker } from "../../support/scripted-proxy.js";
import { scriptedServer } from "../../support/scripted-server.js";
import { readLines } from "../../support/small-run.js";
import { userFolder } from "../../support/user-folder.js";

const SHORT = { ...HELLO, max_tokens: 4 };
const close = async () => {};

test("the one model is listed under its name, and answers to any", async () => {
  const { client } = await scriptedServer();
  expect((await client.models.list()).data).toMatchObject([{ id: "org/model", object: "model" }]);
  expect((await client.models.retrieve("org/model")).id).toBe("org/model");
  await expect(client.models.retrieve("other")).rejects.toMatchObject({
    status: 404,
    code: "model_not_found",
  });
  const head = { model: "org/model", system_fingerprint: "fp_test" };
  expect(await client.chat.completions.create(SHORT)).toMatchObject(head);
  for await (const chunk of await client.chat.completions.create({ ...SHORT, stream: true })) {
    expect(chunk).toMatchObject(head);
  }
});

test("a seed repeats a reply, and never an id", async () => {
  const { client } = await scriptedServer();
  const replies = await Promise.all(
    [1, 1, 2, null, null].map((seed) => client.chat.completions.create({ ...SHORT, seed, n: 4 })),
  );
  expect(replies[0].choices).toEqual(replies[1].choices);
  expect(new Set(replies.map(({ choices }) => JSON.stringify(choices))).size).toBe(4);
  expect(new Set(replies.map(({ id }) => id)).size).toBe(5);
});

test("a port that is taken is named", async () => {
  const port = Number(new URL((await scriptedServer()).server.url).port);
  await expect(scriptedServer({ port })).rejects.toThrow("--port");
});

test("a lease is released once, however its request ends, and a failure's cause stays in the log", async () => {
  const { model } = await scriptedSpeaker({});
  const release = vi.fn();
  const lease = vi.fn(() => ({ model, name: "m", fingerprint: "fp", weightVersion: 0, release }));
  const models: ServedModels = { names: () => ["m"], lease };
  const { client, warnings } = await scriptedServer({ models });
  await client.chat.completions.create(SHORT);
  await expect(client.chat.completions.create({ ...SHORT, temperature: -1 })).rejects.toThrow(/^400/);
  model.pause = vi.fn(async () => {}).mockRejectedValueOnce(new Error("/private/path"));
  const { status, message, requestID } = await client.chat.completions.create(SHORT).catch((error) => error);
  expect([status, message.includes("/private"), message.includes(requestID)]).toEqual([500, false, true]);
  expect(warnings).toEqual([`The request ${requestID} failed: /private/path`]);
  const leaving = new AbortController();
  model.pause = () => new Promise(() => leaving.abort());
  await expect(client.chat.completions.create(SHORT, { signal: leaving.signal })).rejects.toThrow();
  // The fifth is the server's own check after the failure.
  await vi.waitUntil(() => release.mock.calls.length === 5, { timeout: 20_000 });
  expect(lease).toHaveBeenCalledTimes(5);
});

test("/health fails while the model cannot sample at all, and not for one request's failure", async () => {
  const { server, client, model, warnings } = await scriptedServer();
  const health = async () => JSON.parse((await send(`${server.url}/health`)).text).status;
  model.pause = vi.fn(async () => {}).mockRejectedValueOnce(new Error("once"));
  await expect(client.chat.completions.create(SHORT)).rejects.toThrow(/^500/);
  expect([await health(), model.requests.length]).toEqual(["ok", 2]);

  model.pause = () => Promise.reject(new Error("device lost"));
  await expect(client.chat.completions.create(SHORT)).rejects.toThrow(/^500/);
  expect(await send(`${server.url}/health`)).toMatchObject({ status: 503, text: '{"status":"failing"}' });
  expect([await health(), (await metricsOf(server.url)).espalier_failing]).toEqual(["failing", 1]);
  expect(warnings.filter((text) => /cannot sample.*device lost/.test(text))).toHaveLength(1);
  model.pause = undefined;
  await vi.waitUntil(async () => (await health()) === "ok", { timeout: 20_000, interval: 5 });
});

test("/health fails while the engine hangs, and not while it works through a long queue", async () => {
  const { model } = await scriptedSpeaker({});
  const counts = { runningRequests: 1, waitingRequests: 0, heldSlots: 0, cachedSlots: 0, freeSlots: 0 };
  const stats = { ...counts, prefilledTokens: 0, reusedTokens: 0, sampledTokens: 0, preemptions: 0 };
  const engine = Object.assign(model, { stats: () => stats });
  const models = fixedModel("m", model, "fp");
  const { server, warnings } = await scriptedServer({ engine, models });
  const impatient = await scriptedServer({ engine, models, maxStallSeconds: 5 });
  let now = performance.now();
  const clock = vi.spyOn(performance, "now").mockImplementation(() => now);
  onTestFinished(() => clock.mockRestore());
  const healthAfter = async (seconds: number) => {
    now += seconds * 1000;
    return (await send(`${server.url}/health`)).status;
  };
  let resume = () => {};
  model.pause = () => new Promise<void>((resolve) => (resume = resolve));

  expect([await healthAfter(1), model.requests.length]).toEqual([200, 0]);
  expect([await healthAfter(3600), await healthAfter(299), model.requests.length]).toEqual([200, 200, 1]);
  stats.prefilledTokens++;
  expect([await healthAfter(299), await healthAfter(299), await healthAfter(2)]).toEqual([200, 200, 503]);
  expect(warnings).toEqual([expect.stringContaining("no token for 300 seconds")]);
  resume();
  await vi.waitUntil(async () => (await healthAfter(0)) === 200, { timeout: 20_000, interval: 5 });

  const statuses = [];
  for (const seconds of [0, 31, 4, 2]) {
    now += seconds * 1000;
    statuses.push((await send(`${impatient.server.url}/health`)).status);
  }
  expect(statuses).toEqual([200, 200, 200, 503]);
  resume();
});

test("a route that a flag turns on names that flag", async () => {
  const routes: Route[] = [{ method: "GET", path: "/v1/versions", answer: () => ({}) }];
  const { server } = await scriptedServer({ extensions: [{ routes, close }] });
  const feedback = await send(`${server.baseURL}/feedback`, {}, '{"id":"a","reward":1}');
  expect(feedback).toMatchObject({ status: 404, code: "not_enabled" });
  expect(feedback.text).toContain("--record");
  expect((await send(`${server.baseURL}/versions/latest`)).code).toBe("unknown_url");
});

test("an extension has each response, under the client's id, before the client has its end", async () => {
  const seen: ServedResponse[] = [];
  const onResponse = async (response: ServedResponse) => {
    await send(`${server.url}/health`);
    seen.push(response);
  };
  const { server, client } = await scriptedServer({ extensions: [{ onResponse, close }] });
  const options = { headers: { "x-episode-id": "game-1" } };
  const calls = [
    () => client.chat.completions.create(SHORT, options),
    () => client.chat.completions.stream(SHORT, options).finalChatCompletion(),
    () =>
      client.responses.stream({ model: "m", input: "Hi", max_output_tokens: 16 }, options).finalResponse(),
    () => client.completions.create({ model: "m", prompt: "Hi", max_tokens: 2 }, options),
  ];
  for (const call of calls) {
    const { id } = await call();
    expect(seen.splice(0)).toMatchObject([{ id, episodeId: "game-1", lease: { fingerprint: "fp_test" } }]);
  }
  const spaced = client.chat.completions.create(SHORT, { headers: { "x-episode-id": "a b" } });
  await expect(spaced).rejects.toMatchObject({ status: 400, param: "x-episode-id" });
});

test("an extension's route gets its path, query and body", async () => {
  const answer: Route["answer"] = ({ params, query, body }) => ({ ...params, ...body, q: query.get("q") });
  const routes: Route[] = [{ method: "POST", path: "/v1/things/:id", answer }];
  const { server } = await scriptedServer({ extensions: [{ routes, close }] });
  const url = `${server.baseURL}/things/a%2Fb%?q=1`;
  expect(JSON.parse((await send(url, {}, '{"x":2}')).text)).toEqual({ id: "a/b%", x: 2, q: "1" });
  expect((await send(url, {}, "", "POST")).status).toBe(200);
  expect((await send(url, {}, "[")).code).toBe("invalid_json");
  expect(await send(url)).toMatchObject({ status: 405, headers: { allow: "POST" } });
});

test("metrics count requests and tokens, under labels that no client chooses", async () => {
  const readings = () => [
    gauge("things", "Things", 3, { kind: 'a"b' }),
    gauge("things", "Things", 4, { kind: "c" }),
  ];
  const { server, client } = await scriptedServer({ extensions: [{ readings, close }] });
  const { usage } = await client.chat.completions.create({ ...SHORT, model: "chosen", n: 2 });
  for (const path of ["/chosen", "/v1/models/chosen"]) await send(server.url + path);
  const metrics = await metricsOf(server.url);
  expect(metrics).toMatchObject({
    'espalier_requests_total{route="/v1/chat/completions",status="200"}': 1,
    'espalier_requests_total{route="/v1/models/:id",status="404"}': 1,
    'espalier_requests_total{route="other",status="404"}': 1,
    'espalier_request_duration_seconds_count{route="/v1/chat/completions"}': 1,
    'espalier_time_to_first_token_seconds_count{model="org/model"}': 1,
    'espalier_prompt_tokens_total{model="org/model"}': usage?.prompt_tokens,
    'espalier_completion_tokens_total{model="org/model"}': usage?.completion_tokens,
    'espalier_things{kind="a\\"b"}': 3,
    'espalier_things{kind="c"}': 4,
  });
  expect(Object.keys(metrics).join()).not.toContain("chosen");
});

test("the access log has each request's id, and no key, prompt or path", async () => {
  const file = userFolder({})("access.jsonl");
  const accessLog = await AccessLog.open(file, () => {});
  const { server, client } = await scriptedServer({ apiKey: "sesame", accessLog });
  const reply = await client.chat.completions.create(SHORT);
  await send(`${server.url}/sesame?key=sesame`, { "x-request-id": "gateway-7" });
  await send(`${server.url}/health`, { "x-request-id": "Hello\tthere" });
  await server.stop(0);
  await accessLog.close();
  expect(readLines(file)).toMatchObject([
    {
      requestId: reply._request_id,
      responseId: reply.id,
      status: 200,
      promptTokens: reply.usage?.prompt_tokens,
    },
    { requestId: "gateway-7", route: "other", status: 401 },
    { requestId: expect.stringMatching(/^req_\w{32}$/), route: "/health" },
  ]);
  expect(readFileSync(file, "utf8")).not.toMatch(/sesame|Hello/);
});
