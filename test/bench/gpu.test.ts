import { existsSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Registry } from "espalier-rl";
import { afterAll, describe, expect, it } from "vitest";
import { matrixWeights } from "../../bench/floor.js";
import { gibibytesOf, gpuCount, limitsOf } from "../../bench/gpu/cards.js";
import { steadyPasses } from "../../bench/gpu/decoding.js";
import { parseFlags } from "../../bench/gpu/flags.js";
import { judgeLearning, learningJobOf } from "../../bench/gpu/learning.js";
import { jsonLines, Programs } from "../../bench/gpu/programs.js";
import { compare, formatReport, type Report } from "../../bench/gpu/report.js";
import { judgeTests, SUITES } from "../../bench/gpu/suites.js";
import { decodingBytes, jobOf, trainingFlops } from "../../bench/gpu/workloads.js";
import { openRandomModel } from "../../bench/random-model.js";
import { QWEN3_06B, REHEARSAL_SHAPE } from "../../bench/shape.js";

const H100 = { peakTflops: 989, gigabytesPerSecond: 3350 };
/** Qwen3-0.6B's published 596,049,920 parameters, less its norms. */
const MATRIX_WEIGHTS = 596_049_920 - 28 * (2 * 1024 + 2 * 128) - 1024;
const timing = (...seconds: number[]) => ({ seconds, settings: {} });

describe("the work that a GPU benchmark counts", () => {
  it("has the matrices of the model that runs, whose heads are wider than its hidden size", async () => {
    const { graph } = await openRandomModel(new Registry(), REHEARSAL_SHAPE);
    const sizes = graph.weights.map(({ shape }) => (shape.length === 2 ? shape[0] * shape[1] : 0));
    const { layers, head } = matrixWeights(REHEARSAL_SHAPE);
    expect(layers + head).toBe(sizes.reduce((sum, size) => sum + size));
  });

  it("is 6 operations per weight and token in training, and causal attention three times", () => {
    const attention = 28 * 16 * 4 * 128 * ((2047 * 2048) / 2);
    expect(trainingFlops(jobOf("train", false))).toBe(16 * (6 * MATRIX_WEIGHTS * 2047 + 3 * attention));
  });

  it("is the weights and 112 KiB for each cached token in decoding", () => {
    expect(decodingBytes(QWEN3_06B, 1000)).toBe(2 * MATRIX_WEIGHTS + 1000 * 112 * 1024);
  });
});

describe("timing steady decoding", () => {
  it("divides by the passes that ran, and counts the cache in the middle of them", () => {
    const marks = [
      { milliseconds: 100, generated: [7, 1] },
      { milliseconds: 140, generated: [11, 5] },
      { milliseconds: 240, generated: [16, 10] },
    ];
    expect(steadyPasses(marks, 1000)).toEqual({ seconds: [0.01, 0.02], cachedTokens: 2017 });
  });

  it("refuses passes that a sequence sat out", () => {
    const marks = [
      { milliseconds: 0, generated: [9, 1] },
      { milliseconds: 40, generated: [10, 5] },
    ];
    expect(() => steadyPasses(marks, 1000)).toThrow("Only 1 of 2 sequences");
  });
});

describe("a card's limits", () => {
  it("tell the kinds of one chip apart", () => {
    expect(limitsOf("NVIDIA H100 80GB HBM3, 79.2 GiB")).toEqual(H100);
    expect(limitsOf("NVIDIA H100 PCIe").peakTflops).toBe(756);
    expect(limitsOf("NVIDIA H200, 139.8 GiB").gigabytesPerSecond).toBe(4800);
  });

  it("are unknown for another card or a slice of one, unless a flag gives them", () => {
    expect(limitsOf("NVIDIA GH200 480GB")).toEqual({});
    expect(limitsOf("NVIDIA H100 80GB HBM3 MIG 1g.10gb")).toEqual({});
    expect(limitsOf("NVIDIA H200", { peakTflops: 500 })).toEqual({
      peakTflops: 500,
      gigabytesPerSecond: 4800,
    });
  });

  it("include the memory that the backend found, and not that in the card's name", () => {
    expect(gibibytesOf("NVIDIA A100-SXM4-40GB, 39.4 GiB, compute capability 8.0")).toBe(39.4);
  });
});

describe("the GPU report", () => {
  const train = jobOf("train", false);
  const secondsAtPeak = trainingFlops(train) / 989e12;

  it("takes the median run's share of the peak, and says if the target was met", () => {
    const fast = compare(train, { ours: timing(9, 2 * secondsAtPeak, 0.001) }, H100);
    expect(fast.ours?.shareOfLimit).toBeCloseTo(0.5);
    expect(fast.target.met).toBe(true);
    expect(compare(train, { ours: timing(5 * secondsAtPeak) }, H100).target.met).toBe(false);
  });

  it("counts the cache that decoding really read", () => {
    const ours = { ...timing(decodingBytes(QWEN3_06B, 270_000) / 1675e9), cachedTokens: 270_000 };
    expect(compare(jobOf("decode", false), { ours }, H100).ours?.shareOfLimit).toBeCloseTo(0.5);
  });

  it("judges no target whose limit or peer is missing, and says what it needs", () => {
    const agentic = jobOf("agentic", false);
    const benchmarks = [
      compare(train, { ours: timing(1) }, {}),
      compare(agentic, { ours: timing(1) }, H100),
      compare(agentic, { ours: timing(0.25), theirs: timing(1) }, H100),
    ];
    const facts = { startedAt: "", seconds: 1, limits: {}, versions: {}, stages: [] };
    const report: Report = {
      ...facts,
      passed: true,
      finished: true,
      emulated: false,
      gpu: "A card",
      benchmarks,
    };
    expect(formatReport(report)).toMatch(
      /needs --peak-tflops\n.*needs the peer\n.*4\.00× +5×: missed\n\nPassed/,
    );
    expect(formatReport({ ...report, emulated: true, benchmarks: [] })).toContain("Nothing ran on a GPU");
  });
});

