import { symlinkSync, writeFileSync } from "node:fs";
import { Registry, type Tool, type ToolContext } from "espalier-rl";
import fc from "fast-check";
import { describe, expect, it, onTestFinished } from "vitest";
import { passagesOf } from "../../packages/agents/src/search/folder/passages.js";
import { userFolder } from "../support/user-folder.js";

/** Checks the tool as a run would, and searches with a new instance each time, as episodes do. */
async function library(options: Record<string, unknown>) {
  const registry = new Registry({ options: { search: options } });
  onTestFinished(() => registry.dispose());
  const create = (): Promise<Tool> => registry.create("tool", "search");
  const warnings: string[] = [];
  await (await create()).checkTasks?.([], { offline: false, warn: (text) => void warnings.push(text) });
  return { warnings, search: async (query: string) => (await create()).call({ query }, {} as ToolContext) };
}

describe("the search tool", () => {
  it("ranks passages, and breaks ties by name", async () => {
    const path = userFolder({
      "b.txt": "The ferry leaves at noon.",
      "a.txt": "The ferry leaves at dawn.",
      "sub/c.md": "Lighthouses guide the ferry.",
    });
    const { search } = await library({ path: path(), results: 2 });
    expect(await search("leaves")).toBe(
      "[1] a.txt\nThe ferry leaves at dawn.\n\n[2] b.txt\nThe ferry leaves at noon.",
    );
    expect(await search("ferry LIGHTHOUSE?")).toMatch(/^\[1\] sub\/c\.md/);
    expect(await search("zeppelin")).toMatch(/^No results/);
    expect(await search("")).toMatch(/^No results/);
  });

  it("indexes once for a run, and again for the next", async () => {
    const path = userFolder({ "a.txt": "otter" });
    const first = await library({ path: path() });
    writeFileSync(path("a.txt"), "heron");
    expect(await first.search("otter")).toContain("otter");
    expect(await (await library({ path: path() })).search("heron")).toContain("heron");
  });

  const text = "Zoë’s café\r\nopens";
  it.each([
    ["UTF-8 with a mark", Buffer.from(`\ufeff${text}`)],
    ["decomposed accents", Buffer.from(text.normalize("NFD"))],
    ["UTF-16", Buffer.from(`\ufeff${text}`, "utf16le")],
    ["big-endian UTF-16", Buffer.from(`\ufeff${text}`, "utf16le").swap16()],
    ["Windows-1252", Buffer.from(text.replace("’", "\x92"), "latin1")],
  ])("reads %s", async (_, bytes) => {
    const { search } = await library({ path: userFolder({ "a.txt": bytes })() });
    expect(await search("cafe")).toBe("[1] a.txt\nZoë’s café\nopens");
  });

  it("finds words in scripts that have no spaces", async () => {
    const { search } = await library({
      path: userFolder({ a: "京都は古い都です", b: "東京は大きい都市です" })(),
    });
    expect(await search("東京")).toMatch(/^\[1\] b/);
  });

  it("leaves out what is hidden, binary, huge or outside, and says so", async () => {
    const path = userFolder({
      "outside.txt": "otter outside",
      "docs/.env": "otter hidden",
      "docs/a.txt": "otter",
      "docs/big.txt": "otter ".repeat(100),
      "docs/c.png": "otter\0",
    });
    symlinkSync(path("outside.txt"), path("docs/link.txt"));
    symlinkSync(path("docs"), path("docs/loop"));
    const { search, warnings } = await library({ path: path("docs"), maxFileBytes: 100 });
    expect(await search("otter")).toBe("[1] a.txt\notter");
    expect(warnings).toEqual([
      "The search leaves out big.txt (larger than search.maxFileBytes), c.png (not text), " +
        "link.txt (a link out of the folder).",
    ]);
  });

  it("refuses a folder that it cannot use", async () => {
    const path = userFolder({ "pdf/a.pdf": "%PDF-1.4", "text/a.txt": "otter" });
    await expect(library({})).rejects.toThrow("--search-path DIR");
    await expect(library({ path: path("none") })).rejects.toThrow("no such file or folder");
    await expect(library({ path: path("pdf") })).rejects.toThrow(/no text files.*a\.pdf \(not text\)/);
    await expect(library({ path: path("text"), maxTotalBytes: 2 })).rejects.toThrow("search.maxTotalBytes");
  });

  it("cuts passages at the best break, and loses nothing", () => {
    expect(passagesOf("One is here.\n\nTwo. Three is longer. Four is it.", 24)).toEqual([
      "One is here.",
      "Two. Three is longer.",
      "Four is it.",
    ]);
    const unit = fc.constantFrom("a", "😀", " ", ". ", "\n", "\n\n");
    const property = fc.property(fc.string({ unit, size: "medium" }), (whole) => {
      const passages = passagesOf(whole, 20);
      expect(passages.join("").replace(/\s/g, "")).toBe(whole.replace(/\s/g, ""));
      expect(passages.filter((passage) => passage.length > 20 || /\p{Cs}/u.test(passage))).toEqual([]);
    });
    fc.assert(property, { seed: 1 });
  });
});
