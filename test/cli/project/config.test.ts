import { resolve } from "node:path";
import { describe, expect, test, vi } from "vitest";
import { checkProject } from "../../../packages/cli/src/project/check.js";
import { readProject } from "../../../packages/cli/src/project/load.js";
import { parseTrainConfig, trainOptions } from "../../../packages/core/src/options/commands.js";
import { OptionError } from "../../../packages/core/src/options/parse.js";
import { ProblemsError } from "../../../packages/core/src/problems/problems.js";
import { loadedProject, problemLines, projectProblems } from "../../support/project-folder.js";
import { userFolder } from "../../support/user-folder.js";

const TINY = "model: {path: tiny}\n";
const HOSTED = `project_id: ""
project_name: Sums
dataset_type: rl
data: {train_file: train.jsonl, batch_size: 16, group_size: 8, val_split: 0}
model: {path: some/model-8B, qlora_rank: 32, name: Adder}
algorithm: {loss_fn: ppo, adv_estimator: grpo}
rollout:
  max_turns: 3
  thinking_mode: hard
  mcp_url: tools.invalid:1
  max_tool_response_chars: null
  rollout_timeout: 90
trainer: {num_epochs: 6, learning_rate: 5e-5, save_step: -1, eval_step: 0, max_billing: 10}
`;

describe("ReinforceNow's keys", () => {
  test("become options, with a project's defaults and absolute paths", async () => {
    const { at, config, warnings } = await loadedProject(HOSTED);
    expect(config).toEqual({
      ...{ runName: "Sums", modelName: "Adder", runsDir: at("runs"), datasetPath: at("train.jsonl") },
      ...{ modelPath: "some/model-8B", loraRank: 32, quantize: "nf4", maxContextLen: 32768 },
      ...{ algo: "grpo", klLossCoef: 0.01, batchSize: 16, nSamples: 8, epochs: 6, learningRate: 5e-5 },
      ...{ maxTurns: 3, reasoningMode: "high", mcpUrl: ["tools.invalid:1"], agentTimeoutS: 90, plugin: [] },
    });
    expect(warnings).toEqual([]);
  });

  test.each([
    ["{loss_fn: ppo}", "grpo", undefined],
    ["{loss_fn: ppo, adv_estimator: gae}", "ppo", undefined],
    ["{adv_estimator: gae}", "ppo", undefined],
    ["{loss_fn: ppo, adv_estimator: reinforce}", "ppo", "reinforce"],
    ["{loss_fn: importance_sampling}", "importance-sampling", "grpo"],
    ["{loss_fn: importance_sampling, adv_estimator: gae}", "importance-sampling", "ppo"],
    ["{name: cispo, adv_estimator: rloo}", "cispo", "rloo"],
    ["{}", undefined, undefined],
  ])("algorithm: %s", async (section, algo, advEstimator) => {
    const { config } = await loadedProject(`${TINY}algorithm: ${section}`);
    expect([config.algo, config.advEstimator]).toEqual([algo, advEstimator]);
    expect(config.klLossCoef).toBe(section.includes("loss_fn") ? 0.01 : undefined);
  });

  const DISTILL = `${HOSTED.replace("type: rl", "type: distill").replace("grpo}", "grpo, kl_penalty_coef: 0.1}")}
teacher: {path: some/model-32B, agentic: false}`;

  test("in distillation the KL is to the teacher, and agentic: false allows one reply", async () => {
    const { config } = await loadedProject(DISTILL);
    expect(config).toMatchObject({ algo: "distill", distillKlCoef: 0.1, maxTurns: 1 });
    expect([config.klLossCoef, config.advEstimator]).toEqual([undefined, undefined]);
  });

  test("--ckpt tiny replaces a teacher from the Hub, and --algo sets it aside", async () => {
    expect((await loadedProject(DISTILL, { modelPath: "tiny" })).config.teacherCkpt).toBe("tiny");
    const { config } = await loadedProject(DISTILL, { algo: "gspo" });
    expect([config.teacherCkpt, config.distillKlCoef]).toEqual([undefined, undefined]);
  });

  test("sft leaves out the keys for episodes, and says so", async () => {
    const { config, warnings } = await loadedProject(HOSTED.replace("type: rl", "type: sft"));
    expect(config.algo).toBe("sft");
    for (const key of ["nSamples", "maxTurns", "mcpUrl", "klLossCoef", "advEstimator"]) {
      expect(config).not.toHaveProperty(key);
    }
    expect(warnings).toEqual([expect.stringMatching(/data\.group_size.*rollout\.max_turns.* are not used/)]);
  });

  test("evals name files in the project", async () => {
    const evals = "evals:\n- {eval_id: 007, step: 5, pass1: true, pass4: yes, pass8: false}\n- {path: b.csv}";
    const { at, config } = await loadedProject(TINY + evals, {}, { "evals/007.jsonl": "" });
    expect(config.evals).toEqual([
      { name: "007", path: at("evals/007.jsonl"), interval: 5, passAtK: [1, 4], nSamples: 4 },
      { name: "b", path: at("b.csv"), passAtK: [], nSamples: 1 },
    ]);
  });
});

