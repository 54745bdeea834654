import { readFileSync, rmSync, truncateSync } from "node:fs";
import { expect, onTestFinished, test, vi } from "vitest";
import { checkProject } from "../../packages/cli/src/project/check.js";
import { checkTraining } from "../../packages/core/src/commands/check.js";
import { dryRun } from "../../packages/core/src/commands/dry-run.js";
import { trafficBatch, trafficLoss } from "../../packages/core/src/from-traffic/index.js";
import { Snapshot } from "../../packages/core/src/from-traffic/snapshot.js";
import { trafficLearningOptions } from "../../packages/core/src/options/from-traffic-groups.js";
import { parseOptions } from "../../packages/core/src/options/parse.js";
import { type TrafficEpisode, TrafficWriter } from "../../packages/core/src/traffic/index.js";
import { type TrainConfig, train } from "../../packages/index.js";
import { loadedProject } from "../support/project-folder.js";
import { servedEpisodes, storeEpisodes } from "../support/served-episodes.js";
import { outcomeOf, readLines, readRecord, smallRun } from "../support/small-run.js";
import { TEST_BACKEND } from "../support/test-backend.js";
import { tinyTrainer } from "../support/tiny-trainer.js";
import { userFolder } from "../support/user-folder.js";
import { afterStep, watch } from "../support/watch.js";

const REWARDS = [1, 0, 3, 0, 1, 2, undefined, undefined];

/** A store of episodes with those rewards, in a folder that also has an agent, a reward and tasks. */
async function recorded(change = (episode: TrafficEpisode, _index: number) => episode) {
  const { path } = smallRun({
    "broken.ts": "export default () => { throw new Error('no answer'); };",
    "rank.ts": `import { reward } from "espalier-rl";
      @reward("rank") export class Rank { scoreGroup(episodes) { return episodes.map((_, i) => i); } }`,
  });
  const trainer = await tinyTrainer();
  const episodes = await servedEpisodes(trainer, REWARDS, { topP: 0.9 });
  await storeEpisodes(path("traffic"), episodes.map(change));
  const config = {
    ...{ modelPath: "tiny", backend: TEST_BACKEND, threads: 1, learningRate: 1e-3 },
    ...{ fromTraffic: path("traffic"), batchSize: 2, savePath: path("run") },
  };
  return { path, config, trainer, episodes };
}
const withResponse = (episode: TrafficEpisode, change: object) => ({
  ...episode,
  responses: [{ ...episode.responses[0], ...change }],
});
const problemsOf = async (config: TrainConfig) =>
  (await checkTraining(config, watch())).problems.map(({ option, text }) => option?.withFlags ?? text);

test("a run takes the step that a learning server would, and logs it as any run does", async () => {
  const { path, config, trainer, episodes } = await recorded();
  const hooks = watch();
  await train({ ...config, batchSize: 6 }, hooks);
  expect(hooks.warnings).toEqual([expect.stringMatching(/6 of the 8 episodes .* 2 without feedback/)]);
  const options = parseOptions(trafficLearningOptions, {});
  const batch = await trafficBatch(episodes.slice(0, 6), { trainer, options, baseline: [] });
  const { gradNorm } = await trainer.train(batch.sequences, trafficLoss);
  expect(readLines(path("run/metrics.jsonl"))).toMatchObject([
    {
      ...{ reward: 7 / 6, rewards: { feedback: 7 / 6 }, episodes: 6, lossTokens: 18 },
      gradNorm: expect.closeTo(gradNorm, 2),
      algorithm: { divergence: 0, importanceWeight: 1, trainedEpisodes: 6 },
    },
  ]);
  const lines = readLines(path("run/episodes/step-000001.jsonl"));
  expect(lines.find(({ taskId }) => taskId === "e2")).toMatchObject({
    reward: 3,
    advantage: expect.closeTo(batch.episodes[2].advantage as number),
    messages: [{ role: "user" }, { role: "assistant" }],
    sequences: [{ tokens: batch.sequences[2].tokens }],
  });
});

