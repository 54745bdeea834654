import { hash } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { TEST_BACKEND } from "./test-backend.js";
import { userFolder } from "./user-folder.js";

/** Asks once. At the step in HANG_AT it says so and never returns, which holds a run still for a signal. */
const AGENT = `
import OpenAI from "openai";
import { agent, type AgentContext, type Task } from "espalier-rl";

@agent("asker")
export class Asker {
  async run(task: Task, ctx: AgentContext) {
    if (String(ctx.step) === process.env.THROW_AT) throw new Error("the agent broke");
    const client = new OpenAI({ baseURL: ctx.baseURL, apiKey: ctx.apiKey });
    const response = await client.chat.completions.create({ model: ctx.model, messages: task.messages });
    if (String(ctx.step) === process.env.HANG_AT) {
      console.log("hanging");
      await new Promise(() => {});
    }
    return [{ response, info: { first: ctx.sample === 0 } }];
  }
}`;

/** Differs between any two replies, so that every step has a gradient. */
const REWARD = `
export default ({ text }: { text: string }) => (Buffer.from(text).reduce((a, b) => a + b, 0) % 101) / 100;`;

/** A user's folder with an agent, a reward and five tasks, and the options that train `tiny` on them. */
export function smallRun(files: Record<string, string | Uint8Array> = {}) {
  const rows = [0, 1, 2, 3, 4].map((n) => `${JSON.stringify({ prompt: `Say ${n}` })}\n`).join("");
  const path = userFolder({ "agent.ts": AGENT, "reward.ts": REWARD, "tasks.jsonl": rows, ...files });
  const task = {
    modelPath: "tiny",
    backend: TEST_BACKEND,
    datasetPath: path("tasks.jsonl"),
    agentFn: path("agent.ts"),
    rewardFnPath: path("reward.ts"),
    nSamples: 4,
    maxNewTokens: 4,
  };
  const config = { ...task, batchSize: 2, learningRate: 1e-3, savePath: path("run") };
  return { path, task, config };
}

/** The rows of a JSON Lines file. */
export function readLines(file: string) {
  const lines = readFileSync(file, "utf8").split("\n").slice(0, -1);
  return lines.map((line) => JSON.parse(line));
}

/** A run's `run.json`. */
export function readRecord(run: string) {
  return JSON.parse(readFileSync(join(run, "run.json"), "utf8"));
}

/** The digest of each file in a folder. */
export function digests(folder: string): Record<string, string> {
  const digest = (name: string) => hash("sha256", readFileSync(join(folder, name)));
  return Object.fromEntries(readdirSync(folder).map((name) => [name, digest(name)]));
}

/** All of a run that must not depend on how it was interrupted: its model, episodes and untimed metrics. */
export function outcomeOf(run: string) {
  const metrics = readLines(join(run, "metrics.jsonl"));
  // Each save has a name of its own on a server.
  const { "tinker.json": _, ...model } = digests(join(run, "model"));
  return {
    model,
    episodes: digests(join(run, "episodes")),
    metrics: metrics.map(untimed),
  };
}

function untimed(line: Record<string, unknown>): Record<string, unknown> {
  const { rolloutSeconds, trainSeconds, evalSeconds, rssBytes, time, baseline, ...rest } = line;
  return baseline ? { ...rest, baseline: untimed({ ...baseline }) } : rest;
}
