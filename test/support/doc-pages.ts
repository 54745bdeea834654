import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

export const ROOT = fileURLToPath(new URL("../..", import.meta.url));

/** The folders in one of the repository's, such as each example's. */
export const foldersIn = (parent: string) =>
  readdirSync(join(ROOT, parent), { withFileTypes: true })
    .filter((entry) => entry.isDirectory())
    .map(({ name }) => `${parent}/${name}`);

/** Every page that a user or a contributor reads, as a path from the root. */
export const PAGES = [
  ...["", "docs"].flatMap((folder) =>
    readdirSync(join(ROOT, folder))
      .filter((name) => name.endsWith(".md"))
      .map((name) => join(folder, name)),
  ),
  ...[...foldersIn("examples"), ...foldersIn("templates")].map((folder) => `${folder}/README.md`),
];

export const readPage = (page: string) => readFileSync(join(ROOT, page), "utf8");

/** A page's fenced blocks in one language, each with the line on which its code starts. */
export function codeBlocks(page: string, language: string) {
  const text = readPage(page);
  return Array.from(text.matchAll(new RegExp(`^ *\`\`\`${language}\\n(.*?)^ *\`\`\``, "gms")), (match) => ({
    code: match[1],
    line: text.slice(0, match.index).split("\n").length + 1,
  }));
}