test("a resumed run ends at the same bytes, whatever has become of the store", async () => {
  const {
    path,
    config: { savePath, ...rest },
    trainer,
  } = await recorded();
  const config = { ...rest, epochs: 2, loraRank: 2, rewardFnPath: path("reward.ts"), runsDir: path("runs") };
  await train({ ...config, savePath, threads: 2 });
  // Between a step's batch and its update, the baseline is one step ahead of the weights.
  const { runPath } = await train(
    config,
    watch((event) => event.kind === "update" && event.step === 3),
  );
  expect(readRecord(runPath)).toMatchObject({ state: "stopped", step: 2 });

  await storeEpisodes(path("traffic"), await servedEpisodes(trainer, [-5]));
  const writer = await TrafficWriter.open(path("traffic"));
  expect(await writer.delete("e2")).toBe(1);
  expect(await train({ ...config, resume: true }, watch(afterStep(5)))).toMatchObject({ runPath, step: 5 });
  await writer.close();
  rmSync(path("traffic"), { recursive: true });
  const resumed = { ...config, savePath: runPath, resume: true };
  await expect(train({ ...resumed, rewardClip: 3 })).rejects.toThrow("rewardClip was 10 and is now 3");
  await train(resumed);
  expect(outcomeOf(runPath)).toEqual(outcomeOf(savePath));

  truncateSync(`${runPath}/traffic.bin`, readFileSync(`${runPath}/traffic.bin`).length - 1);
  await expect(train({ ...resumed, epochs: 3 })).rejects.toThrow("traffic.bin is damaged");
  rmSync(`${runPath}/traffic.bin`);
  await expect(train({ ...resumed, epochs: 3 })).rejects.toThrow("copy of its episodes, is gone");
});

test("rewards score only what has no feedback, and serve the evals too", async () => {
  const { path, config } = await recorded();
  const scored = { ...config, batchSize: 8, rewardFnPath: path("reward.ts") };
  const evaluated = { ...scored, valPath: path("tasks.jsonl"), maxNewTokens: 2, skipBaseline: true };
  const hooks = watch();
  expect(await train(evaluated, hooks)).toMatchObject({ best: { metric: "evals/validation/reward" } });
  expect(hooks.warnings).toEqual([expect.stringMatching(/also score the 2 episodes .* --feedback-only/)]);
  const sources = readLines(path("run/episodes/step-000001.jsonl"))
    .sort((a, b) => a.taskId.localeCompare(b.taskId))
    .map(({ rewards }) => Object.keys(rewards).join());
  expect(sources).toEqual(REWARDS.map((reward) => (reward === undefined ? "reward" : "feedback")));
  expect(await checkTraining({ ...evaluated, feedbackOnly: true }, watch())).toMatchObject({ rows: 6 });

  const tried = await dryRun({ ...config, rewardFnPath: path("broken.ts") }, { tasks: 8 });
  expect(tried.episodes.flatMap(({ error }) => error ?? [])).toEqual([
    expect.stringContaining('failed on the episode "e6": no answer'),
    expect.stringContaining('failed on the episode "e7"'),
  ]);
});

test("a reward that compares a group is told that traffic has none", async () => {
  const { path, config } = await recorded();
  const hooks = watch();
  await train({ ...config, batchSize: 8, rewardFnPath: path("rank.ts") }, hooks);
  expect(hooks.warnings).toEqual([expect.stringMatching(/"rank" has scoreGroup, .* one episode at a time/)]);
});

test("weights that did not serve the traffic learn nothing from it, and the run says why", async () => {
  const { path, config } = await recorded();
  const hooks = watch();
  await train({ ...config, batchSize: 6, maxDivergence: 1e-6, dtype: "float32" }, hooks);
  expect(readLines(path("run/metrics.jsonl"))).toMatchObject([{ dropped: { diverged: 6 } }]);
  expect(hooks.warnings.join()).toMatch(/left the weights as they were.*served them as --ckpt/);
});

