import { existsSync, readFileSync, rmSync } from "node:fs";
import { InputError, type TransferProgress } from "espalier-rl";
import { afterEach, expect, test, vi } from "vitest";
import { isHubDataset, NotCachedError } from "../../../../packages/core/src/data/source.js";
import { MockDatasetHub } from "../../../support/mock-dataset-hub.js";
import { readData } from "../../../support/read-data.js";
import { userFolder } from "../../../support/user-folder.js";

afterEach(() => vi.unstubAllEnvs());

const parquet = (codec: string) =>
  readFileSync(new URL(`../../../fixtures/data/${codec}.parquet`, import.meta.url));
const FILES = {
  "README.md": `---
configs:
- config_name: main
  data_files:
  - {split: train, path: main/train-*}
  - {split: test, path: main/test*}
- config_name: other
  data_files: other.csv
---`,
  "main/train-00000-of-00002.parquet": parquet("snappy"),
  "main/train-00001-of-00002.parquet": parquet("zstd"),
  "main/test 1.jsonl": '{"id":"t"}',
  "other.csv": "id\no",
};
const TRAIN_IDS = [0, 1, 2, 3, 4, 0, 1, 2, 3, 4];

/** A Hub with one data set, an empty cache, and none of this machine's own settings. */
async function setUp(files: Record<string, string | Buffer> = FILES) {
  for (const name of Object.keys(process.env)) {
    if (/^(HF_|HUGGINGFACE_)|_proxy$/i.test(name)) vi.stubEnv(name, undefined);
  }
  const hub = await MockDatasetHub.start(files);
  const home = userFolder();
  vi.stubEnv("HF_HOME", home());
  vi.stubEnv("HF_ENDPOINT", hub.url);
  return { hub, cache: (name: string) => home(`hub/datasets--orchard--pears/${name}`) };
}

const ids = async (id: string, split?: string) => (await readData(id, { split })).fields.map(({ id }) => id);

test("listed names that would lead out of the cache are left out, also when the list is read again", async () => {
  const names = ["../up.jsonl", "/root.jsonl", "a/../../up.jsonl", "..\\up.jsonl", "a\0b.jsonl"];
  await setUp({ "rows.jsonl": '{"id":1}', ...Object.fromEntries(names.map((name) => [name, '{"id":2}'])) });
  expect([await ids("orchard/pears"), await ids("orchard/pears")]).toEqual([[1], [1]]);
});

test("a config's splits are read through a paged listing, also under the data set's old name", async () => {
  await setUp();
  expect(await ids("pears:main")).toEqual(TRAIN_IDS);
  expect(await ids("orchard/pears:main", "test+train[-6:-4]")).toEqual(["t", 4, 0]);
  expect(await ids("orchard/pears:other")).toEqual(["o"]);
});

test("a wrong or missing config or split lists those that there are", async () => {
  await setUp();
  await expect(ids("orchard/pears")).rejects.toThrow("several configs: main, other. Name one, as in");
  await expect(ids("orchard/pears:mian")).rejects.toThrow('no config "mian". It has main, other');
  await expect(ids("orchard/pears:main", "dev")).rejects.toThrow('no split "dev". It has train, test');
});

test("only the shards that a slice reaches are downloaded, and only once", async () => {
  const { hub, cache } = await setUp();
  const progress: TransferProgress[] = [];
  await readData("orchard/pears:main", { split: "train[:5]", onTransfer: (event) => progress.push(event) });
  await ids("orchard/pears:main", "train[:5]");
  expect(hub.requests.filter(({ storage }) => storage)).toHaveLength(1);
  expect(progress.at(-1)).toMatchObject({ doneBytes: parquet("snappy").length });
  const commit = readFileSync(cache("refs/main"), "utf8");
  expect(existsSync(cache(`snapshots/${commit}/main/train-00000-of-00002.parquet`))).toBe(true);
});

test("offline, the cache is used, and half a split does not pass for all of it", async () => {
  const { hub } = await setUp();
  await expect(readData("orchard/pears:main", { offline: true })).rejects.toBeInstanceOf(NotCachedError);
  expect(hub.requests).toEqual([]);
  await ids("orchard/pears:main", "train[:5]");
  hub.requests.length = 0;
  vi.stubEnv("HF_HUB_OFFLINE", "1");
  expect(await ids("orchard/pears:main", "train[:2]")).toEqual([0, 1]);
  await expect(ids("orchard/pears:main")).rejects.toThrow(
    /00001-of-00002.parquet .* not cached.*HF_HUB_OFFLINE/,
  );
  expect(hub.requests).toEqual([]);
});

test("in an outage, what this or another tool cached is used, with a warning", async () => {
  const { hub, cache } = await setUp();
  await ids("orchard/pears:main");
  rmSync(cache(".espalier-file-lists"), { recursive: true });
  hub.fail = () => [503];
  const { fields, warnings } = await readData("orchard/pears:main");
  expect(fields).toHaveLength(10);
  expect(warnings).toEqual([expect.stringMatching(/cached copy .* answered 503/)]);
});

