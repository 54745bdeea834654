import { existsSync, readdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { createProject } from "../../../packages/cli/src/commands/init/create-project.js";
import { refreshEditorFiles } from "../../../packages/cli/src/commands/init/editor-files.js";
import { createFiles } from "../../../packages/cli/src/commands/init/new-files.js";
import { TEMPLATES } from "../../../packages/cli/src/commands/init/templates.js";
import { definition } from "../../../packages/cli/src/commands/init.js";
import { PACKAGE_ROOT } from "../../../packages/cli/src/installation.js";
import { runCommand } from "../../support/command.js";
import { userFolder } from "../../support/user-folder.js";

const init = (template: string | undefined, dir?: string) => runCommand(definition, { template, dir });

describe("init", () => {
  test("lists the templates when none is named, and they are the folders that ship", async () => {
    const { value, text } = await init(undefined);
    const folders = readdirSync(`${PACKAGE_ROOT}/templates`).filter((name) => !name.includes("."));
    expect((value as { name: string }[]).map(({ name }) => name).sort()).toEqual(folders.sort());
    expect(text).toMatch(/^tutorial-reward +Start here/);
  });

  test.each([
    ["../examples", /no template "..\/examples".*rl-single/],
    ["rl_single", /Did you mean: espalier init --template rl-single$/],
    [undefined, /Name a template with --template/],
  ])("refuses the template %s, and makes no folder", async (template, message) => {
    const path = userFolder();
    expect((await init(template, path("new"))).error).toMatchObject({
      name: "InputError",
      message: expect.stringMatching(message),
    });
    expect(readdirSync(path())).toEqual([]);
  });

  test("makes a project whose own files hold no path of this machine", async () => {
    const path = userFolder();
    const { value, text } = await init("tictactoe", path("a/b"));
    const { files } = value as { files: string[] };
    expect(files).toEqual(expect.arrayContaining([".gitignore", "agent.ts", "rewards.ts", "tsconfig.json"]));
    for (const file of files) expect(readFileSync(path(`a/b/${file}`), "utf8")).not.toContain(PACKAGE_ROOT);
    expect(readFileSync(path("a/b/.espalier/.gitignore"), "utf8")).toMatch(/^\*$/m);
    expect(text).toContain(`cd '${path("a/b")}'`);
  });

  test("writes nothing if a file or a link is in the way, and names them all", async () => {
    const path = userFolder({ "train.jsonl": "mine" });
    symlinkSync(path("elsewhere"), path("config.yml"));
    const { error } = await init("sft", path());
    expect(error).toMatchObject({
      name: "InputError",
      message: expect.stringMatching(/has config.yml, train.jsonl, so nothing/),
    });
    expect(readdirSync(path())).toEqual(["config.yml", "train.jsonl"]);
    expect(readFileSync(path("train.jsonl"), "utf8")).toBe("mine");
  });

  test("keeps a repository's own files, and warns of a plugin file that would join the project", async () => {
    const path = userFolder({ "README.md": "mine", ".gitignore": "mine", "agent.mjs": "mine" });
    const { value, warnings } = await init("rl-single", path());
    expect(value).toMatchObject({ kept: [".gitignore", "README.md"] });
    for (const name of ["README.md", ".gitignore"]) expect(readFileSync(path(name), "utf8")).toBe("mine");
    expect(warnings.join("\n")).toMatch(/Add runs\/.*README.md was left.*will load your agent.mjs/s);
  });

  test.each(["file", "file/below"])("refuses %s as the folder", async (dir) => {
    const path = userFolder({ file: "mine" });
    expect((await init("sft", path(dir))).error).toMatchObject({ name: "InputError" });
    expect(readFileSync(path("file"), "utf8")).toBe("mine");
  });

  test("takes back its files and folders when a later one cannot be made", async () => {
    const path = userFolder({ last: "mine" });
    const files = new Map(["first", "sub/folder/second", "last"].map((name) => [name, "new"]));
    await expect(createFiles(path(), files)).rejects.toThrow("EEXIST");
    expect(readdirSync(path())).toEqual(["last"]);
    expect(readFileSync(path("last"), "utf8")).toBe("mine");
  });
});

describe("the editor's files", () => {
  test("come back after a clone, and follow an upgrade", async () => {
    const path = userFolder();
    await createProject(TEMPLATES[0], path());
    const read = () =>
      ["tsconfig", "config.schema"].map((name) => readFileSync(path(`.espalier/${name}.json`)));
    const fresh = read();
    rmSync(path(".espalier"), { recursive: true });
    await refreshEditorFiles(path());
    writeFileSync(path(".espalier/config.schema.json"), "{}");
    await refreshEditorFiles(path());
    expect(read().map(String)).toEqual(fresh.map(String));
  });

  test("stay out of a project that does not refer to them", async () => {
    const path = userFolder({ "config.yml": "dataset_type: sft" });
    await refreshEditorFiles(path());
    expect(existsSync(path(".espalier"))).toBe(false);
  });
});
