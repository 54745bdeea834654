import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { type EvalConfig, evaluate, type TrainConfig, train } from "../../../packages/index.js";
import { readLines, readRecord, smallRun } from "../../support/small-run.js";
import { watch } from "../../support/watch.js";

const PLUGINS = `
import OpenAI from "openai";
import { z } from "zod";
import { agent, tool } from "espalier-rl";

agent("caller", { options: z.object({
  numbers: z.array(z.number()).meta({ flag: "call-with", selects: true }),
  workers: z.number().default(1).meta({ flag: "workers", mayChange: true }),
  server: z.string().optional().meta({ flag: "server", secret: true }),
}) })(class {
  constructor(options) { this.options = options; }
  checkTasks(tasks) { if (this.options.numbers.length > tasks.length) throw new Error("too few rows"); }
  async run({ messages }, { baseURL, apiKey, model, tools }) {
    await new OpenAI({ baseURL, apiKey }).chat.completions.create({ model, messages });
    for (const n of this.options.numbers) {
      await tools.call({ id: "c" + n, function: { name: "positive", arguments: JSON.stringify({ n }) } });
    }
  }
});
tool("positive", { description: "Takes a number. ".repeat(20), parameters: z.object({ n: z.number().positive() }) })(class { call() {} });
tool("other", { options: z.object({ size: z.number().default(1).meta({ flag: "other-size" }) }) })(class { call() {} });`;

function setUp() {
  const { path, task, config } = smallRun({ "plugins.mjs": PLUGINS });
  const own = { plugin: path("plugins.mjs"), agentFn: undefined };
  return { path, task: { ...task, ...own }, config: { ...config, ...own, maxSteps: 1 } };
}

test("a flag selects its agent, whose tool calls are logged, and takes part in resuming", async () => {
  const { path, config } = setUp();
  const first = {
    ...config,
    agentFn: path("agent.ts"),
    callWith: ["1", "-1"],
    server: "https://a.example/hush-hush",
  };
  await train(first as TrainConfig, watch());
  expect(readLines(path("run/metrics.jsonl"))[0]).toMatchObject({
    toolCalls: 16,
    failedToolCalls: 8,
    logprobGap: 0,
  });
  expect(readLines(path("run/episodes/step-000001.jsonl"))[0].toolUses).toEqual([
    { id: "c1", name: "positive", failed: false },
    { id: "c-1", name: "positive", failed: true },
  ]);
  expect(readFileSync(path("run/run.json"), "utf8")).not.toContain("hush");

  const resume = (changes: object) => train({ ...first, ...changes, resume: true }, watch());
  await resume({ workers: 4, sandboxConcurrency: 1, server: "https://a.example/new-key" });
  await expect(resume({ callWith: [1] })).rejects.toThrow("caller.numbers was [1,-1] and is now [1]");
  await expect(resume({ server: "https://b.example/" })).rejects.toThrow("caller.server");
  await expect(resume({ sandboxNetwork: true })).rejects.toThrow("sandboxNetwork was");
});

test("a resumed run may be given other limits on tools, and otherwise keeps its own", async () => {
  const { path, config } = smallRun({
    "agent.ts": `import OpenAI from "openai";
      export default async (task, { baseURL, apiKey, model, tools }) => {
        const call = { id: "c", function: { name: "calculator", arguments: '{"expression": "12345"}' } };
        const { content } = await tools.call(call);
        const messages = [{ role: "user", content }];
        await new OpenAI({ baseURL, apiKey }).chat.completions.create({ model, messages });
      };`,
  });
  const hooks = watch();
  const shownAt = async (maxSteps: number, limits: object) => {
    await train({ ...config, tool: "calculator", resume: true, maxSteps, ...limits }, hooks);
    return readLines(path(`run/episodes/step-00000${maxSteps}.jsonl`))[0].messages[0].content.split("\n")[0];
  };
  expect(await shownAt(1, { maxToolResponse: 2 })).toBe("12");
  expect(await shownAt(2, { maxToolResponse: 3, sandboxMemoryMib: 2048 })).toBe("123");
  expect(await shownAt(3, {})).toBe("123");
  expect(readRecord(path("run")).options).toMatchObject({ maxToolResponse: 3, sandboxMemoryMib: 2048 });
  expect(hooks.warnings.filter((text) => !text.includes("had finished"))).toEqual([
    expect.stringContaining("--max-tool-response was 2 and is now 3"),
    expect.stringContaining("--sandbox-memory-mib was 1024 and is now 2048"),
  ]);
});

test("flags that cannot take effect are refused before the model loads", async () => {
  const { task, config } = setUp();
  const refusals: [object, string | RegExp][] = [
    [{ callWith: 1, agent: "chat" }, "--call-with and --agent chat each choose an agent"],
    [{ workers: 2, agent: "chat" }, 'workers has no effect with the agent "chat"'],
    [{ callWith: 1, tool: "positive", otherSize: 2 }, /otherSize would never be used.*tool "other"/],
    [{ callWith: [1, 2, 3, 4, 5, 6] }, 'The agent "caller" failed in checkTasks: too few rows'],
    [
      { callWith: 1, disableThinking: true, reasoningMode: "low" },
      "disableThinking contradicts reasoningMode low",
    ],
  ];
  for (const [flags, message] of refusals) {
    await expect(evaluate({ ...task, modelPath: "./missing", ...flags } as EvalConfig)).rejects.toThrow(
      message,
    );
  }
  const rows = { ...config, rewardFnPath: undefined, nSamples: 1, maxNewTokens: undefined, algo: "sft" };
  await expect(train({ ...rows, tool: "other", callWith: 1 } as TrainConfig)).rejects.toThrow(
    "leave out --tool, --call-with",
  );
});

test("the built-in agent's prompts are measured with their tools", async () => {
  const { task } = setUp();
  await expect(evaluate({ ...task, agent: "chat", maxPromptTokens: 100 })).rejects.toThrow(
    "tokens with its tools",
  );
});
