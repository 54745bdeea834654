import { expect, test } from "vitest";
import type { StepReport } from "../../../packages/core/src/metrics/step-report.js";
import { RunWarnings } from "../../../packages/core/src/training-loop/run-warnings.js";
import type { Algorithm, EpisodeResult } from "../../../packages/index.js";

type Sketch = Partial<EpisodeResult> & { advantage?: number };

/** A step of one task, in which each episode has a reply of its own unless its sketch says otherwise. */
function stepOf(step: number, sketches: readonly Sketch[]): StepReport {
  const episodes = sketches.map(({ advantage = 0, reward = 0, ...rest }, sample) => {
    const roleRewards = reward === null ? {} : { default: reward };
    const result = { task: { id: "t" }, messages: [sample], reward, roleRewards, ...rest };
    return { result: { missedPrecondition: false, ...result }, sequences: [{ advantages: [advantage] }] };
  });
  const batch = { episodes, sequences: episodes.flatMap(({ sequences }) => sequences) };
  return { step, batch, updates: [{ entropy: 1 }], otherUpdates: [] } as unknown as StepReport;
}

function warningsOf(
  steps: readonly Sketch[][],
  learnsFrom: Algorithm["learnsFrom"] = "rewards",
  nSamples = 2,
  loraRoles: string[] = [],
) {
  const texts: string[] = [];
  const settings = { nSamples, temperature: 0.1, maxNewTokens: 16, loraRoles };
  const warnings = new RunWarnings(settings, learnsFrom, (text) => texts.push(text));
  for (const [i, sketches] of steps.entries()) warnings.review(stepOf(i + 1, sketches));
  return texts;
}

const healthy: Sketch[] = [{ reward: 1, advantage: 1 }, { advantage: -1 }];
const failure = (task: string, problem: string): Sketch => {
  const error = new Error(`The agent "a" failed on ${task}: ${problem}`, { cause: new Error(problem) });
  return { reward: null, failed: true, error };
};
const twice = (sketch: Sketch) => [sketch, sketch];

test.each<[string, Sketch[], RegExp]>([
  ["all 0", twice({}), /never vary \(all are 0\).*too hard/],
  ["all equal", twice({ reward: 1 }), /never vary \(all are 1\).*too easy/],
  ["equal, under a critic's advantages", twice({ advantage: 0.3 }), /never vary \(all are 0\)\. /],
  ["of replies that are alike", twice({ messages: [] }), /never vary.*--temperature \(now 0.1\)/],
  ["cut off by a precondition", twice({ missedPrecondition: true }), /never vary.*fails a precondition/],
  [
    "lost to time-outs",
    [
      ...healthy,
      failure("x", "boom"),
      failure("y", "it timed out after 9 s"),
      failure("z", "it timed out after 9 s"),
    ],
    /3 of 5 episodes failed. The commonest error \(2\).*timed out.*--agent-timeout-s/,
  ],
  [
    "of replies that were cut short",
    [...healthy, ...twice({ hitTokenLimit: true }), { hitTokenLimit: true }],
    /3 of 5 episodes a reply hit the token limit.*--max-new-tokens \(now 16\)/,
  ],
  [
    "negative for those that pass a precondition",
    [{ missedPrecondition: true, advantage: 1 }, { reward: -0.5 }],
    /failed a precondition \(reward 0\) outscores one that passed \(-0.5\)/,
  ],
])("rewards that are %s get one warning, with the cause", (_, sketches, message) => {
  expect(warningsOf([sketches])).toEqual([expect.stringMatching(message)]);
});

test("one sample a task is blamed only if it leaves no advantage", () => {
  expect(warningsOf([[{ reward: 1 }, {}]], "rewards", 1)).toEqual([expect.stringContaining("--n-samples")]);
  expect(warningsOf([healthy], "rewards", 1)).toEqual([]);
});

test("equal rewards are no fault once they have varied, or where the method needs none", () => {
  expect(warningsOf([healthy, twice({ reward: 1 })])).toEqual([]);
  expect(warningsOf([twice({})], "episodes")).toEqual([]);
});

test("a role whose adapter nothing trains is named", () => {
  expect(warningsOf([healthy], "rewards", 2, ["jugde"])).toEqual([
    expect.stringContaining("--lora-role jugde"),
  ]);
});

test("a lasting fault is reported less and less often", () => {
  const steps = warningsOf(Array(20).fill(twice({}))).map((text) => /\d+/.exec(text)?.[0]);
  expect(steps).toEqual(["1", "2", "4", "8", "16"]);
});
