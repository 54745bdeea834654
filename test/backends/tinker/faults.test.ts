import { readdirSync } from "node:fs";
import {
  type Backend,
  InputError,
  type LoadOptions,
  type ModelHandle,
  newAdapter,
  openModel,
  Registry,
  RemoteError,
  randomKey,
} from "espalier-rl";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { scratchFolder } from "../../support/model-fixtures.js";
import { BIG_STEP, learnSomething, reply, request, tokensOf } from "../../support/native-model.js";
import type { Dialect } from "../../support/tinker/cluster.js";
import { refuse } from "../../support/tinker/protocol.js";
import { type Fault, KEY, StandIn } from "../../support/tinker/stand-in.js";

const tiny = await openModel("tiny", new Registry(), { outline: true });
const ROWS = [4, 7, 5].map((length) => ({
  tokens: tokensOf(length, length),
  promptMask: Array.from({ length }, (_, i) => i < 2),
}));
const SLOPES = { logprobs: Float32Array.from({ length: 10 }, (_, i) => Math.cos(i)) };

async function connect(dialect: Dialect, settings: Record<string, unknown> = {}) {
  const server = await StandIn.start(dialect);
  onTestFinished(() => server.close());
  const registry = new Registry();
  registry.setOptions({ tinker: settings });
  const backend = (await registry.resolve("backend", "tinker")) as Backend;
  const warnings: string[] = [];
  const load = async (options: Partial<LoadOptions> = {}) => {
    const access = { baseUrl: server.url, apiKey: KEY, onWarning: (text: string) => warnings.push(text) };
    const base = await backend.load(tiny, { dtype: "float32", trainable: false, ...access, ...options });
    onTestFinished(() => base.close());
    return base;
  };
  const adapter = async (base?: ModelHandle) => {
    const source = newAdapter(tiny, { rank: 2, key: randomKey() });
    return (await (base ?? (await load())).adapt?.({ source, trainable: true })) as ModelHandle;
  };
  return { server, warnings, load, adapter };
}

/** One step whose gradient goes in two requests. */
async function update(model: ModelHandle) {
  await model.backward(ROWS, SLOPES, { maxSequences: 2 });
  return model.step({ ...BIG_STEP, gradClipNorm: 0 });
}

/** Every kind of call, with what it gave. */
async function wholeLife(model: ModelHandle) {
  const folder = scratchFolder();
  const first = await update(model);
  await model.save(folder, { optimizer: true });
  await model.restore(folder);
  return [first, await update(model), await reply(model, request([5], { maxNewTokens: 3 }))];
}

/** Fails the requests of a route, after the first few. */
function failing(route: string, fault: Fault, spared = 0, times = Infinity) {
  let seen = 0;
  return (asked: string) =>
    asked === route && ++seen > spared && seen <= spared + times ? fault : undefined;
}

describe("with replies lost and errors on every route", () => {
  test.each<Dialect>(["service", "skyrl"])("%s applies each pass and step once", async (dialect) => {
    const calm = await connect(dialect);
    const expected = await wholeLife(await calm.adapter());
    const { server, adapter } = await connect(dialect);
    const busy = { status: 429, headers: { "retry-after-ms": "1" } };
    const broken = { status: 503, headers: { "retry-after-ms": "1" } };
    const [lost, counts] = [new Set<string>(), new Map<string, number>()];
    server.fault = (route, repeat) => {
      const count = counts.set(route, (counts.get(route) ?? 0) + 1).get(route);
      if (route === "retrieve_future") return count === 2 ? "lose reply" : [broken, busy][repeat];
      // SkyRL cannot repeat a save or a load, so those get through only if some reply does.
      const isLost = ["forward_backward", "optim_step"].includes(route) || !lost.has(route);
      if (repeat === 0 && isLost && (route !== "load_weights" || dialect === "service" || count === 4)) {
        lost.add(route);
        return "lose reply";
      }
      return [busy, broken][repeat];
    };
    expect(await wholeLife(await adapter())).toEqual(expected);
    expect(server.cluster.applied).toEqual([2, 1, "step", 2, 1, "step"]);
    expect([...lost]).toEqual(expect.arrayContaining(["save_weights", "load_weights", "asample"]));
    expect(new Set(server.storageKeys)).toEqual(new Set([undefined]));
  });
});

/** The server works through what it has accepted in its own time. */
const applied = (server, work) =>
  vi.waitFor(() => expect(server.cluster.applied).toEqual(work), { timeout: 10_000 });

test("servers that sum and that average take the same step, and `reduction` overrules", async () => {
  const normOn = async (...args: Parameters<typeof connect>) =>
    (await update(await (await connect(...args)).adapter())).gradNorm;
  const summed = await normOn("service");
  expect((await normOn("skyrl")) / summed).toBeCloseTo(1, 5);
  expect((await normOn("service", { reduction: "mean" })) / summed).toBeGreaterThan(5);
});

test("a step whose outcome is unknown is not taken again, nor saved, until a restore", async () => {
  const { server, adapter } = await connect("skyrl", { retrySeconds: 0.3 });
  const [model, folder] = [await adapter(), scratchFolder()];
  await model.save(folder, { optimizer: true });
  server.fault = failing("optim_step", "lose reply");
  await expect(update(model)).rejects.toThrow(/gave no answer in \d+ attempts/);
  server.fault = () => undefined;
  await expect(update(model)).rejects.toThrow("go on from a checkpoint");
  await expect(model.save(scratchFolder())).rejects.toThrow("go on from a checkpoint");
  await applied(server, [2, 1, "step"]);
  await model.restore(folder);
  expect(await update(model)).toEqual(await update(await adapter()));
});

