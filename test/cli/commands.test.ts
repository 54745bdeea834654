import { readFileSync } from "node:fs";
import OpenAI from "openai";
import { expect, test } from "vitest";
import { espalier, printed, SMALL_TASK, SMALL_TRAIN } from "../support/cli.js";
import { smallRun } from "../support/small-run.js";

test("--version and --help answer on stdout without loading the core", async () => {
  const { version } = JSON.parse(readFileSync(new URL("../../package.json", import.meta.url), "utf8"));
  expect(await espalier("--version")).toMatchObject({ exitCode: 0, stdout: version, stderr: "" });
  const { exitCode, stdout, stderr } = await espalier("--help", { env: { NODE_DEBUG: "esm" } });
  expect(exitCode).toBe(0);
  expect(stdout).toMatch(/train.*eval.*serve.*plugins.*check/s);
  expect(stderr).toContain("/commander/");
  expect(stderr).not.toContain("/dist/core/");
});

test("a command's help has its flags and defaults, an algorithm's among them", async () => {
  const { exitCode, stdout } = await espalier("train --help");
  expect(exitCode).toBe(0);
  expect(stdout).toMatch(/--lr <X> +Learning rate \(default: 1e-6; 1e-4 with\s+LoRA\)/);
  expect(stdout).toMatch(/--gspo-clip-eps <X>[^-]+3e-4/);
});

test.each([
  ["trian", /unknown command 'trian'\n.*Did you mean train/],
  ["train --batchsize 2", /unknown option '--batchsize'\n.*Did you mean --batch-size/],
  ["train --ckpt --json", /Give --ckpt a value/],
  ["serve model", /^error: serve takes only flags. Give the model with --model-path/],
  ["train --ckpt tiny", /^error: --dataset-path is required/],
  [`${SMALL_TRAIN} --lr fast`, /^error: --lr must be a number, 0 or more, not "fast"\.$/],
  [`${SMALL_TRAIN} --option apiKey=s3cret`, /^error: --option takes NAME.KEY=VALUE, not "apiKey=\.\.\."\.$/],
])("bad flags exit with 2 and a line or two: %s", async (args, message) => {
  const { exitCode, stdout, stderr } = await espalier(args, { cwd: smallRun().path() });
  expect(stderr).toMatch(message);
  expect(stderr.split("\n").length).toBeLessThanOrEqual(2);
  expect({ exitCode, stdout }).toEqual({ exitCode: 2, stdout: "" });
});

test("a flag of an algorithm in the user's file is read, and a misspelt one is refused", async () => {
  const { path } = smallRun({
    "own.ts": `import { algorithm, InputError } from "espalier-rl";
      import { z } from "zod";
      @algorithm("own", { options: z.object({ floor: z.number().default(0) }) })
      export class Own {
        constructor(private options: { floor: number }) {}
        check() { throw new InputError("floor + 1 is " + (this.options.floor + 1)); }
        collect() {}
        loss() {}
      }`,
  });
  const run = (flag: string) =>
    espalier(`${SMALL_TRAIN} --plugin own.ts --algo own ${flag}`, { cwd: path() });
  const [read, misspelt] = await Promise.all([run("--own-floor -3"), run("--own-flor=1")]);
  expect(read.stderr).toContain("floor + 1 is -2");
  expect(misspelt).toMatchObject({
    exitCode: 2,
    stderr: "error: Unknown option --own-flor. Did you mean --own-floor?",
  });
});

test("a step in which every agent throws exits with 1, and --verbose adds the stack", async () => {
  const { path } = smallRun();
  const { exitCode, stderr } = await espalier(`${SMALL_TRAIN} --verbose`, {
    cwd: path(),
    env: { THROW_AT: "1" },
  });
  expect(stderr).toMatch(/^error: The agent "asker" failed on .*tasks.jsonl.*the agent broke/m);
  expect(stderr).toMatch(/^ +at /m);
  expect(exitCode).toBe(1);
});

test("eval --json prints one value on stdout, whatever a plugin prints", async () => {
  const { path } = smallRun({
    "reward.ts": `export default ({ info }) => { console.log("noise"); return info.first ? 1 : 0; };`,
  });
  const { exitCode, stdout, stderr } = await espalier(`eval ${SMALL_TASK} --json`, { cwd: path() });
  expect(stderr).toContain("noise");
  expect(JSON.parse(stdout)).toMatchObject({
    episodes: 20,
    failedEpisodes: 0,
    reward: 0.25,
    interval: [expect.any(Number), expect.any(Number)],
    rewards: { reward: 0.25 },
    info: { first: 0.25 },
    passAtK: { 1: 0.25, 2: 0.5, 3: 0.75, 4: 1 },
  });
  expect(exitCode).toBe(0);
});

test("serve answers the official client, checks the key, and ends on Ctrl-C", async () => {
  const child = espalier("serve --model-path tiny --port 0 --api-key open-sesame");
  const [, url] = await printed(child.stdout, /(http:\/\/127\.0\.0\.1:\d+)\/v1\n/);
  const ask = (apiKey: string) =>
    new OpenAI({ baseURL: `${url}/v1`, apiKey }).chat.completions.create({
      model: "tiny",
      messages: [{ role: "user", content: "Hello" }],
      max_tokens: 3,
    });
  expect((await fetch(`${url}/health`)).status).toBe(200);
  expect((await ask("open-sesame")).usage?.completion_tokens).toBeGreaterThan(0);
  await expect(ask("wrong")).rejects.toMatchObject({ status: 401 });

  child.kill("SIGINT");
  const { exitCode, stdout, stderr } = await child;
  expect(exitCode).toBe(130);
  expect(stdout + stderr).not.toContain("open-sesame");
});

test("plugins lists the built-in ones and the user's", async () => {
  const { path } = smallRun();
  const { stdout } = await espalier("plugins --agent-fn agent.ts --json", { cwd: path() });
  expect(JSON.parse(stdout)).toEqual(
    expect.arrayContaining([
      expect.objectContaining({
        kind: "algorithm",
        name: "gspo",
        source: "builtin",
        options: ["clipEps", "clipEpsHigh"],
      }),
      expect.objectContaining({ kind: "agent", name: "asker", location: `${path("agent.ts")}:5` }),
    ]),
  );
});

test("check reports the CPU path, and a tool that is missing as missing", async () => {
  const { path } = smallRun();
  const { exitCode, stdout } = await espalier("check --json", {
    env: { PATH: path(), CXX: process.execPath },
  });
  const { backends, ...tools } = JSON.parse(stdout);
  expect(backends).toContainEqual({ name: "cpu", usable: true, detail: expect.stringMatching(/avx|neon/i) });
  expect(tools).toMatchObject({ gpu: null, cmake: null, sandbox: null, compiler: process.version });
  expect(exitCode).toBe(0);
});
