import { cpSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { expect, test } from "vitest";
import { CLI } from "../support/cli.js";
import { codeBlocks, foldersIn, ROOT } from "../support/doc-pages.js";
import { userFolder } from "../support/user-folder.js";

/** It is a server and its clients, with no `train` command. `live-learning.test.ts` takes its first step. */
const SERVED = "examples/live-learning";

/** Stands in for `npx` and `npm`: the first `train`, or else the first `eval`, takes one step on a tiny model. */
const shims = (command: string) => `
set -e
npm() { if [ "$1 $2" = "run generate" ]; then shift 3; npx jiti examples/tictactoe/generate.ts "$@"; fi; }
npx() {
  if [ "$1" = jiti ]; then shift; node_modules/.bin/jiti "$@"; return; fi
  [ "$1 $2" = "espalier ${command}" ] || return 0
  shift 2
  "$NODE" "$CLI" train "\${@/#HuggingFaceTB*/tiny}" --max-steps 1 --batch-size 2 --threads 1 --save-path one-step
  exit
}
`;

test.each(foldersIn("examples").filter((folder) => folder !== SERVED))(
  "%s trains for a step by the commands of its README",
  async (folder) => {
    const at = userFolder();
    cpSync(join(ROOT, "examples"), at("examples"), {
      recursive: true,
      filter: (path) => !path.endsWith("/data"),
    });
    for (const name of ["node_modules", "test", "dist", "package.json"])
      symlinkSync(join(ROOT, name), at(name));
    const script = codeBlocks(`${folder}/README.md`, "sh")
      .map(({ code }) => code)
      .join("");
    const command = script.includes("espalier train") ? "train" : "eval";
    await execa("bash", ["-c", shims(command) + script], { cwd: at(), env: { NODE: process.execPath, CLI } });

    const step = JSON.parse(readFileSync(at("one-step/metrics.jsonl"), "utf8"));
    expect(step).toMatchObject({ step: 1, failedEpisodes: 0, logprobGap: 0 });
    expect(step.lossTokens).toBeGreaterThan(0);
  },
);
