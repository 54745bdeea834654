import { Registry, type Score } from "espalier-rl";
import { expect, it, vi } from "vitest";
import { EpisodePlan } from "../../../packages/core/src/episodes/plan.js";
import { ProblemList } from "../../../packages/core/src/problems/problem-list.js";
import { runScenario, type Scenario } from "../../support/episode-bench.js";

const one = async (scenario: Scenario) => (await runScenario(scenario)).episodes[0];
const selfPlay: Scenario["run"] = (session) => [
  { response: session.say("x"), role: "x", reward: 0.25 },
  { response: session.say("o"), role: "o" },
];

it("adds weighted scores and the turns' own rewards, and leaves out null", async () => {
  const episode = await one({
    run: (session) => [{ response: session.say("x"), reward: 0.5 }],
    scorers: [{ score: () => 2, weight: 3 }, { score: async () => -1 }, { score: () => null, weight: 9 }],
  });
  expect(episode).toMatchObject({ reward: 5.5, rewards: { a: 2, b: -1, c: null } });
});

it("gives no reward, rather than 0, when nothing applies", async () => {
  const episode = await one({ scorers: [{ score: () => null }] });
  expect([episode.reward, episode.roleRewards, episode.failed]).toEqual([null, {}, false]);
});

it("runs preconditions first, and totals 0 if one scores 0", async () => {
  const score = vi.fn(() => 5);
  const { episodes } = await runScenario({
    nSamples: 3,
    run: (session, ctx) => [{ response: session.say(String(ctx.sample)), reward: 10 }],
    scorers: [{ score }, { score: ({ text }) => [0, 1, null][Number(text)], precondition: true }],
  });
  expect(episodes.map(({ reward }) => reward)).toEqual([0, 16, 15]);
  expect(score).toHaveBeenCalledTimes(2);
});

it("keeps +1 for one role and -1 for the other apart", async () => {
  const episode = await one({
    run: selfPlay,
    scorers: [{ score: () => ({ x: 1, o: -1 }) }, { score: () => 10 }],
  });
  expect(episode.roleRewards).toEqual({ x: 11.25, o: 9 });
});

it("bars only the role that missed a precondition", async () => {
  const scorers = [{ score: () => ({ x: 0, o: 1 }), precondition: true }, { score: () => 2 }];
  expect((await one({ run: selfPlay, scorers })).roleRewards).toEqual({ x: 0, o: 3 });
});

it("calls scoreGroup once per task, in sample order and without the failed", async () => {
  const seen: string[][] = [];
  const { episodes } = await runScenario({
    tasks: [{}, {}],
    nSamples: 3,
    concurrency: 1,
    run: (session, ctx, task) => (ctx.sample === 1 ? "bad" : void session.say(`${task.id}${ctx.sample}`)),
    scorers: [{ scoreGroup: (group) => (seen.push(group.map(({ text }) => text)) ? [3, 4] : []) }],
  });
  expect(seen).toEqual([
    ["00", "02"],
    ["10", "12"],
  ]);
  expect(episodes.map(({ reward }) => reward)).toEqual([3, null, 4, 3, null, 4]);
});

it.each([Number.NaN, Infinity, undefined, true, "1", { default: Number.NaN }, { score: 1 }])(
  "fails an episode whose reward returns %o, and names the reward",
  async (value) => {
    const episode = await one({ scorers: [{ score: () => 1 }, { score: () => value as Score }] });
    expect(episode).toMatchObject({ failed: true, reward: null });
    expect(episode.error?.message).toMatch(/reward "b" failed on task 0: it returned/);
  },
);

it("fails a group whose scoreGroup returns too few scores", async () => {
  const { episodes } = await runScenario({ nSamples: 2, scorers: [{ scoreGroup: () => [1] }] });
  for (const { error } of episodes) expect(error?.message).toContain("must return 2 scores");
});

it("uses a row's rewards, else the named ones, else all of the user's", () => {
  const task = { id: "7", messages: [], metadata: {} };
  const plan = (rewards: string[], own: string[], agent?: string) => {
    const problems = new ProblemList();
    const made = new EpisodePlan(new Registry(), { rewards, agent }, problems);
    made.checkMessages(task);
    const names = [task, { ...task, rewards: own }].map((each) => made.rewardsOf(each));
    problems.throwIfAny();
    return names;
  };
  expect(plan(["b"], ["c"])).toEqual([["b"], ["c"]]);
  expect(plan([], ["c"])).toEqual([["a", "b", "c"], ["c"]]);
  expect(() => plan([], ["z"])).toThrow(/task 7: Unknown reward "z". Known: .*a, b, c/);
  expect(() => plan([], [], "chat")).toThrow("task 7: the row has no messages");
});