describe("values", () => {
  test.each([
    ["trainer: {learning_rate: 1e-4}", { learningRate: 1e-4 }],
    ['trainer: {learning_rate: "2E-05"}', { learningRate: 2e-5 }],
    ["rollout: {max_context_window: 16_000}", { maxContextLen: 16000 }],
    ["rollout: {include_thinking: yes, rewards: math}", { includeThinking: true, reward: "math" }],
    ["project_name: 1.10\ndescription: no", { runName: "1.10", description: "no" }],
    ["dataset_type: SFT", { algo: "sft" }],
    ["data:\ntrainer:\n  seed:\nevals: []", { nSamples: 4 }],
    [
      "data: {train_file: 'gsm8k:main', split: 'train[:9]'}",
      { datasetPath: "gsm8k:main", split: "train[:9]" },
    ],
    ["x-a: &a {seed: 1, max_steps: 2}\ntrainer: {<<: *a, seed: 3}\n---\n", { seed: 3, maxSteps: 2 }],
    ["plugins: {chat: {parallel_tool_calls: off}}", { plugins: { chat: { parallelToolCalls: false } } }],
    [
      "plugins: {math: {weight: 2, precondition: yes}}",
      { plugins: { math: { weight: 2, precondition: true } } },
    ],
  ])("%j", async (yaml, expected) => {
    expect((await loadedProject(TINY + yaml)).config).toMatchObject(expected);
  });

  test("a mark, UTF-16 and other line ends change nothing", async () => {
    const text = `${TINY}description: é\n`;
    for (const saved of [
      `\ufeff${text}`,
      Buffer.from(`\ufeff${text}`, "utf16le"),
      text.replaceAll("\n", "\r"),
    ]) {
      expect((await loadedProject(saved)).config.description).toBe("é");
    }
    expect(await projectProblems(Buffer.from(text, "latin1"))).toEqual([
      expect.stringMatching(/:2: .*UTF-8/),
    ]);
  });

  // biome-ignore-start lint/suspicious/noTemplateCurlyInString: they are the config's variables
  test("variables come from the environment or .env, and no message shows them", async () => {
    vi.stubEnv("CONFIG_A", "hunter2");
    vi.stubEnv("CONFIG_B", undefined);
    const yaml = `${TINY}description: \${CONFIG_A} \${CONFIG_B} $\${C} $D\ntrainer:\n  seed: \${CONFIG_C:-7}`;
    const { config } = await loadedProject(yaml, {}, { ".env": "CONFIG_A=other\nCONFIG_B='b c'" });
    expect(config).toMatchObject({ description: "hunter2 b c ${C} $D", seed: 7 });
    expect(await projectProblems(`${TINY}trainer:\n  seed: \${CONFIG_A}\n  min_lr: \${CONFIG_C}`)).toEqual([
      'config.yml:3: trainer.seed must be a whole number, 0 or more, not "${CONFIG_A}".',
      expect.stringContaining("config.yml:4: trainer.min_lr uses CONFIG_C, which is not set"),
    ]);
    vi.unstubAllEnvs();
  });
  // biome-ignore-end lint/suspicious/noTemplateCurlyInString: they are the config's variables
});

describe("flags", () => {
  test("replace the file's value and its rivals, and their paths start from the working folder", async () => {
    const flags = {
      maxSteps: 9,
      algo: "rloo",
      disableThinking: true,
      datasetPath: "a.csv",
      quantize: "none",
    };
    const { config } = await loadedProject(HOSTED, flags);
    expect(config).toMatchObject({ ...flags, datasetPath: resolve("a.csv"), loraRank: 32 });
    for (const key of ["epochs", "reasoningMode", "klLossCoef"]) expect(config).not.toHaveProperty(key);
  });

  test("--option wins over both ways to set a plugin's option in the file", async () => {
    const yaml = `${TINY}algorithm: {gspo_clip_eps: 0.1}\nplugins: {gspo: {clipEps: 0.2, clipEpsHigh: 0.3}}`;
    const { project } = await loadedProject(yaml, { plugins: { gspo: { clipEps: "0.4" } } });
    expect(parseTrainConfig(project.configs[0]).plugins.gspo).toEqual({ clipEps: "0.4", clipEpsHigh: 0.3 });
  });

  test("a list of models gives each run a name of its own, and --ckpt picks one", async () => {
    const yaml = "project_name: p\nmodel: {path: [a/m, b/m, tiny]}";
    const { project } = await loadedProject(yaml);
    expect(project.configs.map(({ runName }) => runName)).toEqual(["p-m", "p-m-2", "p-tiny"]);
    expect((await loadedProject(yaml, { modelPath: "tiny" })).project.configs).toHaveLength(1);
  });
});

