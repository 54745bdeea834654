import { readFileSync, writeFileSync } from "node:fs";
import { GraphBuilder, gspoLoss, type ModelSource, Registry } from "espalier-rl";
import { execa } from "execa";
import { beforeAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { SUITES } from "../../bench/gpu/suites.js";
import { configOf } from "../../bench/random-model.js";
import { QWEN3_06B } from "../../bench/shape.js";
import { gpuNeeds } from "../../packages/backends/src/cuda.js";
import { loadCudaAddon } from "../../packages/backends/src/engine/cuda-addon.js";
import { MemoryBudget } from "../../packages/backends/src/memory/budget.js";
import { espalier, printed, SMALL_TRAIN } from "../support/cli.js";
import { buildEmulatedTarget } from "../support/cuda-builds.js";
import { FIXTURE_MODELS } from "../support/model-fixtures.js";
import { tokensOf } from "../support/native-model.js";
import { outcomeOf, readLines, readRecord, smallRun } from "../support/small-run.js";
import { alternatingBatch, tinyTrainer } from "../support/tiny-trainer.js";
import { complaintsIn } from "../support/watch.js";

// The whole backend, on the emulated GPU. Child processes inherit it.
const MEMORY_MIB = 128;
const TRAIN = `${SMALL_TRAIN} --backend cuda --max-steps 3`;
const BY_DEFAULT = TRAIN.replaceAll(/--backend \w+/g, "");
const GIB = 2 ** 30;

beforeAll(async () => {
  vi.stubEnv("ESPALIER_CUDA_ADDON", await buildEmulatedTarget("espalier-cuda"));
  // The emulator reads the environment itself, once.
  vi.stubEnv("ESPALIER_EMULATOR_MEMORY_MIB", String(MEMORY_MIB));
}, 900_000);

test("the conformance suite passes", async () => {
  const env = { ESPALIER_TEST_BACKEND: "cuda", ESPALIER_EMULATOR_MEMORY_MIB: "2048", NO_COLOR: "1" };
  const args = ["run", "--project", "quick", "--reporter", "verbose", "test/backends/conformance"];
  const { stdout } = await execa("vitest", args, { env, preferLocal: true });
  for (const dtype of ["bfloat16", "float32"]) expect(stdout).toMatch(new RegExp(`✓.* cuda in ${dtype}`));
  for (const part of ["adapters", "value heads"]) expect(stdout).toMatch(new RegExp(`✓.* ${part} on cuda`));
});

test("several ranks pass their suite over NCCL", async () => {
  const env = { ESPALIER_TEST_BACKEND: "cuda", ESPALIER_EMULATOR_MEMORY_MIB: "2048", NO_COLOR: "1" };
  const options = { env: { ...env, CUDA_VISIBLE_DEVICES: "0,1,2,3" }, preferLocal: true };
  const { stdout } = await execa("vitest", ["run", "--reporter", "verbose", ...SUITES.ranks], options);
  expect(stdout).toMatch(/✓.* in bfloat16 > 4 tensor trains at its sampled logprobs/);
});

test.each([
  [{ CUDA_VISIBLE_DEVICES: "0" }, 2, "Rank 1 would have the GPU of rank 0"],
  [
    { CUDA_VISIBLE_DEVICES: "0,1", ESPALIER_EMULATOR_NCCL: "broken" },
    1,
    "NCCL failed: unhandled system error",
  ],
])("two ranks with %j end with status %i", async (env, exitCode, reason) => {
  const served = await espalier("serve --ckpt tiny --backend cuda --tp-size 2 --port 0", { env });
  expect(served).toMatchObject({ exitCode, stderr: expect.stringContaining(reason) });
});

// The rest of this suite takes minutes on the emulator. `check:gpu` runs all of it.
test("each family matches transformers, and trains at its sampled logprobs", async () => {
  const env = { ESPALIER_TEST_BACKEND: "cuda", ESPALIER_EMULATOR_MEMORY_MIB: "2048", NO_COLOR: "1" };
  // The conformance suite has already trained with all the ops of the plain dense families.
  const training = "(?<!gpt2|llama|qwen2|qwen3) in QLoRA trains at its sampled logprobs in bfloat16";
  const chosen = `float32 logprobs match|${training}`;
  const args = ["run", "--reporter", "verbose", "-t", chosen, ...SUITES.families];
  const { stdout } = await execa("vitest", args, { env, preferLocal: true });
  for (const name of FIXTURE_MODELS) expect(stdout).toMatch(new RegExp(`✓.* ${name} > float32 logprobs`));
  expect(stdout).toMatch(/✓.* qwen3-moe > in QLoRA/);
});

test.each([
  { dtype: "float32", tolerance: 1e-4 },
  { dtype: "bfloat16", tolerance: 0.05 },
] as const)("RL steps in $dtype have no gap, and agree with the CPU's", async ({ dtype, tolerance }) => {
  const [gpu, cpu] = [
    await tinyTrainer({ backend: "cuda", dtype, maxBatchTokens: 256 }),
    await tinyTrainer({ backend: "cpu", dtype }),
  ];
  const probe = [tokensOf(30, 1)];
  const [before] = await cpu.logprobs(probe);
  for (let step = 0; step < 3; step++) {
    const sampling = { maxNewTokens: 12, temperature: 0.8, ignoreEos: true };
    const batch = alternatingBatch(await gpu.rolloutBatch(["Say 1", "Say 22"], { nSamples: 4, sampling }));
    // Its ratios are a rounding error away from 1 on the CPU, which must not clip them.
    const loss = gspoLoss({ clipEps: 0.2 });
    const [ours, theirs] = [await gpu.train(batch, loss), await cpu.train(batch, loss)];
    expect(ours.logprobGap).toBe(0);
    expect(Math.abs(ours.gradNorm / theirs.gradNorm - 1)).toBeLessThan(tolerance);
    expect(Math.abs(ours.entropy - theirs.entropy)).toBeLessThan(tolerance);
  }
  const [[ours], [theirs]] = [await gpu.logprobs(probe), await cpu.logprobs(probe)];
  const distance = (a: number[], b: number[]) => Math.hypot(...a.map((value, i) => value - b[i]));
  expect(distance(ours, theirs)).toBeLessThan(3 * tolerance * distance(before, theirs));
});

test("it is the default, and a killed run resumes with its tuning to the same bytes", async () => {
  const { path } = smallRun();
  const command = `${BY_DEFAULT} --max-batch-tokens 256 --save-interval 1 --resume`;
  expect((await espalier(`${command} --save-path whole`, { cwd: path() })).exitCode).toBe(0);
  const killed = espalier(`${command} --save-path run`, { cwd: path(), env: { HANG_AT: "3" } });
  await printed(killed.stdout, /hanging/);
  killed.kill("SIGKILL");
  await killed;
  const { tuning, options } = readRecord(path("run"));
  expect(options.backend).toBe("cuda");
  expect(tuning).toMatch(/^Emulated GPU, cuBLASLt .*; 64x64: (?!own)/);

  const resumed = await espalier(`${command} --save-path run`, { cwd: path() });
  expect(complaintsIn(resumed.stderr)).toEqual([]);
  expect(outcomeOf(path("run"))).toEqual(outcomeOf(path("whole")));
  expect(readLines(path("run/metrics.jsonl")).map(({ logprobGap }) => logprobGap)).toEqual([0, 0, 0]);
});

test("a resumed run keeps the kernels that it began with, and warns if it cannot", async () => {
  const { path } = smallRun();
  const run = (steps: number, ESPALIER_CUDA_MATMUL = "") =>
    espalier(`${TRAIN} --max-batch-tokens 256 --max-steps ${steps} --resume --save-path run`, {
      cwd: path(),
      env: { ESPALIER_CUDA_MATMUL },
    });
  await run(1, "own");
  const { tuning } = readRecord(path("run"));
  expect(complaintsIn((await run(2)).stderr)).toEqual([expect.stringContaining("had finished at step 1")]);
  expect(readRecord(path("run"))).toMatchObject({ step: 2, tuning });

  writeFileSync(
    path("run/run.json"),
    readFileSync(path("run/run.json"), "utf8").replace("Emulated", "Other"),
  );
  expect((await run(3)).stderr).toContain("rounding will differ from here on");
});

test("a tree that fits only in the cache's place trains, and the cache comes back", async () => {
  const trainer = await tinyTrainer({ backend: "cuda", maxBatchTokens: 4096 });
  const prompts = [1, 2, 3, 4, 5, 6, 7, 8].map((seed) => tokensOf(300, seed));
  const sample = () => trainer.rolloutBatch(prompts, { nSamples: 2, sampling: { maxNewTokens: 2 } });
  const batch = alternatingBatch(await sample());
  const freeWhileSampling = loadCudaAddon().freeBytes();
  expect((await trainer.train(batch, gspoLoss())).logprobGap).toBe(0);
  expect(loadCudaAddon().freeBytes()).toBeGreaterThan(freeWhileSampling);
  expect((await trainer.train(alternatingBatch(await sample()), gspoLoss())).logprobGap).toBe(0);
});

test("running out of memory names a flag, and the model trains once there is room again", async () => {
  const trainer = await tinyTrainer({ backend: "cuda", maxBatchTokens: 512, maxContextLen: 4 });
  const rollouts = await trainer.rolloutBatch([[1], [2]], { nSamples: 64, sampling: { maxNewTokens: 3 } });
  const batch = alternatingBatch(rollouts);
  // Another user of the card, which the budget knows nothing of. It leaves less than the tree needs.
  const { Model, freeBytes } = loadCudaAddon();
  const graph = (await new Registry().resolve("modelAdapter", "qwen3")).build(
    configOf(QWEN3_06B),
    new GraphBuilder(),
  );
  const other = new Model(graph, "bfloat16", false, 1);
  onTestFinished(() => other.close());
  await other.resetCache(
    "sampling",
    Math.floor((freeBytes() - 2 ** 20) / (2 * other.sizes().numbersPerSlot)),
  );
  await expect(trainer.train(batch, gspoLoss())).rejects.toThrow(
    /^The GPU is out of memory.* Try --max-batch-tokens 256, or --activation-checkpointing/,
  );
  await other.release("sampling");
  expect((await trainer.train(batch, gspoLoss())).logprobGap).toBe(0);
});

test("Qwen3-0.6B's plan has whole passes on each card, and 256 long replies on the largest", async () => {
  const config = { ...configOf(QWEN3_06B), max_position_embeddings: 40_960 };
  const graph = (await new Registry().resolve("modelAdapter", "qwen3")).build(config, new GraphBuilder());
  const native = new (loadCudaAddon().Model)(graph, "bfloat16", true, 1);
  const sizes = native.sizes();
  native.close();
  const plan = (total: number, maxBatchTokens?: number) =>
    new MemoryBudget(
      { source: { graph } as ModelSource, sizes, device: gpuNeeds(total), availableBytes: total - GIB },
      { dtype: "bfloat16", trainable: true, maxBatchTokens },
    );
  for (const gibibytes of [24, 40, 79]) {
    const budget = plan(gibibytes * GIB);
    const { load, backward, step } = budget.footprint.weights;
    expect(load + backward + step + budget.workingBytes).toBeLessThan((gibibytes - 2) * GIB);
    expect(budget.maxBatchTokens).toBeGreaterThanOrEqual(8192);
    expect(budget.holds({ size: 100_000, longestPath: 2048 })).toBe(true);
  }
  for (const tokens of [undefined, 32_768]) {
    expect(plan(79 * GIB, tokens).samplingSlots).toBeGreaterThan(256 * 1100);
  }
});

describe("without a usable GPU", () => {
  test.each([
    ["no-driver", "No NVIDIA driver is installed"],
    ["old-driver", "The NVIDIA driver supports CUDA 11.8"],
    ["no-device", "The NVIDIA driver finds no GPU"],
    ["too-old", "it has compute capability 7.5"],
  ])("%s is the reason that --backend cuda exits, and that check gives", async (gpu, reason) => {
    const { path } = smallRun();
    const options = { cwd: path(), env: { ESPALIER_EMULATOR_GPU: gpu } };
    expect(await espalier(TRAIN, options)).toMatchObject({
      exitCode: 2,
      stderr: expect.stringContaining(reason),
    });
    const { backends } = JSON.parse((await espalier("check --json", options)).stdout);
    expect(backends).toContainEqual({ name: "cuda", usable: false, detail: expect.stringContaining(reason) });
  });

  test("the default is the CPU", async () => {
    const { path } = smallRun();
    const command = `${BY_DEFAULT} --save-path run`;
    await espalier(command, { cwd: path(), env: { ESPALIER_EMULATOR_GPU: "no-driver" } });
    expect(readRecord(path("run"))).toMatchObject({ state: "finished", options: { backend: "cpu" } });
  });
});
