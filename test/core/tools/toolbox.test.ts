import { readFile } from "node:fs/promises";
import { setImmediate as nextTurn } from "node:timers/promises";
import { type AgentContext, SetupError, type Tool, type ToolContext, tool, toolSource } from "espalier-rl";
import { beforeEach, expect, test } from "vitest";
import { z } from "zod";
import { mostUnderWay } from "../../../packages/core/src/episodes/places.js";
import { capped, resultText } from "../../../packages/core/src/tools/result-text.js";
import { runScenario, type Scenario } from "../../support/episode-bench.js";

let probe: Tool<{ n: number }>;
let events: string[];
let sourced: string[];
beforeEach(() => {
  probe = { call: ({ n }) => n };
  events = [];
  sourced = [];
});

const parameters = z.object({ n: z.int().default(1), at: z.string().transform(Number).optional() });
tool("probe", { description: "Probes", parameters })(
  class {
    init = () => (probe.init ? probe.init() : events.push("init"));
    call = (args: { n: number }, ctx: ToolContext) => probe.call(args, ctx);
    dispose = () => events.push("dispose");
  },
);
tool("idle")(
  class {
    call() {}
  },
);
toolSource("remote")(
  class {
    list = async () => sourced.map((name) => ({ name, origin: "afar", parameters: {}, call: () => "far" }));
    open = async () => ({ tools: await this.list(), close: () => sourced.length && events.push("close") });
  },
);

function ask(ctx: AgentContext, args = "{}", name = "probe", id = "id") {
  return ctx.tools.call({ id, type: "function", function: { name, arguments: args } });
}

/** What the model is told of each call. */
async function answers(calls: [args: string, name?: string][], scenario: Scenario = {}): Promise<string[]> {
  const texts: string[] = [];
  const { episodes } = await runScenario({
    ...scenario,
    async run(_, ctx) {
      for (const [args, name] of calls) texts.push((await ask(ctx, args, name)).content);
    },
  });
  expect(episodes[0].error).toBeUndefined();
  return texts;
}

async function offered(scenario: Scenario) {
  const lists: unknown[] = [];
  const names = ({ tools }: AgentContext) =>
    tools.definitions.map((it) => "function" in it && it.function.name);
  await runScenario({ ...scenario, run: (_, ctx) => void lists.push(names(ctx).join()) });
  return lists;
}

test("a definition is the schema's input side, with nothing that only costs tokens", async () => {
  const definitions: unknown[] = [];
  await runScenario({ tools: ["probe"], run: (_, ctx) => void definitions.push(...ctx.tools.definitions) });
  const properties = { n: { type: "integer", default: 1 }, at: { type: "string" } };
  expect(definitions).toEqual([
    {
      type: "function",
      function: { name: "probe", description: "Probes", parameters: { type: "object", properties } },
    },
  ]);
});

test("a name or a schema that a model could not use is refused where it is declared", () => {
  expect(() => tool("two words")).toThrow(/toolbox.test.ts:\d+: @tool cannot be named "two words"/);
  expect(() => tool("x", { parameters: z.string() })).toThrow("needs a z.object");
  expect(() => tool("x", { parameters: z.object({ day: z.date() }) })).toThrow(/Date .*\.transform\(\)/);
});

test("a row's list comes before the run's, and sources add to the run's", async () => {
  sourced = ["far", "calculator"];
  const tasks = [{}, { tools: ["probe", "far", "probe"] }, { tools: [] }, { tools: ["calculator"] }];
  expect(await offered({ tasks, concurrency: 1, tools: ["idle"] })).toEqual([
    "calculator,far,idle",
    "far,probe",
    "",
    "calculator",
  ]);
  expect(await offered({})).toEqual(["calculator,far,idle,probe"]);
  expect(await answers([["", "calculator"]], { tasks: tasks.slice(3) })).toEqual(["far"]);
});

