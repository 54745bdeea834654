import { readdirSync, writeFileSync } from "node:fs";
import { expect, onTestFinished, test, vi } from "vitest";
import { type ProgressEvent, train } from "../../packages/index.js";
import { evaluatedRun, rows } from "../support/evaluated-run.js";
import { curveOf } from "../support/event-files.js";
import { loadedProject } from "../support/project-folder.js";
import { digests, outcomeOf, readRecord } from "../support/small-run.js";
import { afterStep, watch } from "../support/watch.js";

test("a stop does not wait for an eval, and the resumed run ends with all the results", async () => {
  const { path, evaluated, lines } = evaluatedRun();
  await train({ ...evaluated, savePath: path("undisturbed") }, watch());
  onTestFinished(() => void vi.unstubAllEnvs());
  const stopIn = async (step: number) => {
    const controller = new AbortController();
    const onProgress = (event: ProgressEvent) => {
      if (event.kind !== "evaluating" || event.step !== step || event.name !== "quiz") return;
      vi.stubEnv("HANG_IN_EVAL", "1");
      setTimeout(() => controller.abort(), 20);
    };
    const hooks = { ...watch(), signal: controller.signal, onProgress };
    expect(await train({ ...evaluated, resume: true }, hooks)).toMatchObject({ state: "stopped", step });
    vi.unstubAllEnvs();
  };
  for (const step of [0, 2, 2, 3]) await stopIn(step);
  expect(lines().map(({ pendingEvals }) => pendingEvals)).toEqual([undefined, undefined, ["quiz"]]);
  await train({ ...evaluated, resume: true }, watch());

  const everything = (run: string) => ({
    ...outcomeOf(path(run)),
    stored: ["quiz", "validation"].map((name) => digests(path(`${run}/evals/${name}`))),
    curves: ["reward", "evals/quiz/reward"].map((tag) => curveOf(path(run), tag)),
    best: readRecord(path(run)).best,
  });
  expect(everything("run")).toEqual(everything("undisturbed"));
});

test("the best checkpoint follows the chosen metric and direction", async () => {
  const { path, evaluated, lines } = evaluatedRun();
  const metric = "evals/quiz/rewards/reward";
  await train({ ...evaluated, bestMetric: metric, bestMode: "min", logEpisodes: 0 }, watch());
  const values = lines().map(({ evals }) => evals.quiz.reward);
  const value = Math.min(...values);
  expect(readRecord(path("run")).best).toMatchObject({ step: values.indexOf(value) + 1, metric, value });
  expect(readdirSync(path("run"))).not.toContain("evals");
});

test("a project's evals list is played, and no checkpoint goes without a word", async () => {
  const { path, plain, lines } = evaluatedRun();
  const yaml = "model: {path: tiny}\nevals: [{eval_id: quiz, name: My quiz, step: 1, pass4: true}]";
  const { project } = await loadedProject(yaml, {}, { "evals/quiz.jsonl": rows({ prompt: "A?" }) });
  const settings = { ...plain, evals: project.configs[0].evals, saveInterval: 1, maxSteps: 8, resume: true };
  await train(settings, watch(afterStep(1)));
  expect(lines()[0].evals).toMatchObject({ "My quiz": { episodes: 4, passAtK: { 4: expect.any(Number) } } });

  const hooks = watch(afterStep(7));
  const { best } = await train({ ...settings, bestMode: "min" }, hooks);
  expect(hooks.warnings.join()).toMatch(/8 checkpoints, all but the newest 5.*Step 1, the best .* is kept/);
  expect(best?.step).toBeGreaterThan(1);

  const told = watch();
  await train({ ...settings, bestMode: "min", keepCheckpoints: 1 }, told);
  expect(told.warnings.join()).not.toMatch(/checkpoint/);
  const kept = readdirSync(path("run/checkpoints")).map((name) => Number(name.slice(5)));
  expect(kept).toEqual([...new Set([1, readRecord(path("run")).best?.step, 8])]);
});

test("SFT plays its eval sets, and distillation has a loss on held-out rows", async () => {
  const { path, plain, lines } = evaluatedRun();
  const { nSamples, rewardFnPath, ...rest } = { ...plain, maxSteps: 1 };
  writeFileSync(path("sft.jsonl"), rows({ prompt: "Hi", completion: "Hello" }));
  const sft = { ...rest, algo: "sft", datasetPath: path("sft.jsonl"), rewardFnPath };
  await train({ ...sft, evals: `q=${path("quiz.jsonl")},samples=2` }, watch());
  expect(lines()).toMatchObject([{ reward: null, evals: { q: { episodes: 4 } } }]);

  const distill = { ...rest, algo: "distill", teacherCkpt: path("run/model"), nSamples: 1 };
  await train({ ...distill, valPath: path("held.jsonl"), savePath: path("student") }, watch());
  const [{ baseline, evals, valLoss, valAlgorithm }] = lines("student");
  expect([evals, baseline.valLoss !== 0]).toEqual([undefined, true]);
  expect(valLoss).toBeCloseTo(valAlgorithm.teacherKl, 5);
});

test("a large split does not put off the first step", async () => {
  const { path, plain } = evaluatedRun();
  writeFileSync(path("tasks.jsonl"), rows(...Array.from({ length: 2500 }, (_, n) => ({ prompt: `${n}` }))));
  const hooks = watch(({ kind }) => kind === "evaluating" || kind === "step");
  expect(await train({ ...plain, valSplit: 0.9 }, hooks)).toMatchObject({ step: 1 });
  expect(hooks.warnings).toEqual([expect.stringMatching(/holds out 2250 rows/)]);
});
