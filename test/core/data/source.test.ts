import { readFileSync, symlinkSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { gzipSync } from "node:zlib";
import { describe, expect, it } from "vitest";
import { readContent, readData } from "../../support/read-data.js";
import { userFolder } from "../../support/user-folder.js";

const fixture = (name: string) => fileURLToPath(new URL(`../../fixtures/data/${name}`, import.meta.url));
const oracle: {
  sizes: { train: number; test: number };
  slices: Record<string, [number, number][]>;
  layouts: {
    names: string[];
    card: string | null;
    config: string | null;
    splits: Record<string, string[]>;
  }[];
} = JSON.parse(readFileSync(fixture("datasets.json"), "utf8"));
const range = (from: number, to: number) => Array.from({ length: to - from }, (_, index) => from + index);
const jsonLines = (values: unknown[]) => values.map((n) => `${JSON.stringify({ n })}\n`).join("");
const values = async (path: string, split?: string) =>
  (await readData(path, { split })).fields.map(({ n }) => n);

describe("a split", () => {
  const folder = () =>
    userFolder({
      "train-0.jsonl": jsonLines(range(0, 7)),
      "train-1.jsonl": jsonLines(range(7, oracle.sizes.train)),
      "test.jsonl": jsonLines(range(1000, 1000 + oracle.sizes.test)),
    });

  it.each(Object.entries(oracle.slices))("%s has the rows that datasets gives", async (split, runs) => {
    expect(await values(folder()(), split)).toEqual(runs.flatMap(([from, to]) => range(from, to)));
  });

  it("of one file is train, the one in its name, or unnamed", async () => {
    const file = folder()("test.jsonl");
    for (const split of ["train[:1]", "test[:1]", "[:1]"]) expect(await values(file, split)).toEqual([1000]);
  });

  it.each([
    ["train[1]", "cannot be read"],
    ["train[:0.5%]", "cannot be read"],
    ["train+", "cannot be read"],
    ["train[:101%]", "past 100"],
    ["train[5:2]", "takes no rows"],
    ["test[10:]", /takes no rows .* has 10/],
    ["test[:1%]", /takes no rows .* has 10/],
    ["dev", "It has train, test"],
  ])("%s is refused", async (split, message) => {
    await expect(values(folder()(), split)).rejects.toThrow(message);
  });

  it("reports a bad row once, and only if the slice depends on it", async () => {
    const problems = async (split: string) =>
      (await readContent("d.jsonl", "{}\n{}\n{x}\n{}", { split })).problems;
    expect(await problems("train[:2]")).toEqual([]);
    expect(await problems("train[-1:]")).toHaveLength(1);
  });
});

describe("a folder", () => {
  it.each(oracle.layouts)(
    "of $names has the splits that datasets finds",
    async ({ names, card, config, splits }) => {
      const files = Object.fromEntries(names.map((name) => [`${name}.jsonl`, jsonLines([name])]));
      const path = userFolder({ ...files, "README.md": card ?? "" })() + (config ? `:${config}` : "");
      for (const [split, expected] of Object.entries(splits))
        expect(await values(path, split)).toEqual(expected);
      const refusal = String(await values(path, "none").catch(String));
      expect(/It has (.*)\.$/.exec(refusal)?.[1].split(", ").sort()).toEqual(Object.keys(splits).sort());
    },
  );

  it("may mix formats and hold links, and says which files it leaves out", async () => {
    const at = userFolder({
      "Train-a.CSV": "n\n1",
      "train-b.json.gz": gzipSync('[{"n":2}]'),
      "more.tsv": "n\n3",
    });
    symlinkSync(at(), at("again"));
    const { fields, warnings } = await readData(at());
    expect(fields).toEqual([{ n: "1" }, { n: 2 }]);
    expect(warnings).toEqual([expect.stringContaining("more.tsv is not read")]);
  });

  it("with no file named for training trains on those that are named for no split", async () => {
    const at = userFolder({ "tasks.jsonl": jsonLines([1]), "val.jsonl": jsonLines([2]) });
    expect([await values(at()), await values(at(), "validation")]).toEqual([[1], [2]]);
  });

  it("is refused if it is empty or missing, or if the rows to use are unclear", async () => {
    const at = userFolder({
      "e/a.md": "",
      "c/a.csv": "",
      "c/a.jsonl": "",
      "s/test.csv": "",
      "s/dev.csv": "",
    });
    await expect(values(at("e"))).rejects.toThrow("has no .jsonl");
    await expect(values(at("none"))).rejects.toThrow("no such file");
    await expect(values(at("c"))).rejects.toThrow("a.csv and a.jsonl");
    await expect(values(at("s"))).rejects.toThrow("It has validation, test. Name one with --split");
  });
});

describe("Parquet", () => {
  it.each(["snappy", "zstd", "gzip", "lz4"])(
    "in %s gives nested rows across row groups, without nulls",
    async (codec) => {
      const call = { type: "function", function: { name: "add", arguments: '{"a": 1}' } };
      const turns = [
        { role: "assistant", tool_calls: [call] },
        { role: "tool", content: "2" },
      ];
      const { fields, lines } = await readData(fixture(`${codec}.parquet`));
      expect(lines).toEqual([1, 2, 3, 4, 5]);
      expect(fields).toStrictEqual(
        range(0, 5).map((id) => ({
          id,
          messages: [{ role: "user", content: `Café ${id}?` }, ...(id % 2 ? turns : [])],
          ...(id > 0 && { rewards: ["math"] }),
          answer: `00${id}`,
        })),
      );
    },
  );

  it("reads a row group of many pages, in several batches", async () => {
    const rows = range(0, 1100).map((n) => ({
      prompt: `p${n}`,
      ...(n % 5 && { lists: Array(n % 4).fill(n % 7) }),
    }));
    expect((await readData(fixture("pages.parquet"))).fields).toEqual(rows);
  });

  it("gives every type as JSON would hold it, and loses no digit", async () => {
    expect((await readData(fixture("types.parquet"))).tasks()[0].metadata).toStrictEqual({
      small: -7,
      large: "9223372036854775807",
      lists: [[1, null], [], ["1152921504606846976"]],
      price: 12.3,
      flag: false,
      day: "2024-02-01",
      time: "2024-02-01T03:04:05.000Z",
      bytes: "/wA=",
      label: "easy",
      counts: { a: 1 },
      level: 2,
    });
  });

  it("is held to the limit of a row's size", async () => {
    const { lines, problems } = await readData(fixture("snappy.parquet"), { maxRowBytes: 40 });
    expect([lines, problems.length]).toEqual([[1, 3, 5], 2]);
  });
});

it.each<[string, string | Uint8Array, RegExp]>([
  ["d.parquet", readFileSync(fixture("snappy.parquet")).subarray(0, 3000), /as Parquet.*cut short/],
  ["d.parquet", "version https://git-lfs.github.com/spec/v1\n", /git lfs pull/],
  ["d.parquet.gz", gzipSync("PAR1"), /Parquet inside gzip/],
  ["d.jsonl.gz", gzipSync(jsonLines(range(0, 50))).subarray(0, -12), /gzip data is damaged or cut short/],
  ["d.xlsx", "PK\x03\x04", /spreadsheet.*CSV UTF-8/],
  ["d.csv", "<!DOCTYPE html>", /web page/],
  ["d.txt", "Once upon\na time\n", /not JSON Lines, JSON or Parquet/],
])("a file %s that cannot be read is named with the cause", async (name, content, message) => {
  expect((await readContent(name, content)).problems).toEqual([expect.stringMatching(message)]);
  await expect(readContent(name, content, { onProblem: undefined })).rejects.toThrow(message);
});
