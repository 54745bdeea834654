import { join } from "node:path";
import { expect, test } from "vitest";
import { ROOT, readPage } from "../support/doc-pages.js";
import { publicExports } from "../support/public-exports.js";

const PAGE = "docs/exports.md";
const exports = publicExports().sort((a, b) => a.name.localeCompare(b.name, "en"));

test("every export has a line of TSDoc", () => {
  expect(exports.filter(({ summary }) => summary === "").map(({ name }) => name)).toEqual([]);
});

test(`the lists in ${PAGE} are current`, async () => {
  const link = ({ name, file }) => `[\`${name}\`](../${file})`;
  const firstSentence = (text: string) =>
    text
      .replace(/\s+/g, " ")
      .split(/(?<=\.) (?=[A-Z`])/)[0]
      .replaceAll("|", "\\|");
  const rows = exports
    .filter(({ isValue }) => isValue)
    .map((each) => `| ${link(each)} | ${firstSentence(each.summary)} |\n`);
  const types = exports.filter(({ isValue }) => !isValue).map(({ name }) => `\`${name}\``);
  const page = readPage(PAGE);
  const prose = page.slice(0, page.indexOf("-->\n") + "-->\n".length);
  const lists = `\n## Functions and classes\n\n| Name | Is |\n| --- | --- |\n${rows.join("")}\n## Types\n\n${types.join(", ")}\n`;
  await expect(prose + lists).toMatchFileSnapshot(join(ROOT, PAGE));
});
