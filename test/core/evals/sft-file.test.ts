import { readdirSync, readFileSync } from "node:fs";
import { expect, test, vi } from "vitest";
import { evaluate, train } from "../../../packages/index.js";
import { readLines, smallRun } from "../../support/small-run.js";
import { watch } from "../../support/watch.js";

/** A conversation of three turns, the second frozen, and then another with an untrained last turn. */
const AGENT = `import OpenAI from "openai";
  export default async (task, ctx) => {
    const { completions } = new OpenAI({ baseURL: ctx.baseURL, apiKey: ctx.apiKey }).chat;
    const parameters = { type: "object", properties: { n: { enum: [1, 2] } }, required: ["n"] };
    const tools = [{ type: "function", function: { name: "f", parameters } }];
    const turns = [];
    const schema = { type: "object", properties: {}, additionalProperties: false };
    const whole = { type: "json_schema", json_schema: { name: "empty", schema } };
    const ask = async (messages, { train, ...more } = {}) => {
      const limit = more.tool_choice || train === false ? { max_tokens: 3 } : { response_format: whole };
      const response = await completions.create({ model: ctx.model, messages, ...limit, ...more });
      turns.push({ response, train, info: { sample: ctx.sample } });
      messages.push(response.choices[0].message);
      return response.choices[0].message;
    };
    const main = [...task.messages];
    const { tool_calls } = await ask(main, { tools, tool_choice: "required", max_tokens: 99 });
    main.push({ role: "tool", tool_call_id: tool_calls[0].id, content: "sample " + ctx.sample });
    await ask(main, { tools, model: ctx.modelFor({ frozen: true }) });
    main.push({ role: "user", content: "So?" });
    await ask(main, { tools });
    const aside = [{ role: "user", content: "Aside" }];
    await ask(aside);
    await ask([...aside, { role: "user", content: "More" }], { train: false });
    return turns;
  };`;

test("each passing task's best episode becomes rows that sft trains on", async () => {
  const { path, task } = smallRun({
    "agent.ts": AGENT,
    "tasks.jsonl": '{"prompt":"a"}\n{"prompt":"b"}',
    "reward.ts": `export default ({ task, info }) =>
      (task.id === "1" ? [1, 2, 0] : [0, 0.5, 0])[info.sample];`,
  });
  const saveSft = path("new/rows.jsonl");
  const { sft } = await evaluate({ ...task, nSamples: 3, maxNewTokens: undefined, saveSft }, watch());
  expect(sft).toEqual({ path: saveSft, rows: 2, tasks: 1 });
  expect(readdirSync(path("new"))).toEqual(["rows.jsonl"]);

  const [main, aside] = readLines(saveSft);
  const shape = ({ role, weight }: { role: string; weight?: number }) => role + (weight ?? "");
  expect(main.messages.map(shape)).toEqual(["user", "assistant", "tool", "assistant0", "user", "assistant"]);
  expect(main.messages[1].tool_calls).toMatchObject([{ function: { name: "f" } }]);
  expect(main.messages[2].content).toBe("sample 1");
  expect(main).toMatchObject({ tools: [{ function: { name: "f" } }], metadata: { taskId: "1", reward: 2 } });
  expect(aside.messages.map(shape)).toEqual(["user", "assistant"]);

  const { modelPath, backend } = task;
  const student = { modelPath, backend, algo: "sft", learningRate: 1e-3, maxSteps: 3, savePath: path("run") };
  await train({ ...student, datasetPath: saveSft });
  const losses = readLines(path("run/metrics.jsonl")).map(({ loss }) => loss);
  expect(losses[2]).toBeLessThan(losses[0]);
});

test("a path that is taken or unwritable is refused before the model loads", async () => {
  const { path, task } = smallRun({ "mine.jsonl": "mine" });
  const onProgress = vi.fn();
  const saving = (name: string) => evaluate({ ...task, saveSft: path(name) }, { onProgress });
  await expect(saving("mine.jsonl")).rejects.toThrow(/saveSft .* already exists/);
  await expect(saving("mine.jsonl/rows.jsonl")).rejects.toThrow(/saveSft .* cannot be written/);
  expect(readFileSync(path("mine.jsonl"), "utf8")).toBe("mine");
  expect(onProgress).not.toHaveBeenCalled();
});

test("an evaluation that is stopped, or in which nothing passes, leaves no file", async () => {
  const { path, task } = smallRun();
  const saving = { ...task, nSamples: 1, batchSize: 1, saveSft: path("out/rows.jsonl") };
  const stop = watch((event) => event.kind === "episodes" && event.done === 3);
  await expect(evaluate({ ...saving, passThreshold: 0 }, stop)).rejects.toThrow(/abort/);
  const hooks = watch();
  expect((await evaluate({ ...saving, passThreshold: 2 }, hooks)).sft?.rows).toBe(0);
  expect(hooks.warnings).toEqual([expect.stringMatching(/was not written.*--pass-threshold 2/)]);
  expect(readdirSync(path("out"))).toEqual([]);
});

test("an episode with a reply that was cut short is never saved, however well it scores", async () => {
  const { path, task } = smallRun({
    "agent.ts": `import OpenAI from "openai";
      export default async ({ id, messages }, ctx) => {
        const { baseURL, apiKey } = ctx;
        const schema = { enum: ["whole"] };
        const response = await new OpenAI({ baseURL, apiKey }).chat.completions.create({
          model: ctx.model,
          messages,
          response_format: { type: "json_schema", json_schema: { name: "word", schema } },
          max_tokens: id === "0" && ctx.sample === 1 ? 99 : 1,
        });
        return [{ response, info: { sample: ctx.sample } }];
      };`,
    "tasks.jsonl": '{"prompt":"a"}\n{"prompt":"b"}',
    "reward.ts": "export default ({ info }) => 2 - info.sample;",
  });
  const hooks = watch();
  await evaluate({ ...task, nSamples: 2, maxNewTokens: undefined, saveSft: path("rows.jsonl") }, hooks);
  expect(readLines(path("rows.jsonl"))).toMatchObject([
    { messages: [{}, { content: '"whole"' }], metadata: { taskId: "0", reward: 1 } },
  ]);
  expect(hooks.warnings).toEqual([expect.stringMatching(/3 of the 4 passing episodes.*--max-new-tokens/)]);
});