test("half a gradient, left by a refused request, is not part of the next step", async () => {
  const { server, adapter } = await connect("service");
  const model = await adapter();
  server.fault = failing("forward_backward", refuse(413, "Too large"), 3, 1);
  await expect(update(model)).rejects.toThrow("413: Too large");
  await applied(server, [2]);
  expect(await update(model)).toEqual(await update(await adapter()));
});

test("after a restart of the server, training fails clearly and goes on from a checkpoint", async () => {
  const { server, adapter } = await connect("skyrl");
  const [model, folder] = [await adapter(), scratchFolder()];
  await update(model);
  await model.save(folder, { optimizer: true });
  const expected = await update(model);
  server.restart();
  await expect(update(model)).rejects.toThrow(RemoteError);
  await model.restore(folder);
  expect([await update(model), model.weightVersion]).toEqual([expected, 2]);

  server.cluster.saved.clear();
  await expect(model.restore(folder)).rejects.toThrow(/needs tinker:.* on the server that it was trained on/);
});

test("a step waits for replies under way, even abandoned ones, and closing ends them at once", async () => {
  const { server, load, adapter } = await connect("skyrl");
  const base = await load();
  const [model, other] = [await adapter(base), await adapter(base)];
  const gate = new AbortController();
  server.protocol.samplingGate = new Promise((open) => gate.signal.addEventListener("abort", open));
  const leave = new AbortController();
  const left = reply(model, request([5], { signal: leave.signal }));
  const [kept, closed] = [model, other].map((on) => reply(on, request([5])));
  await vi.waitFor(() => expect(server.routes.filter((route) => route === "asample")).toHaveLength(3));
  leave.abort(new Error("enough"));
  await Promise.all([
    expect(left).rejects.toThrow("enough"),
    expect(closed).rejects.toThrow("closed"),
    other.close(),
  ]);
  const stepping = learnSomething(model);
  await applied(server, [1]);
  await new Promise((done) => setTimeout(done, 250));
  expect(server.cluster.applied).toEqual([1]);
  gate.abort();
  await stepping;
  expect([(await kept)[0].weightVersion, (await reply(model, request([5])))[0].weightVersion]).toEqual([
    0, 1,
  ]);
  await base.close();
  await expect(reply(model, request([5]))).rejects.toThrow("closed");
  expect(server.cluster.adapters.size).toBe(0);
});

test("it sends heartbeats, renews its token, obeys Retry-After, and repeats a lost sample", async () => {
  const { server, load, warnings } = await connect("service", { retrySeconds: 0.4 });
  const base = await load();
  const expected = await reply(base, request([5]));
  server.token = "";
  const paused = { body: { type: "try_again", queue_state: "paused_capacity" } };
  const faults: Record<string, Fault[]> = {
    asample: [undefined, { status: 429, headers: { "retry-after": "0.6" } }],
    retrieve_future: [paused, { status: 504 }, refuse(410, "Gone")],
  };
  server.fault = (route) => faults[route]?.shift();
  const startedAt = performance.now();
  expect(await reply(base, request([5]))).toEqual(expected);
  expect(performance.now() - startedAt).toBeGreaterThan(600);
  expect(server.routes.filter((route) => route === "session_heartbeat").length).toBeGreaterThan(1);
  expect(warnings).toEqual([expect.stringContaining("has paused our work")]);
});

test("a download that is no adapter leaves the folder as it was", async () => {
  const { server, adapter } = await connect("skyrl");
  const [model, folder] = [await adapter(), scratchFolder()];
  server.fault = (route) => (route.endsWith("/tar") ? { body: Buffer.from("<html>") } : undefined);
  await expect(model.save(folder)).rejects.toThrow("could not be unpacked");
  expect(readdirSync(folder)).toEqual([]);
});

test("a wrong key, address or model is bad input, and the key is never shown or forwarded", async () => {
  const { server, load } = await connect("skyrl");
  const refusal = async (options: Partial<LoadOptions>) => {
    const error = await load(options).catch((thrown) => thrown);
    expect(error).toBeInstanceOf(InputError);
    return error.message;
  };
  expect(await refusal({ apiKey: "tml-wrong-key" })).toMatch(
    /Unknown key \[hidden\]\). Check TINKER_API_KEY/,
  );
  expect(await refusal({ apiKey: "two\nlines" })).toContain("character that no key has");
  expect(await refusal({ baseUrl: "localhost:8000" })).toContain("must start with http");
  expect(await refusal({ baseUrl: server.url.replace("//", "//me:secret@") })).not.toContain("secret");
  server.protocol.modelNames = ["Qwen/Qwen3-8B"];
  expect(await refusal({})).toMatch(/does not have tiny. It has Qwen\/Qwen3-8B.*tinker.models/);

  const elsewhere = await connect("skyrl", { models: { tiny: "Qwen/Qwen3-8B" } });
  await elsewhere.load({ baseUrl: `${server.url}/api/v1/` });
  server.fault = () => ({
    status: 307,
    headers: { location: `${elsewhere.server.url}/api/v1/client/config` },
  });
  expect(await refusal({})).toContain("Check --base-url");
  expect(elsewhere.server.routes).toEqual([]);
  server.fault = () => "lose request";
  expect(await refusal({})).toContain("is out of reach");
});
