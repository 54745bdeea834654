import { existsSync, readdirSync, symlinkSync } from "node:fs";
import { join, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import OpenAI from "openai";
import { expect, test } from "vitest";
import { printed } from "../support/cli.js";
import {
  asStranger,
  bytesIn,
  expectDashboard,
  expectTypes,
  pack,
  runRecord,
  succeed,
} from "../support/installed.js";
import { userFolder } from "../support/user-folder.js";

// These install the last commit, with the `node` and `npm` that are first on PATH.
const GIT_URL = `git+${pathToFileURL(resolve("."))}`;
const NPX = ["npx", "espalier"];

const inMegabytes = (bytes: number) => `${(bytes / 1e6).toFixed(1)} MB`;

/** Runs `npm install`, and prints how long that took and how much it left in `modules`. */
async function install(title: string, cwd: string, args: string[], modules = join(cwd, "node_modules")) {
  const start = performance.now();
  await succeed(cwd, ["npm", "install", ...args]);
  const seconds = Math.round((performance.now() - start) / 1000);
  const [node, npm] = await Promise.all(["node", "npm"].map((name) => succeed(cwd, [name, "--version"])));
  const build = join(modules, "espalier-rl/build");
  const sizes = `${inMegabytes(bytesIn(modules))}, of which the engine is ${inMegabytes(bytesIn(build))}`;
  process.stderr.write(`${title}, on Node.js ${node} with npm ${npm}: ${seconds} s, ${sizes}\n`);
  expect(readdirSync(build).sort()).toEqual(["Release", "cuda.json"]);
  expect(
    [modules, join(modules, "espalier-rl/node_modules")].filter((it) => existsSync(join(it, "vitest"))),
  ).toEqual([]);
}

/** Goes from `init` to a served model, with a project that has TypeScript tools and a grammar. */
async function expectProject(cwd: string, command: readonly string[]): Promise<void> {
  const words = (args: string) => [...command, ...args.split(" ")];
  const init = await asStranger(cwd, words("init --template rl-tools project"));
  expect(init).toMatchObject({ exitCode: 0, stderr: expect.not.stringContaining("warning") });
  const project = join(cwd, "project");
  const short = "--max-steps 1 --batch-size 1 --n-samples 2 --val-split 0.02";
  await succeed(project, words(`run --ckpt tiny --run-name first ${short}`));
  expect(runRecord(join(project, "runs/first"))).toMatchObject({ state: "finished", step: 1 });

  const server = asStranger(project, words("serve --model-path runs/first/model --port 0"));
  const [baseURL] = await printed(server.stdout, /http:\/\/127\.0\.0\.1:\d+\/v1/);
  const reply = await new OpenAI({ baseURL, apiKey: "none" }).chat.completions.create({
    model: "model",
    messages: [{ role: "user", content: "Hello" }],
    max_tokens: 4,
  });
  expect(reply.usage?.completion_tokens).toBeGreaterThan(0);
  await expectDashboard(project, command);
}

test("the tarball installs, trains and serves, and strict projects compile against it", async () => {
  const [source, path] = [userFolder(), userFolder({ "package.json": "{}" })];
  // Packing compiles dist/ afresh, which must not happen under the other tests.
  await succeed(".", ["git", "clone", "--quiet", ".", source("clone")]);
  symlinkSync(resolve("node_modules"), source("clone/node_modules"));
  const { path: tarball, size, files } = await pack(source("clone"), source());
  await install(`The tarball of ${inMegabytes(size)} and ${files.length} files`, path(), [tarball]);
  await expectProject(path(), NPX);
  for (const resolution of [{ module: "NodeNext" }, { module: "ESNext", moduleResolution: "Bundler" }]) {
    for (const experimentalDecorators of [false, true]) {
      await expectTypes(path(), { ...resolution, experimentalDecorators });
    }
  }
});

test("a git URL installs, trains and serves", async () => {
  const path = userFolder({ "package.json": "{}" });
  await install("From git", path(), [GIT_URL]);
  await expectProject(path(), NPX);
});

test("a git URL installs globally, trains and serves", async () => {
  const [prefix, path] = [userFolder(), userFolder()];
  const args = ["--global", "--prefix", prefix(), GIT_URL];
  await install("From git, globally", path(), args, prefix("lib/node_modules"));
  await expectProject(path(), [prefix("bin/espalier")]);
});
