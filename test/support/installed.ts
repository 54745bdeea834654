import { lstatSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { execa, type Options } from "execa";
import { expect, onTestFinished } from "vitest";
import { printed } from "./cli.js";

/** The environment without what npm and the test runner add, through which this clone's tools would be found. */
function strangersEnvironment(): NodeJS.ProcessEnv {
  const own = Object.entries(process.env).filter(([name]) => !/^(npm_|NODE_(ENV|PATH)$|VITEST)/.test(name));
  const folders = process.env.PATH?.split(delimiter).filter((folder) => !folder.includes("node_modules"));
  return {
    ...Object.fromEntries(own),
    PATH: folders?.join(delimiter),
    HF_HUB_OFFLINE: "1",
    // Should the command be missing, npx must not fetch a package of its name.
    npm_config_yes: "false",
    npm_config_prefer_offline: "true",
  };
}

/** Starts a program as someone who has no clone would. It is killed, with its children, when the test ends. */
export function asStranger(cwd: string, [program, ...args]: readonly string[], env: Options["env"] = {}) {
  const all = { ...strangersEnvironment(), ...env };
  const child = execa(program, args, { cwd, env: all, extendEnv: false, reject: false, detached: true });
  onTestFinished(() => {
    if (child.pid && child.exitCode === null && !child.signalCode) process.kill(-child.pid, "SIGKILL");
  });
  return child;
}

/** The same, for a program that must succeed. Returns its stdout. */
export async function succeed(...how: Parameters<typeof asStranger>): Promise<string> {
  const { exitCode, stdout, stderr } = await asStranger(...how);
  expect(exitCode, `${how[1].join(" ")}\n${stdout}\n${stderr}`).toBe(0);
  return stdout;
}

/** Packs a clone into `folder`, and returns the tarball's path and what npm says of it. */
export async function pack(clone: string, folder: string, ...flags: string[]) {
  const stdout = await succeed(clone, ["npm", "pack", "--json", "--pack-destination", folder, ...flags]);
  const [packed]: { filename: string; size: number; files: { path: string }[] }[] = JSON.parse(stdout);
  return { ...packed, path: join(folder, packed.filename) };
}

/** The bytes of all the files under a folder. */
export function bytesIn(folder: string): number {
  return readdirSync(folder, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .reduce((sum, entry) => sum + lstatSync(join(entry.parentPath, entry.name)).size, 0);
}

/** Checks that `ui` serves its page, and every script and style sheet that the page asks for. */
export async function expectDashboard(cwd: string, command: readonly string[]): Promise<void> {
  const server = asStranger(cwd, [...command, "ui", "--port", "0"]);
  const [url] = await printed(server.stdout, /http:\/\/127\.0\.0\.1:\d+\/?/);
  const read = async (address: URL) => {
    const response = await fetch(address);
    expect(response.status, address.href).toBe(200);
    return response.text();
  };
  const page = await read(new URL(url));
  const wanted = new Set(
    [...page.matchAll(/"([\w./-]+\.(?:js|css))"/g)].map(([, it]) => new URL(it, url).href),
  );
  for (const address of wanted) {
    const imports = (await read(new URL(address))).matchAll(/^import .*"(\.[^"]+)";$/gm);
    for (const [, path] of imports) wanted.add(new URL(path, address).href);
  }
  expect(wanted.size).toBeGreaterThan(10);
  expect(await read(new URL("style.css", url))).toContain("--");
}

/** Uses each kind of name that the package's types must get right, and the options that its plugins add. */
const PROGRAM = `
import OpenAI from "openai";
import { z } from "zod";
import { agent, algorithm, ChatAgent, PolicyGradient, reward, tool, train, Trainer } from "espalier-rl";
import type { AgentContext, Episode, Task, TokenBatch, TrainConfig, Vec } from "espalier-rl";

@agent("one-shot")
export class OneShot {
  async run(task: Task, ctx: AgentContext) {
    const client = new OpenAI({ baseURL: ctx.baseURL, apiKey: ctx.apiKey });
    return [{ response: await client.chat.completions.create({ model: ctx.model, messages: task.messages }) }];
  }
}
@agent("longer", { options: ChatAgent.options })
export class Longer extends ChatAgent {}
@reward("exact")
export class Exact {
  score({ text, task }: Episode<{ answer: string }>) { return Number(text === task.metadata.answer); }
}
@tool("twice", { description: "Doubles", parameters: z.object({ n: z.number() }) })
export class Twice {
  call({ n }: { n: number }) { return 2 * n; }
}
@algorithm("plain")
export class Plain extends PolicyGradient {
  override advantages(rewards: number[]) { return rewards; }
  override tokenLoss({ logprobs, advantages }: TokenBatch): Vec { return logprobs.mul(advantages).neg(); }
}

declare module "espalier-rl" {
  interface PluginConfig { mine?: number }
}
const base = { modelPath: "tiny", datasetPath: "tasks.jsonl" };
export const config: TrainConfig = {
  ...base, maxTurns: 2, mcpUrl: ["localhost:1"], agentCommand: "true", grpoClipEps: 0.1, mine: 1,
};
// @ts-expect-error
export const mistyped: TrainConfig = { ...base, maxTurns: "2" };
// @ts-expect-error
export const misnamed: TrainConfig = { ...base, maxTurn: 2 };
export const start = () => [train(config), new Trainer({ modelPath: "tiny" })];
`;

/** Compiles a strict project against the installed package, with the package's declarations checked too. */
export async function expectTypes(cwd: string, compilerOptions: object): Promise<void> {
  const strict = { strict: true, skipLibCheck: false, noEmit: true, target: "ES2022", ...compilerOptions };
  mkdirSync(join(cwd, "typed"), { recursive: true });
  writeFileSync(join(cwd, "typed/program.mts"), PROGRAM);
  writeFileSync(join(cwd, "typed/tsconfig.json"), JSON.stringify({ compilerOptions: strict }));
  await succeed(cwd, ["node", "node_modules/typescript/bin/tsc", "-p", "typed"]);
}

/** The state and step in a run's `run.json`. */
export function runRecord(run: string): { state: string; step: number } {
  return JSON.parse(readFileSync(join(run, "run.json"), "utf8"));
}
