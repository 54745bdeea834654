// Every release must pass these with the fixtures as they are. See their README.
import { cpSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { exportRun, listRuns, runStatus, type TrainConfig, train } from "espalier-rl";
import { describe, expect, test } from "vitest";
import { connectionTo, savedHubToken } from "../../packages/core/src/credentials/in-use.js";
import { switchProfile } from "../../packages/core/src/credentials/profiles.js";
import { dashboardApp } from "../../packages/dashboard/src/app.js";
import { probeCheckpoint, probeModel } from "../support/checkpoint-probe.js";
import { logIn, withoutCredentials } from "../support/profiles.js";
import { readLines, readRecord } from "../support/small-run.js";
import { userFolder } from "../support/user-folder.js";
import { afterStep, watch } from "../support/watch.js";

const STORED = new URL("../fixtures/run-format-1/", import.meta.url);
const EXPECTED = JSON.parse(readFileSync(new URL("expected.json", STORED), "utf8"));

/** Within 5e-4. */
const near = (numbers: number[]) => numbers.map((number) => expect.closeTo(number, 3));

describe.each(["full", "lora"])("the stored run %s", (name) => {
  const { model, options, rows, logprobs, checkpoint } = EXPECTED[name];
  const stored = { ...checkpoint, restored: near(checkpoint.restored), coasted: near(checkpoint.coasted) };
  const hasEval = name === "full";

  function copy() {
    const path = userFolder();
    cpSync(STORED, path(), { recursive: true });
    const [run, plugins] = [path(name), path("plugins.ts")];
    const files = { plugin: plugins, datasetPath: path("train.jsonl"), savePath: run };
    const evals = hasEval ? [path("eval.jsonl")] : [];
    const resumed: TrainConfig = { ...model, ...options, ...files, evals, resume: true };
    const checkpointOf = (step: number) => `${run}/checkpoints/step-00000${step}`;
    return { path, run, plugins, resumed, checkpointOf };
  }

  test("is listed, and has a status", async () => {
    const { path, run } = copy();
    const summary = { name, state: "stopped", step: 2, totalSteps: 4, algo: options.algo, checkpoints: [2] };
    expect(await listRuns(path())).toContainEqual(expect.objectContaining(summary));
    const status = await runStatus(run);
    expect(status).toMatchObject({ ...summary, metrics: readLines(`${run}/metrics.jsonl`)[1] });
    expect(status.best?.step).toBe(hasEval ? 2 : undefined);
    expect(status.evaluated?.evals?.eval.episodes).toBe(hasEval ? 2 : undefined);
  });

  test("is shown by the dashboard, down to its tokens", async () => {
    const { run } = copy();
    const app = dashboardApp(run);
    const get = async (route: string) => {
      const response = await app.request(`/api/runs${route && `/${name}/${route}`}`);
      expect(response.status, route).toBe(200);
      // A search sends a line for each of its findings so far.
      return JSON.parse((await response.text()).trim().split("\n").at(-1) ?? "");
    };
    const rewards = readLines(`${run}/metrics.jsonl`).map(({ reward }) => reward);
    expect((await get("")).runs).toMatchObject([{ id: name, state: "stopped", step: 2, reward: rewards[1] }]);
    expect(await get("options")).toContainEqual(["--algo", options.algo]);
    const metrics = await get("metrics");
    expect(metrics.damagedLines).toBe(0);
    expect(metrics.columns).toContainEqual(
      expect.objectContaining({ path: ["reward"], values: near(rewards) }),
    );

    const sets = [{ name: "", steps: [1, 2] }, ...(hasEval ? [{ name: "eval", steps: [0, 2] }] : [])];
    expect(await get("episodes/sets")).toMatchObject({ sets });
    expect(await get("episodes/search")).toMatchObject({ done: true, matched: 16, damaged: { count: 0 } });
    if (hasEval) expect(await get("episodes/search?set=eval")).toMatchObject({ matched: 4 });
    const [taskId] = rows[1];
    const place = "step=2&line=1";
    const episode = await get(`episodes/episode?${place}`);
    expect(episode).toMatchObject({ taskId, messages: [{ text: `Say ${taskId}` }, { role: "assistant" }] });
    expect(await get(`episodes/group?${place}`)).toMatchObject({ size: 4 });
    expect((await get(`episodes/tree?${place}`)).branches[0].text).toContain(`Say ${taskId}`);
    const [{ tokens, promptMask }] = readLines(`${run}/episodes/step-000002.jsonl`)[0].sequences;
    const shown: { id: number; loss?: true }[] = await get(`episodes/tokens?${place}&index=0`);
    expect([shown.map(({ id }) => id), shown.map(({ loss }) => !loss)]).toEqual([tokens, promptMask]);
  });

  test("gives its logprobs from its checkpoint and from an export", async () => {
    const { path, run, plugins, checkpointOf } = copy();
    expect(await probeModel(checkpointOf(2), plugins)).toEqual(near(logprobs));
    for (const merged of name === "lora" ? [false, true] : [false]) {
      const output = path(`export-${merged}`);
      const result = await exportRun({ run, output, ...(merged && { merged, dtype: "float32" }) }, watch());
      expect(result.step).toBe(2);
      expect(await probeModel(output, plugins)).toEqual(near(logprobs));
    }
  });

  test("resumes at another path, with the right step, rows and optimizer state", async () => {
    const { run, plugins, resumed, checkpointOf } = copy();
    const earlier = readLines(`${run}/metrics.jsonl`);
    // The agent has step 3 train on nothing, so its checkpoint holds what the run restored.
    expect(await train(resumed, watch(afterStep(3)))).toMatchObject({ state: "stopped", step: 3 });
    expect(await probeCheckpoint(checkpointOf(3), model, plugins)).toEqual(stored);
    expect(checkpoint.coasted).not.toEqual(stored.restored);

    const hooks = watch();
    expect(await train(resumed, hooks)).toMatchObject({ state: "finished", step: 4 });
    expect(hooks.warnings).toEqual([]);
    const metrics = readLines(`${run}/metrics.jsonl`);
    expect(metrics).toMatchObject([...earlier, { step: 3 }, { step: 4, logprobGap: 0 }]);
    expect(metrics[3].lr).toBeCloseTo((options.learningRate * 4) / options.warmupSteps, 9);
    expect(metrics[3].gradNorm).toBeGreaterThan(0);
    const rowsOf = (step: number) =>
      readLines(`${run}/episodes/step-00000${step}.jsonl`).flatMap((line) =>
        line.sample ? [] : line.taskId,
      );
    expect([1, 2, 3, 4].map(rowsOf)).toEqual(rows);
  });

  test.each(["run.json", "checkpoints/step-000002/checkpoint.json"])(
    "is refused and left alone if its %s is of a newer format",
    async (file) => {
      const { run, resumed } = copy();
      const json = JSON.parse(readFileSync(`${run}/${file}`, "utf8"));
      writeFileSync(`${run}/${file}`, JSON.stringify({ ...json, formatVersion: 1000 }));
      const contents = () => [readRecord(run), readdirSync(run, { recursive: true }).sort()];
      const before = contents();
      await expect(train(resumed)).rejects.toThrow(`${file} is from a newer Espalier`);
      expect(contents()).toEqual(before);
    },
  );
});

test("a Trainer refuses a checkpoint of a newer format", async () => {
  const path = userFolder();
  cpSync(STORED, path(), { recursive: true });
  const checkpoint = path("lora/checkpoints/step-000002");
  writeFileSync(`${checkpoint}/checkpoint.json`, '{"formatVersion": 1000}');
  await expect(probeCheckpoint(checkpoint, EXPECTED.lora.model, path("plugins.ts"))).rejects.toThrow(
    "format version 1000",
  );
});

test("the stored credentials are read, and outlast a login", async () => {
  const path = withoutCredentials();
  mkdirSync(dirname(path));
  writeFileSync(path, readFileSync(new URL("credentials.json", STORED)), { mode: 0o600 });
  expect(await savedHubToken("https://hub.example")).toBe("made-up-work-token");
  const connection = { baseUrl: "https://llm.example/v1", apiKey: "made-up-work-key" };
  expect(await connectionTo("openai")).toEqual(connection);

  await logIn("made-up-third-key", { name: "third", backend: "openai", baseUrl: "https://third.example" });
  await switchProfile({ name: "home" }, () => {});
  expect(await savedHubToken("https://hub.example")).toBe("made-up-home-token");
  await switchProfile({ name: "work" }, () => {});
  expect(await connectionTo("openai")).toEqual(connection);
});
