import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { EvalSummary, passAtK } from "../../../packages/core/src/evals/summary.js";
import { type EpisodeResult, randomKey, randomStream } from "../../../packages/index.js";

const episode = (fields: Partial<EpisodeResult>) =>
  Object.assign({ failed: false, rewards: {}, info: {}, turns: [] }, fields) as EpisodeResult;

function summarize(tasks: number[][], threshold = 1, ks: number[] = []) {
  const summary = new EvalSummary(threshold, ks);
  for (const task of tasks) summary.add(task.map((reward) => episode({ reward })));
  return summary.result();
}

const closeTo = (...values: number[]) => values.map((value) => expect.closeTo(value, 3));

test("pass@k is the share of all k-subsets that hold a pass", () => {
  const n = 6;
  const size = (bits: number) => bits.toString(2).replaceAll("0", "").length;
  for (let passes = 0; passes <= n; passes++) {
    for (let k = 1; k <= n; k++) {
      const subsets = Array.from({ length: 2 ** n }, (_, bits) => bits).filter((bits) => size(bits) === k);
      const hits = subsets.filter((bits) => bits & (2 ** passes - 1));
      expect(passAtK(n, passes, k)).toBeCloseTo(hits.length / subsets.length, 12);
    }
  }
});

test("pass@k is a mean over tasks, at the threshold", () => {
  const tasks = [
    [1, 0.3],
    [0.3, 0],
  ];
  expect(summarize(tasks)?.passAtK).toEqual({ 1: 0.25, 2: 0.5 });
  expect(summarize(tasks, 0.3)?.passAtK).toEqual({ 1: 0.75, 2: 1 });
  expect(summarize(tasks, 1, [2, 4])?.passAtK).toEqual({ 2: 0.5 });
  expect(summarize([[0.7 + 0.2 + 0.1]])?.passAtK).toEqual({ 1: 1 });
});

test("pass@k and the intervals are those of exact fractions and of statsmodels", () => {
  const fixture = new URL("../../fixtures/expected/eval-intervals.json", import.meta.url);
  for (const { tasks, interval, rates, intervals } of JSON.parse(readFileSync(fixture, "utf8"))) {
    const result = summarize(tasks);
    expect(result?.interval).toEqual(closeTo(...interval));
    for (const k of Object.keys(rates)) {
      expect(result?.passAtK[k]).toBeCloseTo(rates[k], 12);
      expect(result?.passAtKIntervals[k]).toEqual(closeTo(...intervals[k]));
    }
  }
});

test.each([
  ["alike", [0.5]],
  ["mostly always or never solved", [0, 0, 0, 0.1, 0.5, 0.9, 1, 1]],
  ["mostly too hard", [0, 0, 0, 0, 0, 0, 0, 0.1, 0.2, 0.8]],
])("on tasks that are %s, pass@k is unbiased and the intervals hold the truth", (name, chances) => {
  const random = randomStream(randomKey(name));
  const truth = (k: number) => chances.reduce((sum, p) => sum + 1 - (1 - p) ** k, 0) / chances.length;
  const holds = (interval: readonly number[] | null = null, value = 0) =>
    interval !== null && interval[0] <= value && value <= interval[1];
  const task = () => {
    const chance = chances[Math.floor(random() * chances.length)];
    return Array.from({ length: 8 }, () => Number(random() < chance));
  };
  const results = Array.from({ length: 600 }, () => summarize(Array.from({ length: 12 }, task), 1, [4]));
  const mean = (of: (result: (typeof results)[number]) => unknown) =>
    results.reduce((sum, result) => sum + Number(of(result)), 0) / results.length;
  expect(Math.abs(mean((result) => result?.passAtK[4]) - truth(4))).toBeLessThan(0.015);
  expect(mean((result) => holds(result?.interval, truth(1)))).toBeGreaterThan(0.93);
  expect(mean((result) => holds(result?.passAtKIntervals[4], truth(4)))).toBeGreaterThan(0.93);
});

test("the interval is Wilson's for passes and failures, and Student's otherwise", () => {
  const passes = (count: number) => Array.from({ length: 10 }, (_, task) => [task < count ? 1 : 0]);
  expect(summarize(passes(8))?.interval).toEqual(closeTo(0.4902, 0.9433));
  expect(summarize(passes(0))?.interval).toEqual(closeTo(0, 0.2775));
  expect(summarize([[1], [2], [3], [4], [5], [6], [7]])?.interval).toEqual(closeTo(2.0021, 5.9979));
  expect(summarize([[0, 1]])?.interval).toBeNull();
});

test("episodes that only repeat each other do not narrow the interval", () => {
  const rewards = [0, 1, 1, 0, 1];
  const once = summarize(rewards.map((reward) => [reward]))?.interval ?? [];
  expect(summarize(rewards.map((reward) => Array(8).fill(reward)))?.interval).toEqual(closeTo(...once));
});

test("failed episodes and null scores are left out of the means, not counted as 0", () => {
  const episodes: Partial<EpisodeResult>[] = [
    { failed: false, reward: 1, rewards: { a: 1, b: null }, info: { won: true, moves: 3, note: "x" } },
    { failed: false, reward: 3, rewards: { a: 0, b: 3 }, info: { won: false, moves: Number.NaN } },
    { failed: true, reward: null, rewards: { a: 9 }, info: { won: true } },
  ];
  const summary = new EvalSummary(1);
  summary.add(episodes.map(episode));
  const { rewards, info, ...rest } = summary.result() ?? {};
  expect(rest).toMatchObject({ episodes: 3, failedEpisodes: 1, reward: 2 });
  expect({ rewards, info }).toEqual({ rewards: { a: 0.5, b: 3 }, info: { won: 0.5, moves: 3 } });
});
