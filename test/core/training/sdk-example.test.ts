import { existsSync, mkdirSync, readFileSync, symlinkSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { execaNode } from "execa";
import ts from "typescript";
import { describe, expect, it } from "vitest";
import { userFolder } from "../../support/user-folder.js";

const root = new URL("../../../", import.meta.url);

/** Runs a program that has the built package installed. It fails if the program does not exit by itself. */
async function runProgram(source: string) {
  const path = userFolder({ "main.mjs": source });
  mkdirSync(path("node_modules"));
  symlinkSync(fileURLToPath(root), path("node_modules/espalier-rl"), "dir");
  const { stdout, stderr } = await execaNode(path("main.mjs"), { cwd: path(), timeout: 50_000 });
  expect(stderr).toBe("");
  return { path, result: JSON.parse(stdout) };
}

describe("a program that uses the SDK", () => {
  it("runs the first example of the docs as it is written", async () => {
    const [, example] = readFileSync(new URL("docs/sdk.md", root), "utf8").match(/```ts\n(.*?)```/s) ?? [];
    const { path, result } = await runProgram(ts.transpile(example, { target: ts.ScriptTarget.ESNext }));
    expect(result.logprobGap).toBe(0);
    expect(result.gradNorm).toBeGreaterThan(0);
    expect(existsSync(path("out/model.safetensors"))).toBe(true);
  });

  it("exits after close, though a session and its connection are still open", async () => {
    const { result } = await runProgram(`
      import { Trainer } from "espalier-rl";
      const trainer = new Trainer({ modelPath: "tiny" });
      await trainer.init();
      const { baseURL, apiKey } = await trainer.rolloutSession();
      const response = await fetch(baseURL + "/models", { headers: { authorization: "Bearer " + apiKey } });
      console.log(await response.text());
      await trainer.close();
    `);
    expect(result.data).toMatchObject([{ id: "tiny" }]);
  });
});
