// A route may be added to these lists. None may be removed or changed.
import { serve } from "espalier-rl";
import { expect, it, onTestFinished } from "vitest";
import { send } from "../support/raw-http.js";
import { scriptedProxy } from "../support/scripted-proxy.js";
import { userFolder } from "../support/user-folder.js";

const PROXY_ROUTES = [
  "GET /health",
  "GET /v1/models",
  "GET /v1/models/:id",
  "POST /v1/chat/completions",
  "POST /v1/completions",
  "POST /v1/responses",
];

const SERVE_ROUTES = [
  "DELETE /v1/episodes/:id",
  "GET /health",
  "GET /metrics",
  "GET /v1/models",
  "GET /v1/models/:id",
  "GET /v1/versions",
  "POST /v1/chat/completions",
  "POST /v1/completions",
  "POST /v1/feedback",
  "POST /v1/responses",
  "POST /v1/versions/rollback",
];

/** The routes that a server lists when it is asked for another, and that it then knows. */
async function routesOf(url: string, baseURL: string, apiKey: string): Promise<string[]> {
  const ask = (method: string, path: string) => {
    const address = path.startsWith("/v1/") ? baseURL + path.slice("/v1".length) : url + path;
    return send(address, { authorization: `Bearer ${apiKey}` }, undefined, method);
  };
  const { message } = JSON.parse((await ask("GET", "/v1/nothing")).text).error;
  const routes: string[] = /Use (.*)\.$/.exec(message)?.[1].split(", ") ?? [];
  for (const route of routes) {
    const [method, path] = route.replace(":id", "some-id").split(" ");
    const { code } = await ask(method, path);
    expect(["unknown_url", "method_not_allowed", "not_enabled"], route).not.toContain(code);
  }
  return routes.sort();
}

it("an episode's proxy has the routes that it promises", async () => {
  const { proxy, session } = await scriptedProxy();
  expect(await routesOf(proxy.url, session.baseURL, session.apiKey)).toEqual(PROXY_ROUTES);
});

it("serve, recording and learning, has the routes that it promises", async () => {
  const path = userFolder({ "gate.jsonl": '{"prompt": "X", "answer": "1"}\n' });
  const server = await serve({
    ...{ modelPath: "tiny", threads: 1, port: 0, apiKey: "key", record: path("traffic") },
    ...{ learn: true, loraRank: 1, evalPath: path("gate.jsonl"), reward: ["exact-match"] },
  });
  onTestFinished(() => server.close());
  expect(await routesOf(server.url, server.baseURL, "key")).toEqual(SERVE_ROUTES);
});
