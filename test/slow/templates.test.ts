import { existsSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { Ajv } from "ajv";
import { execa, execaNode } from "execa";
import OpenAI from "openai";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { TEMPLATES, templateFiles } from "../../packages/cli/src/commands/init/templates.js";
import { PACKAGE_ROOT } from "../../packages/cli/src/installation.js";
import "espalier-rl";
import { createProject } from "../../packages/cli/src/commands/init/create-project.js";
import { loadProject } from "../../packages/cli/src/project/load.js";
import { checkTraining } from "../../packages/core/src/commands/check.js";
import { espalier, printed } from "../support/cli.js";
import { userFolder } from "../support/user-folder.js";
import { watch } from "../support/watch.js";

const TSC = createRequire(import.meta.url).resolve("typescript/bin/tsc");

/** `tiny` reads a byte at a time, so whole runs with tools would take minutes. */
const SHORT_RUN = "--max-steps 2 --batch-size 2 --val-split 0.02";

async function succeed(args: string, cwd: string) {
  const { exitCode, stdout, stderr } = await espalier(`${args} --json`, {
    cwd,
    env: { HF_HUB_OFFLINE: "1" },
  });
  expect(exitCode, `${args}\n${stderr}`).toBe(0);
  return JSON.parse(stdout);
}

test.each(TEMPLATES)(
  "$name fits the schema that it names, and passes the checks of a run",
  async (template) => {
    const path = userFolder();
    await createProject(template, path());
    const config = readFileSync(path("config.yml"), "utf8");
    const schema = JSON.parse(readFileSync(path(/\$schema=(.*)/.exec(config)?.[1]), "utf8"));
    const validate = new Ajv({ strict: false, validateFormats: false, code: { optimize: false } }).compile(
      schema,
    );
    expect(validate(parse(config)), JSON.stringify(validate.errors)).toBe(true);
    expect(validate({ ...parse(config), trainer: { num_epoch: 1 } })).toBe(false);

    const hooks = watch();
    const { configs } = await loadProject(path(), {}, hooks);
    expect((await checkTraining(configs[0], hooks)).problems).toEqual([]);
    expect(hooks.warnings).toEqual([]);
  },
);

test.each(TEMPLATES)("$name goes from init to a served model", async ({ name }) => {
  const path = userFolder();
  await succeed(`init --template ${name} project`, path());
  // This one names a built-in model itself, so it runs as it is.
  const model = name === "vlm" ? "" : "--ckpt tiny";
  const { episodes, rows } = await succeed(`test project ${model}`, path());
  expect(episodes.length + rows.length).toBe(3);
  const group = episodes.length > 0 ? "--n-samples 2" : "";
  await succeed(`run project ${model} --run-name first ${SHORT_RUN} ${group}`, path());
  const record = JSON.parse(readFileSync(path("project/runs/first/run.json"), "utf8"));
  expect(record).toMatchObject({ state: "finished", step: 2 });
  await succeed("export first -o model", path("project"));

  const server = espalier("serve --model-path model --port 0", { cwd: path("project") });
  const [baseURL] = await printed(server.stdout, /http:\/\/127\.0\.0\.1:\d+\/v1/);
  const reply = await new OpenAI({ baseURL, apiKey: "none" }).chat.completions.create({
    model: "model",
    messages: [{ role: "user", content: "Hello" }],
    max_tokens: 4,
  });
  expect(reply.usage?.completion_tokens).toBeGreaterThan(0);
});

test("the projects type-check without node_modules, moved and with the tutorials' exercises", async () => {
  const path = userFolder({
    "wrong.ts": `import type { Episode } from "espalier-rl";
      import OpenAI from "openai";
      import type { ChatCompletion } from "openai/resources/chat/completions";
      import { inject } from "tsyringe";
      import { z } from "zod/v4";
      const client = new OpenAI();
      export const wrong = (it: Episode, reply: ChatCompletion) => [it.no, reply.no, client.no, inject.no, z.no];`,
  });
  await succeed("init --template tictactoe before", path());
  renameSync(path("before"), path("after"));
  renameSync(path("wrong.ts"), path("after/wrong.ts"));
  // One project holds the others' code too, since each run of the compiler takes seconds.
  for (const template of TEMPLATES.filter(({ borrowed }) => !borrowed)) {
    for (const [file, text] of await templateFiles(template)) {
      const solved = text.replace(/(?<=remove the slashes.*\n)[\s\S]*/, (rest) =>
        rest.replace(/^\/\//gm, ""),
      );
      if (file.endsWith(".ts")) writeFileSync(path(`after/${template.name}-${file}`), solved);
    }
  }
  expect(existsSync(path("after/node_modules"))).toBe(false);
  const { stdout } = await execaNode(TSC, ["-p", "."], { cwd: path("after"), reject: false });
  expect(stdout.split("\n")).toEqual(
    Array(5).fill(expect.stringMatching(/^wrong\.ts.*Property 'no' does not/)),
  );
});

test("the npm package holds every template's files", async () => {
  const { stdout } = await execa("npm", ["pack", "--dry-run", "--json", "--ignore-scripts"], {
    cwd: PACKAGE_ROOT,
  });
  const packed = JSON.parse(stdout)[0].files.map(({ path }: { path: string }) => path);
  for (const template of TEMPLATES) {
    for (const file of (await templateFiles(template)).keys()) {
      expect(packed).toContain(template.borrowed?.[file] ?? `templates/${template.name}/${file}`);
    }
  }
});
