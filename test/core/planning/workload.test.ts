import { expect, test, vi } from "vitest";
import { evaluate, train } from "../../../packages/index.js";
import { smallRun } from "../../support/small-run.js";
import { watch } from "../../support/watch.js";

test("the built-in agent is not shown the answer of a row that is meant for SFT", async () => {
  const messages = [
    { role: "user", content: "2 + 2?" },
    { role: "assistant", content: "4" },
  ];
  const { task, config } = smallRun({ "tasks.jsonl": `{"prompt":"a"}\n${JSON.stringify({ messages })}` });
  const onProgress = vi.fn();
  const refusal = /tasks.jsonl:2: .*end in an assistant message.*--algo sft/;
  await expect(train({ ...config, agentFn: undefined }, { onProgress })).rejects.toThrow(refusal);
  await expect(evaluate({ ...task, agentFn: undefined }, { onProgress })).rejects.toThrow(refusal);
  expect(onProgress).not.toHaveBeenCalled();
  expect((await evaluate(task, watch())).episodes).toBe(8);
});

test("a row's tool definitions are not dropped in silence", async () => {
  const tools = [{ name: "add", description: "Adds. ".repeat(20) }];
  const { task } = smallRun({ "tasks.jsonl": JSON.stringify({ prompt: "a", tools }) });
  const builtin = { ...task, agentFn: undefined };
  const hooks = watch();
  await evaluate(builtin, hooks);
  expect(hooks.warnings).toEqual([]);
  await evaluate({ ...builtin, tool: "calculator", maxTurns: 2 }, hooks);
  expect(hooks.warnings).toEqual([expect.stringContaining(`replace a row's "tools"`)]);
  await expect(evaluate({ ...builtin, maxPromptTokens: 30 }, hooks)).rejects.toThrow("tokens with its tools");
});

test("an environment that nothing plays, and tools that are never offered, are pointed out", async () => {
  const { path, task } = smallRun({
    "empty.jsonl": "{}",
    "game.mjs": `import { environment } from "espalier-rl";
      environment("game")(class { reset() { return "Go"; } step() { return { done: true }; } });`,
  });
  const run = { ...task, agentFn: undefined, plugin: path("game.mjs"), nSamples: 1 };
  const advice = "add --env game";
  await expect(evaluate({ ...run, rewardFnPath: undefined })).rejects.toThrow(advice);
  await expect(evaluate({ ...run, datasetPath: path("empty.jsonl") })).rejects.toThrow(advice);
  const hooks = watch();
  await evaluate(run, hooks);
  await evaluate({ ...run, env: "game", tool: "calculator" }, hooks);
  expect(hooks.warnings).toEqual([
    expect.stringContaining(advice),
    expect.stringContaining("offered no tools"),
  ]);
});
