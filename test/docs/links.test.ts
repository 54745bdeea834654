import { existsSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { buildProgram, commands } from "../../packages/cli/src/program.js";
import { codeBlocks, foldersIn, PAGES, ROOT, readPage } from "../support/doc-pages.js";

const prose = (page: string) => readPage(page).replace(/^ *```.*?^ *```/gms, "");

/** The ids that GitHub gives a page's headings. */
const anchorsOf = (page: string) =>
  Array.from(prose(page).matchAll(/^#+ (.*)/gm), ([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\p{L}\p{N} _-]/gu, "")
      .replaceAll(" ", "-"),
  );

test("every link within the repository leads to a file, and to a heading if it names one", () => {
  const links = PAGES.flatMap((page) =>
    Array.from(prose(page).matchAll(/\]\((?!\w+:)([^)#\s]*)(?:#([^)]+))?\)/g), ([, path, anchor]) => ({
      page,
      target: path ? join(dirname(page), path) : page,
      anchor,
    })),
  );
  expect(links.length).toBeGreaterThan(300);
  const broken = links.filter(
    ({ target, anchor }) =>
      !existsSync(join(ROOT, target)) || (anchor && !anchorsOf(target).includes(anchor)),
  );
  expect(broken).toEqual([]);
});

test("the README links to every page of the docs, and the examples' index to every example", () => {
  const pages = PAGES.filter((page) => page.startsWith("docs/"));
  expect(pages.filter((page) => !readPage("README.md").includes(`](${page}`))).toEqual([]);
  const index = readPage("examples/README.md");
  expect(foldersIn("examples").filter((folder) => !index.includes(`](${folder.split("/")[1]})`))).toEqual([]);
});

test("the command line's page lists every command", () => {
  const [, table] = readPage("docs/cli.md").split("\n\n");
  const unlisted = Object.keys(commands).filter(
    (name) => !new RegExp(`\`(espalier )?${name}\\b`).test(table),
  );
  expect(unlisted).toEqual([]);
});

test("a command in the docs has only flags that exist, or that its page's own plugin adds", async () => {
  const ofPlugins = ["--rank-clip-eps"];
  const lines = PAGES.flatMap((page) =>
    codeBlocks(page, "sh").flatMap(({ code }) =>
      code.replaceAll("\\\n", " ").replace(/#.*/g, "").split("\n"),
    ),
  );
  for (const name of Object.keys(commands)) {
    const { options } = (await buildProgram([name], {} as never)).commands.find(
      (each) => each.name() === name,
    );
    const known = [...options.map(({ long }) => long), "--help", ...ofPlugins];
    const used = lines.flatMap(
      (line) => line.split(`espalier ${name} `)[1]?.match(/(?<= |^)--[\w+-]+/g) ?? [],
    );
    expect(
      used.filter((flag) => !known.includes(flag)),
      name,
    ).toEqual([]);
  }
});