test("an unknown name or a clash is refused before any episode", async () => {
  await expect(offered({ tasks: [{ tools: ["prob"] }] })).rejects.toThrow(
    /task "?0.*Unknown tool "prob".*probe/i,
  );
  await expect(offered({ tools: ["prob"] })).rejects.toThrow('Unknown tool "prob"');
  sourced = ["probe"];
  await expect(offered({})).rejects.toThrow(/Two tools are named "probe": from .*test.ts:\d+, and from afar/);
});

test("a bad call is answered with what to do instead", async () => {
  const calls: [string, string?][] = [[""], ['{"n": 2'], ["[2]"], ['{"n": "2"}'], ["{}", "idle"]];
  expect(await answers(calls, { tasks: [{ tools: ["probe"] }] })).toEqual([
    "1",
    'Error: the arguments of "probe" are not valid JSON. Call it again with one JSON object.',
    'Error: the arguments of "probe" must be a JSON object, with a key for each parameter.',
    'Error: invalid arguments for "probe". n: Invalid input: expected number, received string.',
    'Error: unknown tool "idle". The tools are: probe.',
  ]);
});

test("what a tool throws tells nothing of the host or of a row's secrets", async () => {
  const faults = [
    () => readFile(`${import.meta.dirname}/no/such.txt`),
    () => Promise.reject(new Error(new Error("deep").stack)),
    () => Promise.reject({ code: 7 }),
    () => Promise.reject(new Error("refused hunter2-hunter2")),
  ];
  probe.call = ({ n }) => faults[n]();
  const tasks = [{ dockerEnv: { DB_PASSWORD: "hunter2-hunter2" } }];
  expect(
    await answers(
      faults.map((_, n) => [`{"n": ${n}}`]),
      { tasks },
    ),
  ).toEqual([
    "Error: ENOENT: no such file or directory, open 'such.txt'",
    "Error: deep",
    'Error: {"code":7}',
    "Error: refused [hidden]",
  ]);
});

test("results of every shape become text", () => {
  const shared = { a: 1 };
  const circle: Record<string, unknown> = { twice: [shared, shared] };
  circle.self = new Set([circle]);
  const parts = [
    { type: "text", text: "a" },
    { type: "image_url", image_url: { url: "data:" } },
  ];
  const results = [
    undefined,
    null,
    2n ** 64n,
    [1n, 2n ** 64n],
    [],
    parts,
    new Map([["k", 1]]),
    Buffer.from("é"),
    circle,
  ];
  expect(results.map(resultText)).toEqual([
    "",
    "null",
    "18446744073709551616",
    '[1,"18446744073709551616"]',
    "[]",
    "a\n[image left out]",
    '{"k":1}',
    "é",
    '{"twice":[{"a":1},{"a":1}],"self":["[circular]"]}',
  ]);
});

test("the cap never splits a character", async () => {
  expect([4, 5, 8, 9].map((bytes) => capped("a😀😀", bytes))).toEqual([
    "a\n[truncated: 8 more bytes]",
    "a😀\n[truncated: 4 more bytes]",
    "a😀\n[truncated: 4 more bytes]",
    "a😀😀",
  ]);
  expect(await answers([['{"n": 12345}']], { maxToolResponse: 2 })).toEqual([
    "12\n[truncated: 3 more bytes]",
  ]);
});

test("a call's time-out, and the episode's, abort the tool's signal", async () => {
  const signals: AbortSignal[] = [];
  probe.call = (_, { signal }) => new Promise(() => signals.push(signal));
  expect(await answers([[""]], { toolTimeoutSeconds: 0.02 })).toEqual([
    'Error: the tool "probe" timed out after 0.02 s',
  ]);
  const { episodes } = await runScenario({ agentTimeoutSeconds: 0.05, run: (_, ctx) => ask(ctx) });
  expect(episodes[0].error?.message).toContain("timed out after 0.05 s");
  expect(signals.map(({ aborted }) => aborted)).toEqual([true, true]);
});

test("an episode builds a tool once, when it is first called, and disposes of it after scoring", async () => {
  sourced = ["far"];
  await runScenario({
    nSamples: 2,
    concurrency: 1,
    run: async (_, ctx) => void (ctx.sample === 0 && (await Promise.all([ask(ctx), ask(ctx)]))),
    scorers: [{ score: () => events.push("score") }],
  });
  expect(events).toEqual(["init", "score", "dispose", "close", "score", "close"]);
});