describe("problems", () => {
  test("are all reported, each with its line and the nearest key", async () => {
    const yaml = `model:
  path: ./gone
  qlora_rank: 8
  lora_rank: 8
data:
  bacth_size: 2
  group_size: 1,000
  num_epochs: 2
trainer:
  lr: 1
  seed: 1
  seed: 2
rollout: {rewards: [maht]}
plugins: {gspo: {clipEp: 1}, gpso: {}}
evals: [{eval_id: a, stepp: 1}]
trainr: {}`;
    const expected = [
      /^config.yml:2: model.path: there is no folder .*gone/,
      /^config.yml:3: model.qlora_rank and model.lora_rank set the same/,
      /^config.yml:6: Unknown key data.bacth_size. Did you mean data.batch_size\?/,
      /^config.yml:7: data.group_size must be a whole number, 1 or more, not "1,000"/,
      /^config.yml:8: .* num_epochs, indented under trainer/,
      /^config.yml:10: .* trainer.learning_rate\?/,
      /^config.yml:12: seed is given twice, also on line 11/,
      /^config.yml:13: .*"maht". Did you mean math\?/,
      /^config.yml:14: .* clipEps\?/,
      /^config.yml:14: .* gspo\?/,
      /^config.yml:15: .* step\?/,
      /^config.yml:15: There is no evals\/a.jsonl/,
      /^config.yml:16: .* trainer\?/,
    ];
    expect(await projectProblems(yaml)).toEqual(expected.map((pattern) => expect.stringMatching(pattern)));
  });

  const bomb = Array.from({ length: 30 }, (_, i) => `x-${i + 1}: &a${i + 1} [*a${i}, *a${i}, *a${i}]`);
  const nested = (levels: number) => `${TINY}x-a: ${"[".repeat(levels - 1)}${"]".repeat(levels - 1)}`;
  test.each([
    ["an empty file", "", /model.path is missing/],
    ["tabs", "model:\n\tpath: tiny", /:2: .*tabs/],
    ["a no-break space", "model:\u00a0\n  path: tiny\ndata: {}", /no-break space/],
    [
      "no space after a colon",
      "model:\n  path: tiny\n  lora_rank:8\ndata: {}",
      /:3: .*space after the colon/,
    ],
    ["two documents", `${TINY}---\n${TINY}`, /:2: A second document/],
    ["a tag", "model: {path: !ENV tiny}", /:1: YAML tags/],
    ["a value for a section", "model: tiny", /:1: model must hold keys/],
    ["a mismatch", `${TINY}dataset_type: sft\nalgorithm: {name: grpo}`, /:3: .*does not go with/],
    ["an alias bomb", ["x-0: &a0 x", ...bomb].join("\n"), /over 100,000 values/],
    ["an alias of itself", "x-a: &a [*a]", /alias \*a/],
    ["65 levels", nested(65), /:2: .*more than 64 levels/],
    ["65 levels through an alias", `${nested(64).replace("x-a:", "x-a: &a")}\nx-b: [*a]`, /:3: .*64 levels/],
    ["20,000 levels", nested(20_000), /nested/],
  ])("%s", async (_, yaml, pattern) => {
    expect((await projectProblems(yaml)).join("\n")).toMatch(pattern);
  });

  test("a key typed as a flag is told its flag", async () => {
    expect(await projectProblems(TINY, { groupSize: 2, model: "tiny" })).toEqual([
      "Unknown option --group-size. The flag for data.group_size is --n-samples.",
      "Unknown option --model. The flag for model.path is --ckpt.",
    ]);
  });

  test("a misnamed plugin file gets a warning, unless it is listed", async () => {
    const files = { "tool.ts": "export {};" };
    expect((await loadedProject(TINY, {}, files)).warnings).toEqual([
      "tool.ts does not load by itself. Rename it tools.ts, or list it under plugin_files.",
    ]);
    expect((await loadedProject(`${TINY}plugin_files: tool.ts`, {}, files)).warnings).toEqual([]);
  });

  test("a plugin file that one of the same name hides gets a warning", async () => {
    const tool = `import { tool } from "espalier-rl";
      import { z } from "zod";
      @tool("t", { description: "T", parameters: z.object({}) }) export class T { call() {} }`;
    const files = { "tools.ts": tool, "tools.js": "export {};", "tool.ts": "export {};" };
    expect((await loadedProject(TINY, {}, files)).warnings).toEqual([
      "tools.js does not load, since tools.ts does. Remove one, or list it under plugin_files.",
    ]);
    expect((await loadedProject(`${TINY}plugin_files: tools.js`, {}, files)).warnings).toEqual([]);
  });

  test("a tools.ts of plain functions gets a warning, unless an agent may call them", async () => {
    const files = { "tools.ts": "export function search() {}" };
    expect((await loadedProject(TINY, {}, files)).warnings).toEqual([
      expect.stringContaining("tools.ts gives the model no tool"),
    ]);
    const withAgent = { ...files, "agent.ts": "export default async function run() {}" };
    expect((await loadedProject(TINY, {}, withAgent)).warnings).toEqual([]);
  });

  test("64 levels are read, and a flag allows more", async () => {
    expect(await projectProblems(nested(64))).toEqual([]);
    expect(await projectProblems(nested(65), { maxJsonDepth: 65 })).toEqual([]);
  });

  test("core's errors are given in the file's terms, but a flag stays a flag", async () => {
    const error = new OptionError(
      trainOptions,
      (name) => `${name("algo")} grpo, ${name("nSamples")} 2, "--lr"`,
    );
    const located = async (flags: object) =>
      problemLines((await loadedProject(HOSTED, flags)).project.locate(error));
    expect(await located({})).toEqual(['config.yml:6: algorithm.loss_fn ppo, data.group_size 2, "--lr"']);
    expect(await located({ algo: "grpo" })).toEqual(['config.yml:4: --algo grpo, data.group_size 2, "--lr"']);
  });

  test("the config's, the options' and the rows' come together", async () => {
    const at = userFolder({
      "config.yml": `${TINY}data: {batch: 1}\nalgorithm:\n  kl_estimator: k1`,
      "train.jsonl": '{"prompt": "a", "rewards": ["mine"]}\n{"prompt": \n',
    });
    const { problems } = await checkProject(await readProject(at(), {}, {}), {});
    const lines = problemLines(new ProblemsError(problems)).join("\n");
    expect(lines).toMatch(/^config.yml:2: Unknown key data.batch\./m);
    expect(lines).toMatch(
      /^config.yml:4: algorithm.kl_estimator has no effect while algorithm.kl_loss_coef/m,
    );
    expect(lines).toMatch(/^train.jsonl:1: .*"mine"/m);
    expect(lines).toMatch(/^train.jsonl:2: /m);
  });

  test("Python files are told how to be ported, even with no config", async () => {
    const at = userFolder({
      "rewards.py": "@reward(precondition=True)\nasync def tidy(args): ...\n@reward\ndef right(args): ...",
      "tools.py": "@tool\ndef look_up(query): ...",
    });
    const [missing, rewards, tools] = (await readProject(at(), {}, {})).problems;
    expect(missing.text).toContain("espalier init");
    expect(rewards.text).toMatch(/rewards\.ts.*\(tidy, right\)[\s\S]*@reward\("tidy"\)/);
    expect(tools.text).toMatch(/tools\.ts[\s\S]*@tool\("look_up"/);
    expect(await projectProblems(`${TINY}dataset_type: sft`, {}, { "rewards.py": "" })).toEqual([]);
  });
});

test("a project's own files are loaded, and their plugins' flags have keys", async () => {
  const files = {
    "agent.js": "export default async function run() {}",
    "rewards.ts": `import { reward } from "espalier-rl"; import { z } from "zod";
      @reward("near", { options: z.object({ within: z.number().default(1).meta({ flag: "max-miss" }) }) })
      export class Near { score() { return 1; } }`,
  };
  const { at, config, warnings } = await loadedProject(
    `${TINY}rollout: {max_miss: 3, max_turns: 2}`,
    {},
    files,
  );
  expect(config).toMatchObject({ maxMiss: 3, agentFn: at("agent.js"), rewardFnPath: at("rewards.ts") });
  expect(warnings).toEqual(["rollout.max_turns is not used: the agent in use has no such option."]);
});