describe("judging a stage", () => {
  it("counts the tests of GoogleTest and of Vitest", () => {
    expect(judgeTests({ output: "[  PASSED  ] 41 tests.\n[  SKIPPED ] 1 test, listed below:" })).toBe(
      "41 tests passed, 1 skipped",
    );
    expect(judgeTests({ output: " Test Files  2 passed (2)\n      Tests  17 passed (17)" })).toBe(
      "17 tests passed",
    );
  });

  it("names only files that exist, since Vitest passes over the others", () => {
    const files = Object.values(SUITES).flat();
    expect(files.filter((file) => !existsSync(file))).toEqual([]);
  });

  it("fails a suite in which nothing ran", () => {
    expect(() => judgeTests({ output: "[  PASSED  ] 0 tests." })).toThrow("No test ran");
    expect(() => judgeTests({ output: "      Tests  4 skipped (4)" })).toThrow("No test ran");
  });

  it("names each failed test once, and shows the end of a crash", () => {
    const output =
      "[  FAILED  ] Rows.Adds (3 ms)\n[  FAILED  ] 1 test, listed below:\n[  FAILED  ] Rows.Adds";
    expect(() => judgeTests({ output, failure: "It ended." })).toThrow(
      /^It ended\. 1 failed:\n {2}Rows\.Adds$/,
    );
    expect(() => judgeTests({ output: "[ RUN      ] Rows.Adds", failure: "SIGSEGV" })).toThrow("Rows.Adds");
  });

  it("requires tic-tac-toe's wins to rise with no logprob gap", () => {
    const job = learningJobOf(false);
    const rates = { winRateBefore: 0.06, winRateAfter: 0.7 };
    const good = { ...rates, steps: job.steps, logprobGap: 0, lossTokens: 9000, failedEpisodes: 0 };
    expect(judgeLearning(good, job)).toContain("6.0% to 70.0%");
    expect(() => judgeLearning({ ...good, winRateAfter: 0.1 }, job)).toThrow("must rise");
    expect(() => judgeLearning({ ...good, winRateAfter: Number.NaN }, job)).toThrow("must rise");
    expect(() => judgeLearning({ ...good, logprobGap: 1e-7 }, job)).toThrow("logprobGap");
    expect(() => judgeLearning({ ...good, lossTokens: 0 }, job)).toThrow("No token");
  });
});

describe("the check's programs", () => {
  const folder = mkdtempSync(join(tmpdir(), "espalier-test-"));
  const programs = new Programs(join(folder, "log"));
  const node = (code: string) => [process.execPath, "-e", code];
  afterAll(() => rmSync(folder, { recursive: true }));

  it("give their results from among warnings, and the log keeps both", async () => {
    const code = `console.error("a " + "warning"); console.log(JSON.stringify({ a: 1 }))`;
    expect(jsonLines(await programs.run(node(code), { timeoutSeconds: 50 }))).toEqual([{ a: 1 }]);
    expect(readFileSync(join(folder, "log"), "utf8")).toContain('a warning\n{"a":1}');
  });

  it("fail if they hang, end badly or are missing", async () => {
    await expect(programs.run(node("setInterval(() => {}, 1e3)"), { timeoutSeconds: 0.1 })).rejects.toThrow(
      "stopped",
    );
    await expect(programs.run(node("process.exit(3)"), { timeoutSeconds: 50 })).rejects.toThrow("status 3");
    await expect(programs.run([join(folder, "absent")], { timeoutSeconds: 50 })).rejects.toThrow(
      "could not start",
    );
  });
});

describe("the check's flags", () => {
  it("run the chosen stages in their usual order", () => {
    expect(parseFlags(["--only", "decode,ops"]).stages).toEqual(["ops", "decode"]);
    expect(parseFlags([]).stages).toHaveLength(9);
  });

  it("count the GPUs that the ranks may use", () => {
    const listed = "GPU 0: NVIDIA H100 (UUID: GPU-1)\nGPU 1: NVIDIA H100 (UUID: GPU-2)\n";
    expect([gpuCount(listed), gpuCount(listed, "1"), gpuCount("")]).toEqual([2, 1, 0]);
  });

  it.each([
    [["--only", "opps"], "--only takes ops"],
    [["--bandwidth", "fast"], "--bandwidth must be"],
    [["--max-batch-tokens", "1.5"], "--max-batch-tokens must be"],
    [["--out="], "--out needs"],
    [["--peers"], "Usage"],
  ])("refuse %j", (args, message) => {
    expect(() => parseFlags(args)).toThrow(message);
  });
});