test.each<[string, Partial<Tool>]>([
  ["cannot start", { init: () => Promise.reject(new Error("no database")) }],
  ["throws SetupError", { call: () => Promise.reject(new SetupError("no database")) }],
  [
    "blames its time-out on the setup",
    {
      call: (_, { signal }) =>
        new Promise((_, reject) =>
          signal.addEventListener("abort", () => reject(new SetupError("no database"))),
        ),
    },
  ],
])("a tool that %s fails the episode, even if the agent carries on", async (_, fault) => {
  Object.assign(probe, fault);
  const run: Scenario["run"] = (session, ctx) => ask(ctx).catch(() => void session.say("fine"));
  const { episodes } = await runScenario({ run, failedReward: -1, toolTimeoutSeconds: 0.02 });
  expect(episodes[0]).toMatchObject({ failed: true, reward: null, error: expect.any(SetupError) });
  expect(episodes[0].error?.message).toContain("no database");
});

test("uses are in the order in which the model wrote them, and many failures are warned of", async () => {
  const warnings: string[] = [];
  const { episodes } = await runScenario({
    nSamples: 2,
    onWarning: (text) => warnings.push(text),
    async run(session, ctx) {
      const calls = ["b", "a", "c"].map((id) => ({
        id,
        type: "function",
        function: { name: "probe", arguments: "" },
      }));
      Object.assign(session.record(session.say("").id)?.reply ?? {}, { tool_calls: calls });
      for (const id of ctx.sample ? "abc" : "cba") await ask(ctx, id === "a" ? "{}" : "{", "probe", id);
      ctx.warn("Said once.");
    },
  });
  const refusal = expect.stringMatching(/^Error: the arguments of "probe" are not valid JSON/);
  const uses = [
    { id: "b", name: "probe", failed: true, result: refusal },
    { id: "a", name: "probe", failed: false, arguments: {}, result: expect.any(String) },
    { id: "c", name: "probe", failed: true, result: refusal },
  ];
  expect(episodes.map(({ toolUses }) => toolUses)).toEqual([uses, uses]);
  expect(warnings).toEqual(["Said once.", expect.stringContaining("4 of 6 tool calls failed")]);
});

test("episodes that wait on a tool let others start, up to a bound that minds open files", async () => {
  const peak = async (scenario: Scenario, wanted: number) => {
    const waiting: (() => void)[] = [];
    let most = 0;
    // Nobody is answered until that many wait, so too few at once would never end.
    probe.call = () =>
      new Promise<void>((resolve) => {
        most = Math.max(most, waiting.push(resolve));
        if (waiting.length === wanted) setImmediate(() => waiting.splice(0).map((wake) => wake()));
      });
    await runScenario({ ...scenario, nSamples: 2 * wanted, run: async (_, ctx) => void (await ask(ctx)) });
    return most;
  };
  expect(mostUnderWay(64)).toBeGreaterThan(64);
  expect(await peak({}, mostUnderWay(64))).toBe(mostUnderWay(64));
  expect(await peak({ concurrency: 5 }, 5)).toBe(5);
  expect([1e6, 2048, 256].map((files) => mostUnderWay(256, files))).toEqual([1024, 512, 256]);
});

test("a call's luck follows neither the timing of other calls nor the agent's own draws", async () => {
  const draws = async (slow: number) => {
    probe.call = async ({ n }, ctx) => {
      if (n === slow) await nextTurn();
      return ctx.random();
    };
    const drawn: unknown[] = [];
    await runScenario({
      async run(_, ctx) {
        const messages = await Promise.all([ask(ctx, '{"n": 1}'), ask(ctx, '{"n": 2}')]);
        drawn.push(...messages.map(({ content }) => Number(content)), ctx.random());
      },
    });
    return drawn;
  };
  const first = await draws(1);
  expect(new Set(first).size).toBe(3);
  expect(await draws(2)).toEqual(first);
});