test("a new commit is followed, unless the id names a revision", async () => {
  const { hub } = await setUp();
  const first = hub.push("main", { "a.jsonl": '{"id":1}' });
  expect(await ids("orchard/pears")).toEqual([1]);
  hub.push("main", { "a.jsonl": '{"id":2}' });
  expect(await ids("orchard/pears")).toEqual([2]);
  expect(await ids(`orchard/pears@${first}`)).toEqual([1]);
  await expect(ids("orchard/pears@v9")).rejects.toThrow("no revision v9");
});

test("a private data set needs the token, which goes to the Hub and nowhere else", async () => {
  const { hub } = await setUp();
  const elsewhere = await MockDatasetHub.start({});
  hub.token = "hf_secret";
  hub.linkOrigin = elsewhere.url;
  await expect(ids("pears:main")).rejects.toThrow(/no such file or folder, and the Hub .* 401.*HF_TOKEN/);
  vi.stubEnv("HF_TOKEN", hub.token);
  await expect(ids("orchard/plums")).rejects.toThrow(/answered 404.*Check the spelling/);
  expect(await ids("pears:main")).toEqual(TRAIN_IDS);
  expect(hub.requests.filter(({ storage }) => storage).map(({ token }) => token)).toEqual([
    undefined,
    undefined,
  ]);
  expect(elsewhere.requests).toEqual([]);
});

test("a gated data set, whose files are listed but refused, says how to get access", async () => {
  const { hub } = await setUp();
  hub.fail = (path) => (path.endsWith(".parquet") ? [403] : undefined);
  const reading = ids("orchard/pears:main");
  await expect(reading).rejects.toThrow(/answered 403.*get access/);
  await expect(reading).rejects.toBeInstanceOf(InputError);
});

test("a 429, a 5xx and dropped connections are outlasted", async () => {
  const { hub } = await setUp();
  const failures = new Map<RegExp, [number, Record<string, string>?]>([
    [/pears$/, [429, { ratelimit: '"api";r=0;t=1' }]],
    [/tree/, [502]],
    [/README/, [500]],
  ]);
  hub.fail = (path) => {
    const [pattern, failure] = [...failures].find(([route]) => route.test(path)) ?? [];
    if (pattern) failures.delete(pattern);
    return failure;
  };
  hub.bytesPerConnection = 4000;
  const { fields, warnings } = await readData("orchard/pears:main");
  expect(fields.map(({ id }) => id)).toEqual(TRAIN_IDS);
  expect(warnings).toEqual([expect.stringMatching(/Waiting 1 s .* 429/)]);
  expect(hub.requests.filter(({ storage }) => storage).at(-1)?.range).toBe("bytes=4000-");
});

test("a wait that is too long is an error that names it", async () => {
  const { hub } = await setUp();
  hub.fail = () => [429, { "retry-after": "3600" }];
  await expect(ids("orchard/pears:main")).rejects.toThrow("too many requests");
});

test("a download that is stopped leaves nothing that passes for the file", async () => {
  const { hub } = await setUp();
  const stop = new AbortController();
  hub.bytesPerConnection = 1000;
  const onTransfer = ({ doneBytes }: TransferProgress) => doneBytes > 0 && stop.abort(new Error("stopped"));
  await expect(readData("orchard/pears:main", { signal: stop.signal, onTransfer })).rejects.toThrow(
    "stopped",
  );
  await expect(readData("orchard/pears:main", { offline: true })).rejects.toBeInstanceOf(NotCachedError);
  hub.bytesPerConnection = Infinity;
  expect(await ids("orchard/pears:main")).toEqual(TRAIN_IDS);
});

test("a data set with a loading script comes from the Hub's Parquet copy", async () => {
  const { hub } = await setUp({ "pears.py": "", "urls.json": "{}" });
  await expect(ids("orchard/pears")).rejects.toThrow("no Parquet copy");
  hub.push("refs/convert/parquet", { "plain/partial-train/0000.parquet": parquet("gzip") });
  const { fields, warnings } = await readData("orchard/pears");
  expect(fields).toHaveLength(5);
  expect(warnings).toEqual([expect.stringContaining("partial")]);
  expect((await readData("orchard/pears", { offline: true })).fields).toEqual(fields);
});

test("a mistyped path is not taken for an id", async () => {
  const { hub } = await setUp();
  const from = userFolder({ "data/train.jsonl": "" })();
  const paths = ["data/trian", "dta/train.jsonl", "./a/b", "/a/b", "a/b/c", "train", "train.csv:x"];
  expect(paths.filter((path) => isHubDataset(path, from))).toEqual([]);
  expect(["gsm8k:main", "a/b", "data/b:", "a/b@v1:c.d"].filter((id) => !isHubDataset(id, from))).toEqual([]);
  await expect(ids("dta/train.jsonl")).rejects.toThrow(/no such file or folder\.$/);
  await expect(ids("gsm8k")).rejects.toThrow("owner/name, or id:config");
  expect(hub.requests).toEqual([]);
});
