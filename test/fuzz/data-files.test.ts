import { readFileSync } from "node:fs";
import { gzipSync } from "node:zlib";
import fc from "fast-check";
import { expect, test } from "vitest";
import { globMatcher } from "../../packages/core/src/data/datasets/glob.js";
import { loadTasks } from "../../packages/core/src/data/tasks.js";
import { decode } from "../../packages/core/src/images/decode.js";
import { checkImage } from "../../packages/core/src/images/file.js";
import { damagedBytes, damagedJson, replaceFile, unlessRefused } from "../support/damage.js";
import { fuzzing } from "../support/fuzz.js";
import { readContent, readData } from "../support/read-data.js";
import { userFolder } from "../support/user-folder.js";

const fixture = (name: string) => readFileSync(new URL(`../fixtures/${name}`, import.meta.url));
const PARQUET = ["plain", "snappy", "zstd", "gzip", "pages", "types"].map((name) =>
  fixture(`data/${name}.parquet`),
);

const ROW = {
  id: 1,
  messages: [
    { role: "user", content: [{ type: "text", text: "Café $x?" }, { type: "image" }] },
    { role: "assistant", tool_calls: [{ function: { name: "add", arguments: "{}" } }] },
  ],
  chosen: [{ role: "assistant", content: [{ type: "image_url", image_url: { url: "a.png" } }] }],
  images: [{ bytes: "/9j/", path: "b.png" }],
  variables: { x: 1 },
  tools: [{ name: "add" }],
  rewards: ["math"],
  metadata: { answer: "4" },
};
const JSON_LINES = `${JSON.stringify(ROW)}\n{"prompt": "b", "n": 12345678901234567890}\n`;
const CSV = 'sep=,\r\nprompt,answer,metadata\r\n"a, ""b""\nc",é,"{""k"": [1]}"\r\nd,4,\r\n';

/** Each file gives tasks, or an error that names it. */
async function readsOrRefuses(
  name: string,
  files: fc.Arbitrary<Buffer | string>,
  runs: number,
): Promise<void> {
  const path = userFolder()(name);
  const survives = fc.asyncProperty(files, async (content) => {
    replaceFile(path, content);
    const tasks = await unlessRefused(path, () => loadTasks(path));
    expect(tasks?.length ?? 1).toBeGreaterThan(0);
    expect(tasks?.length ?? 1).toBeLessThan(10_000);
  });
  await fc.assert(survives, fuzzing(runs));
}

test.each([
  ["rows.jsonl", [JSON_LINES]],
  ["rows.json", [JSON.stringify([ROW, ROW], null, 1), JSON.stringify({ data: [ROW] })]],
  ["rows.csv", [CSV, Buffer.from(`\uFEFF${CSV}`, "utf16le"), Buffer.from(CSV, "latin1")]],
  ["rows.tsv", ["Title\n\nprompt\tanswer\na b\t1\nc\t2\n"]],
  ["rows.gz", [gzipSync(JSON_LINES), gzipSync(CSV)]],
  ["rows.parquet", PARQUET],
])("damaged bytes of %s give tasks, or an error that names the file", (name, files) =>
  readsOrRefuses(name, damagedBytes(files.map((file) => Buffer.from(file))), 30),
);

test("a row with any values in its fields gives a task, or an error that names the file", () =>
  readsOrRefuses("row.jsonl", damagedJson(ROW, ["prompt", "docker_env", "image"]), 60));

test("any rows are read back from JSON Lines or an array, with or without gzip", async () => {
  const path = userFolder();
  const key = fc.oneof(fc.string({ unit: "binary" }), fc.constant("__proto__"));
  // An integer that a number might round is read as text, which `long` shows.
  const value = fc
    .jsonValue({ maxDepth: 3, stringUnit: "binary" })
    .filter((it) => !/(?<![.\d])\d{16}/.test(JSON.stringify(it)));
  const fields = fc.array(fc.tuple(key, value), {
    maxLength: 4,
  });
  const rows = fc.array(
    fields.map((entries) => ({ ...Object.fromEntries(entries), long: "12345678901234567890" })),
    { minLength: 1, maxLength: 3 },
  );
  const survives = fc.asyncProperty(rows, fc.boolean(), fc.boolean(), async (list, isArray, isPacked) => {
    const json = isArray
      ? JSON.stringify(list, null, 2)
      : list.map((row) => JSON.stringify(row)).join("\r\n");
    const text = json.replaceAll('"12345678901234567890"', "12345678901234567890");
    replaceFile(path("rows.json"), isPacked ? gzipSync(text) : text);
    const { fields, problems } = await readData(path("rows.json"));
    expect([JSON.stringify(fields), problems]).toEqual([JSON.stringify(list), []]);
  });
  await fc.assert(survives, fuzzing(25));
});