test("the run's copy of a long conversation does not repeat its earlier turns", async () => {
  const [response] = (await recorded()).episodes[0].responses;
  const history = Array.from({ length: 4000 }, (_, i) => Math.floor(Math.abs(Math.sin(i)) * 1e9) % 50_000);
  const responses = Array.from({ length: 40 }, (_, turn) => ({
    ...response,
    choices: [{ ...response.choices[0], promptTokens: history.slice(0, 100 * (turn + 1)) }],
  }));
  const [snapshot, episode] = [new Snapshot(), { id: "long", sequence: 0, responses }];
  snapshot.add(episode);
  const file = userFolder()("traffic.bin");
  await snapshot.save(file);
  expect(snapshot.at(0)).toEqual(episode);
  // 82,000 prompt tokens, of which 4,000 are new.
  expect(readFileSync(file).length).toBeLessThan(4000 * 8);
});

test("several models' traffic must be chosen from, and another tokenizer's is refused", async () => {
  const { config } = await recorded((episode, i) =>
    withResponse(episode, i < 2 ? { model: "other", tokenizer: "0" } : { weightVersion: i, time: i }),
  );
  expect(await problemsOf(config)).toEqual([expect.stringMatching(/"other", "tiny".*--traffic-model/)]);
  expect(await problemsOf({ ...config, trafficModel: "tine" })).toEqual([expect.stringContaining("It has:")]);
  const hooks = watch();
  const recent = await checkTraining({ ...config, trafficModel: "tiny", maxVersionLag: 3 }, hooks);
  expect(recent).toMatchObject({ problems: [], rows: 2, totalSteps: 1 });
  expect(hooks.warnings.join()).toMatch(/2 of other models.*2 too many versions behind/);
  await expect(train({ ...config, trafficModel: "other" }, watch())).rejects.toThrow("another tokenizer");
});

test("of responses in one millisecond, the latest weights are the newest", async () => {
  vi.useFakeTimers({ toFake: ["Date"] });
  onTestFinished(() => void vi.useRealTimers());
  const { config } = await recorded((episode, i) => withResponse(episode, { weightVersion: i }));
  const recent = await checkTraining({ ...config, maxVersionLag: 3 }, watch());
  expect(recent).toMatchObject({ problems: [], rows: 2 });
});

test("options that cannot work with traffic, and stores with nothing to learn, are refused", async () => {
  const { path, config } = await recorded((episode) => ({ ...episode, feedback: undefined }));
  expect(await problemsOf(config)).toEqual([expect.stringMatching(/8 without feedback.*--reward-fn-path/)]);
  const scored = { ...config, rewardFnPath: path("reward.ts") };
  const refusals: [Partial<TrainConfig>, string][] = [
    [{ datasetPath: path("tasks.jsonl"), nSamples: 4 }, "leave out --dataset-path, --n-samples."],
    [{ temperature: 0.5 }, "leave out --temperature."],
    [{ valSplit: 0.5 }, "give tasks with --val-path or --eval-set"],
    [{ algo: "ppo" }, "needs a critic"],
    [{ algo: "sft" }, "is not a policy gradient"],
    [{ reward: "missing" }, "missing"],
    [{ fromTraffic: path("nowhere") }, "nowhere"],
    [{ fromTraffic: undefined }, "--dataset-path is required"],
    [{ fromTraffic: undefined, datasetPath: path("tasks.jsonl"), rewardClip: 3 }, "Add --from-traffic"],
  ];
  for (const [change, text] of refusals) {
    expect(await problemsOf({ ...scored, ...change })).toEqual([expect.stringContaining(text)]);
  }
});

test("a project trains on traffic by its key, or by the flag in place of its rows", async () => {
  const { config } = await recorded();
  const { fromTraffic } = config;
  const keyed = await loadedProject(
    `model: {path: tiny}\ndata: {from_traffic: "${fromTraffic}", batch_size: 4}\ntraffic: {reward_clip: 3}`,
  );
  expect(keyed.config).toMatchObject({ fromTraffic, rewardClip: 3 });
  const flagged = await loadedProject(
    "model: {path: tiny}\ndata: {train_file: a.jsonl, group_size: 8, batch_size: 4}\nrollout: {max_turns: 2}",
    { fromTraffic },
  );
  expect(flagged.warnings).toEqual([
    expect.stringMatching(/data.group_size, rollout.max_turns are not used/),
  ]);
  for (const { project } of [keyed, flagged]) {
    const checked = await checkProject({ project, problems: [] }, watch());
    expect(checked).toMatchObject({ problems: [], rows: 6, totalSteps: 2 });
  }
});
