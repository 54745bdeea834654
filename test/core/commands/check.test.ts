import { readdirSync } from "node:fs";
import { basename } from "node:path";
import { expect, test, vi } from "vitest";
import { checkTraining } from "../../../packages/core/src/commands/check.js";
import { describeProblem, type Problem } from "../../../packages/core/src/problems/problems.js";
import { evaluate, reward, type Task, type TrainConfig, train } from "../../../packages/index.js";
import { userFolder } from "../../support/user-folder.js";

const chunks: number[] = [];

@reward("picky")
export class Picky {
  checkTasks(tasks: readonly Task[], { warn }: { warn(text: string, task: Task): void }) {
    chunks.push(tasks.length);
    for (const task of tasks) {
      if (task.metadata.bad) throw new Error("not this one");
      if (task.metadata.odd) warn("It is odd.", task);
    }
  }

  score = () => 1;
}

@reward("connects")
export class Connects {
  init() {
    throw new Error("it connected");
  }

  score = () => 1;
}

const GOOD = { prompt: "q", answer: 1 };
const said = (problems: readonly Problem[]) =>
  problems.map((problem) => describeProblem({ ...problem, file: problem.file && basename(problem.file) }));

function setUp(rows: readonly (object | string)[], files: Record<string, string> = {}) {
  const lines = rows.map((row) => (typeof row === "string" ? row : JSON.stringify(row)));
  const path = userFolder({ "d.jsonl": lines.join("\n"), ...files });
  // Loading this model would be an error.
  return { path, config: { modelPath: "./missing", datasetPath: path("d.jsonl"), reward: ["math"] } };
}

test("every fault is reported at once with its line, by train and evaluate too", async () => {
  const { path, config } = setUp([
    GOOD,
    "{oops",
    { ...GOOD, rewards: ["maht", "picky"], bad: true },
    { prompt: "q" },
    { messages: [{ role: "wizard", content: "q" }] },
    { ...GOOD, tools: ["calculater"] },
    { answer: 1 },
  ]);
  const { problems, rows, totalSteps } = await checkTraining(config);
  expect(said(problems)).toEqual([
    expect.stringMatching(/^d.jsonl:2: /),
    expect.stringMatching(/^d.jsonl:3: Unknown reward "maht". Did you mean "math"\?/),
    'd.jsonl:3: The reward "picky" failed in checkTasks: not this one',
    expect.stringMatching(/^d.jsonl:4: the reward "math" needs a gold answer/),
    expect.stringMatching(/^d.jsonl:5: .*role/),
    expect.stringMatching(/^d.jsonl:6: Unknown tool "calculater". Did you mean "calculator"\?/),
    expect.stringMatching(/^d.jsonl:7: the row has no messages/),
  ]);
  expect([rows, totalSteps]).toEqual([5, undefined]);
  expect(readdirSync(path())).toEqual(["d.jsonl"]);
  await expect(train({ ...config, savePath: path("run") })).rejects.toMatchObject({ problems });
  await expect(evaluate(config)).rejects.toMatchObject({ problems });
});

test("a bad option hides neither another one nor a row that the algorithm refuses", async () => {
  const { config } = setUp([{ prompt: "q", completion: "a" }, GOOD]);
  const { problems } = await checkTraining({ ...config, reward: [], algo: "sft", batchSize: 0, seed: 0.5 });
  expect(said(problems).sort()).toEqual([
    expect.stringMatching(/^--batch-size must/),
    expect.stringMatching(/^--seed must/),
    expect.stringMatching(/^d.jsonl:2: --algo sft needs/),
  ]);
});

test("each plugin file that fails is named, and so is a reward that none of them could hold", async () => {
  const { path, config } = setUp([{ ...GOOD, rewards: ["mine"] }, { ...GOOD, rewards: ["other"] }, "[1"], {
    "r.ts": 'import { reward } from "espalier-rl";\n@reward("mine") class {{',
    "t.ts": '\n\nthrow new Error("broken");',
  });
  const { problems } = await checkTraining({ ...config, plugin: [path("r.ts"), path("t.ts")] });
  expect(said(problems)).toEqual([
    expect.stringMatching(/^r.ts:2: the plugin file does not compile/),
    "t.ts:3: the plugin file failed to load: broken",
    expect.stringMatching(/^d.jsonl:2: Unknown reward "other"/),
    expect.stringMatching(/^d.jsonl:3: /),
  ]);
});

test("many rows with one fault are counted, and do not hide the last row's", async () => {
  const rows = [...Array(1500).fill({ ...GOOD, rewards: ["nope"] }), GOOD, { prompt: "q" }];
  const lines = said((await checkTraining(setUp(rows).config)).problems);
  expect(lines).toHaveLength(6);
  expect(lines[4]).toMatch(/^d.jsonl:5: Unknown .* 1,495 more rows have this fault: .*d.jsonl:6-1500$/);
  expect(lines[5]).toMatch(/^d.jsonl:1502: the reward "math"/);
});

test("faults that all differ are capped", async () => {
  const rows = Array.from({ length: 300 }, (_, row) => ({ ...GOOD, rewards: [`reward${row}`] }));
  const lines = said((await checkTraining(setUp(rows).config)).problems);
  expect(lines).toHaveLength(25);
  expect(lines[24]).toContain("275 more rows have a fault like this");
});

test("a plugin sees each row once, in chunks, and its warnings are counted over all of them", async () => {
  const { path, config } = setUp(
    Array.from({ length: 1100 }, (_, row) => ({ ...GOOD, odd: row % 100 === 50 })),
  );
  const onWarning = vi.fn();
  chunks.length = 0;
  const run = { modelPath: "tiny", reward: ["picky"], savePath: path("run"), maxSteps: 1, maxNewTokens: 1 };
  await train({ ...config, ...run, batchSize: 1, nSamples: 2 }, { onWarning });
  expect(chunks).toEqual([1024, 76]);
  expect(onWarning).toHaveBeenCalledWith(`${path("d.jsonl")}:51 (11 of 1100 rows): It is odd.`);
});

test("nothing is started that could connect, and the notes say what is unchecked", async () => {
  const row = { ...GOOD, tools: ["served"], rewards: ["connects"], docker: "image" };
  const { path, config } = setUp([row, GOOD]);
  const mcpCommand = [`touch '${path("started")}'`];
  const result = await checkTraining({ ...config, mcpCommand, batchSize: 1 } as TrainConfig);
  expect(result).toEqual({
    problems: [],
    rows: 2,
    totalSteps: 2,
    notes: [
      expect.stringMatching(/tools of mcp are known only once connected/),
      expect.stringMatching(/sandbox/),
    ],
  });
  expect(readdirSync(path())).toEqual(["d.jsonl"]);
});

test("--val-split needs rows that differ", async () => {
  const { problems } = await checkTraining({ ...setUp([GOOD, GOOD]).config, valSplit: 0.5 });
  expect(said(problems)).toEqual([expect.stringMatching(/^--val-split needs at least 2 different rows/)]);
});