test("any text is read back from the quoted cells of a CSV or TSV file", async () => {
  const path = userFolder();
  const piece = fc.oneof(fc.constantFrom(...',;|\t\n"\\ '), fc.string({ unit: "grapheme", maxLength: 3 }));
  const cell = fc.string({ unit: piece, maxLength: 8 }).filter((text) => text.trim() !== "");
  const rows = fc.array(fc.record({ prompt: cell, answer: cell }), { minLength: 1, maxLength: 4 });
  const forms = fc.constantFrom(["rows.csv", ","], ["rows.csv", ";"], ["rows.tsv", "\t"]);
  const survives = fc.asyncProperty(rows, forms, async (list, [name, separator]) => {
    const lines = list.map((row) =>
      [row.prompt, row.answer].map((text) => `"${text.replaceAll('"', '""')}"`),
    );
    replaceFile(
      path(name),
      [["prompt", "answer"], ...lines].map((cells) => cells.join(separator)).join("\r\n"),
    );
    expect(await readData(path(name))).toMatchObject({ fields: list, problems: [] });
  });
  await fc.assert(survives, fuzzing(25));
});

test("a damaged card gives tasks, or an error that names its folder", async () => {
  const path = userFolder({ "a/train-0.jsonl": JSON_LINES, "a/test.jsonl": JSON_LINES });
  const data_files = [
    { split: "train", path: ["**/train-[0-9].*"] },
    { split: "test", path: "t?st*" },
  ];
  const configs = { configs: [{ config_name: "main", default: true, data_dir: "a", data_files }] };
  const card = (json: string) => `---\nconfigs: ${JSON.stringify(JSON.parse(json).configs)}\n---\n`;
  const cards = fc.oneof(
    damagedJson(configs).map(card),
    damagedBytes([Buffer.from(card(JSON.stringify(configs)))]),
  );
  const survives = fc.asyncProperty(cards, async (text) => {
    replaceFile(path("README.md"), text);
    const tasks = await unlessRefused(path(), () => loadTasks(path()));
    expect([undefined, 2, 4]).toContain(tasks?.length);
  });
  await fc.assert(survives, fuzzing(30));
});

test("a card's glob matches what the regular expression of the same meaning does", () => {
  const meanings = { a: "a", b: "b", "/": "/", "?": "[^/]", "[a-b]": "[ab]", "[!a]": "[^a]", "[b-a]": "[]" };
  const sources = new Map(Object.entries({ ...meanings, "*": "[^/]*", "**": ".*", "**/": "(?:.*/)?" }));
  const globs = fc.string({ unit: fc.constantFrom(...sources.keys()), maxLength: 5 });
  const paths = fc.array(fc.string({ unit: fc.constantFrom(..."ab/"), maxLength: 5 }), { minLength: 10 });
  const agrees = fc.property(globs, paths, (glob, names) => {
    const source = glob.replace(/\*\*\/?|\[.*?\]|./g, (token) => sources.get(token) ?? "");
    expect(names.filter(globMatcher(glob))).toEqual(
      names.filter((name) => new RegExp(`^${source}$`).test(name)),
    );
  });
  fc.assert(agrees, fuzzing(100));
  expect(globMatcher(`${"**a".repeat(40)}b`)("a".repeat(200))).toBe(false);
});

test("a table with a header of one long sentence, or a row of separators alone, is soon done with", async () => {
  expect((await readContent("long.csv", `${"a ".repeat(200_000)}a\n`)).fields).toEqual([]);
  const { problems } = await readContent("wide.csv", `prompt,answer\n${",".repeat(100_000)}\n`);
  expect(problems).toEqual([expect.stringContaining("more than 16384 cells")]);
});

test("a Parquet page with a run of a billion values is refused", async () => {
  const bytes = Buffer.from(PARQUET[0]);
  // The first column's levels, its indices' width, and then their first run.
  const run = bytes.indexOf(Buffer.from("500103", "hex")) + 3;
  bytes.write("feffffff07", run, "hex");
  const { problems } = await readContent("run.parquet", bytes);
  expect(problems).toEqual([expect.stringContaining("a page has a size that cannot be right")]);
});

test("a damaged image is refused, or decodes to the size that its header gives", async () => {
  const { cases }: { cases: { url: string }[] } = JSON.parse(String(fixture("images.json")));
  const images = damagedBytes(cases.map(({ url }) => Buffer.from(url.split(",")[1], "base64")));
  const survives = fc.asyncProperty(images, async (bytes) => {
    const raster = await unlessRefused("The image", async () =>
      decode(bytes, checkImage(bytes, { maxImagePixels: 2 ** 20 })),
    );
    if (raster) expect(raster.data.length).toBe(3 * raster.width * raster.height);
  });
  await fc.assert(survives, fuzzing(100));
});
