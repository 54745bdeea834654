import {
  existsSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  rmSync,
  truncateSync,
  writeFileSync,
} from "node:fs";
import { createServer } from "node:http";
import { connect } from "node:net";
import { join } from "node:path";
import { InputError, type TransferProgress } from "espalier-rl";
import { afterEach, expect, test, vi } from "vitest";
import { newAdapter } from "../../../packages/core/src/model/lora/adapter.js";
import { openRoleAdapter } from "../../../packages/core/src/model/open.js";
import { listen, MockHub, sendRange } from "../../support/mock-hub.js";
import {
  copyFixture,
  fixtureFolder,
  fixturePath,
  open,
  readAdapter,
  readWeights,
  scratchFolder,
} from "../../support/model-fixtures.js";

afterEach(() => vi.unstubAllEnvs());

/** A Hub with one model, an empty cache, and none of this machine's own settings. */
async function setUp(folder = fixtureFolder("qwen2")) {
  for (const name of Object.keys(process.env)) {
    if (/^(HF_|HUGGINGFACE_)|_proxy$/i.test(name)) vi.stubEnv(name, undefined);
  }
  const hub = await MockHub.start(folder);
  const home = scratchFolder();
  vi.stubEnv("HF_HOME", home);
  vi.stubEnv("HF_ENDPOINT", `${hub.url}/`);
  const cache = join(home, "hub", "models--orchard--pear");
  return {
    hub,
    home,
    cache,
    weightsPath: join(cache, "snapshots", hub.commit, "model.safetensors"),
    load: async (options?: Parameters<typeof open>[1]) => readWeights(await open(hub.repository, options)),
    expected: async () => readWeights(await open(folder)),
    weightRequests: () => hub.requests.filter(({ path }) => path.endsWith(".safetensors")),
  };
}

test("a model lands in the standard cache, and is not downloaded twice", async () => {
  const { hub, cache, weightsPath, load, expected } = await setUp();
  expect(await load()).toEqual(await expected());
  expect(readFileSync(join(cache, "refs", "main"), "utf8")).toBe(hub.commit);
  expect(readlinkSync(weightsPath)).toMatch(/^\.\.\/\.\.\/blobs\/[0-9a-f]{64}$/);
  hub.requests.length = 0;
  await load();
  expect(hub.requests.map(({ path }) => path)).toEqual(["/api/models/orchard/pear/revision/main"]);
});

test("progress counts bytes across all shards", async () => {
  const { hub, load, expected } = await setUp(fixtureFolder("llama-bf16-sharded"));
  const reports: TransferProgress[] = [];
  expect(await load({ onProgress: (progress) => reports.push(progress) })).toEqual(await expected());
  const shards = [...hub.files].filter(([name]) => name.endsWith(".safetensors"));
  const total = shards.reduce((sum, [, content]) => sum + content.length, 0);
  const done = reports.map(({ doneBytes }) => doneBytes);
  expect(done).toEqual(done.toSorted((a, b) => a - b));
  expect([done[0], done.at(-1)]).toEqual([0, total]);
  expect(reports.every(({ totalBytes }) => totalBytes === total)).toBe(true);
});

test("opening a model, or refusing its architecture, fetches no weights", async () => {
  const { hub, weightRequests } = await setUp();
  await open(hub.repository);
  expect(weightRequests()).toEqual([]);
  const other = await setUp(copyFixture("qwen2", { model_type: "mamba" }));
  await expect(other.load()).rejects.toThrow('"mamba"');
  expect(other.weightRequests()).toEqual([]);
});

test("the token opens a private model, and goes to no other origin", async () => {
  const { hub, home, load } = await setUp();
  hub.token = "hf_right";
  await expect(load()).rejects.toThrow(/answered 401.*HF_TOKEN/);
  writeFileSync(join(home, "token"), "hf_right\n");
  await open(hub.repository);
  writeFileSync(join(home, "token"), "hf_stale\n");
  vi.stubEnv("HF_TOKEN", "hf_right");
  await load();
  expect(hub.requests.filter(({ storage }) => storage).map(({ token }) => token)).toEqual([undefined]);
});

test("a malformed token is refused without being printed", async () => {
  const { load } = await setUp();
  vi.stubEnv("HF_TOKEN", "hf_sec\nret");
  await expect(load()).rejects.toThrow(/^HF_TOKEN holds a character that no token has. Copy it again.$/);
});

test("a name that is neither a folder nor on the Hub is reported as both", async () => {
  await setUp();
  const opening = open("outputs/modle");
  await expect(opening).rejects.toThrow(InputError);
  await expect(opening).rejects.toThrow(/folder outputs\/modle does not exist, and the Hub gives no model/);
});

test.each(["drop", 503] as const)(
  "a cached model loads during the outage %s, and no other does",
  async (outage) => {
    const { hub, load, expected } = await setUp();
    hub.outage = outage;
    await expect(load()).rejects.toThrow(/cannot be downloaded: .*127\.0\.0\.1/);
    hub.outage = undefined;
    await load();
    hub.outage = outage;
    expect(await load()).toEqual(await expected());
    expect(await (await open(hub.repository)).files.readText("generation_config.json")).toContain(
      "eos_token_id",
    );
  },
);

test("HF_HUB_OFFLINE sends no request", async () => {
  const { hub, load, expected } = await setUp();
  await load();
  hub.requests.length = 0;
  vi.stubEnv("HF_HUB_OFFLINE", "1");
  expect(await load()).toEqual(await expected());
  await expect(open("orchard/apple")).rejects.toThrow("unset HF_HUB_OFFLINE");
  expect(hub.requests).toEqual([]);
});

test("a download goes on from where each connection dropped", async () => {
  const { hub, load, expected } = await setUp();
  hub.sendWeights = (content, request, response) => sendRange(content, request, response, 25_000);
  expect(await load()).toEqual(await expected());
  expect(hub.requests.filter(({ storage, range }) => storage && range).length).toBeGreaterThan(3);
});

test("a server that ignores the range still gives the right file", async () => {
  const { hub, load, expected } = await setUp();
  hub.sendWeights = (content, request, response) => {
    if (request.headers.range) response.end(content);
    else sendRange(content, request, response, 25_000);
  };
  expect(await load()).toEqual(await expected());
});

test.each([
  ["ends early", (content: Buffer) => content.subarray(0, 1000), "closed after 1000"],
  ["is damaged", (content: Buffer) => Buffer.from(content).fill(1, 9000, 9001), "checksum"],
])("a download that %s leaves nothing that looks whole", async (_, spoil, cause) => {
  const { hub, cache, weightsPath, load, expected } = await setUp();
  await open(hub.repository);
  const blobs = readdirSync(join(cache, "blobs"));
  hub.sendWeights = (content, _request, response) => response.end(spoil(content));
  await expect(load()).rejects.toThrow(new RegExp(`Cannot download model.safetensors.*${cause}`));
  expect(existsSync(weightsPath)).toBe(false);
  expect(readdirSync(join(cache, "blobs"))).toEqual(blobs);
  hub.sendWeights = undefined;
  expect(await load()).toEqual(await expected());
});

test("aborting a download of a newer commit keeps the older one usable offline", async () => {
  const { hub, load, expected } = await setUp();
  await load();
  hub.commit = "b".repeat(40);
  hub.files.set("model.safetensors", Buffer.alloc(50_000));
  hub.sendWeights = (content, _request, response) => response.write(content.subarray(0, 1000));
  const controller = new AbortController();
  const onProgress = ({ doneBytes }: TransferProgress) =>
    doneBytes > 0 && controller.abort(new Error("Ctrl-C"));
  await expect(load({ signal: controller.signal, onProgress })).rejects.toThrow(/^Ctrl-C$/);
  hub.outage = "drop";
  expect(await load()).toEqual(await expected());
});

test("deleting a truncated cached file, as its error advises, mends it", async () => {
  const { weightsPath, load, expected } = await setUp();
  await load();
  truncateSync(weightsPath, 9000);
  await expect(load()).rejects.toThrow(`${weightsPath} is truncated`);
  rmSync(weightsPath);
  expect(await load()).toEqual(await expected());
});

test("two loads at once both get whole weights", async () => {
  const { load, expected } = await setUp();
  expect(await Promise.all([load(), load()])).toEqual([await expected(), await expected()]);
});

test("a commit that is not a hash names no folder", async () => {
  const { hub, home, load } = await setUp();
  hub.commit = "../../outside";
  await expect(load()).rejects.toThrow("names no commit");
  expect(readdirSync(home)).toEqual([]);
});

test("requests go through HTTP_PROXY, unless NO_PROXY exempts the host", async () => {
  const { hub, load, expected } = await setUp();
  const tunnels: string[] = [];
  const proxy = createServer().on("connect", (request, client) => {
    tunnels.push(`http://${request.url}`);
    const server = connect(Number(new URL(`http://${request.url}`).port), "127.0.0.1");
    client.write("HTTP/1.1 200 OK\r\n\r\n");
    client.on("error", () => server.destroy()).pipe(server);
    server.on("error", () => client.destroy()).pipe(client);
  });
  vi.stubEnv("HTTP_PROXY", await listen(proxy));
  vi.stubEnv("NO_PROXY", "127.0.0.1");
  await open(hub.repository);
  expect(tunnels).toEqual([]);
  vi.stubEnv("NO_PROXY", undefined);
  expect(await load()).toEqual(await expected());
  expect(tunnels).toContain(hub.url);
});

test("a Hub adapter and its role's are downloaded, and then load from the cache", async () => {
  const folder = fixturePath("adapters/llama");
  const { hub } = await setUp(folder);
  for (const [name, content] of [...hub.files]) hub.files.set(`judge/${name}`, content);
  const expected = await readAdapter((await open(folder)).adapter);
  for (const offline of ["0", "1"]) {
    vi.stubEnv("HF_HUB_OFFLINE", offline);
    const source = await open(hub.repository, { baseCkpt: fixtureFolder("llama") });
    expect(await readAdapter(source.adapter)).toEqual(expected);
    expect(await readAdapter(await openRoleAdapter(hub.repository, "judge", source))).toEqual(expected);
    expect(await openRoleAdapter(hub.repository, "solver", source)).toBeUndefined();
  }
});

test("a Hub adapter cannot name a folder on this machine as its base", async () => {
  const { hub } = await setUp(fixturePath("adapters/llama"));
  const config = JSON.parse(String(hub.files.get("adapter_config.json")));
  const named = { ...config, base_model_name_or_path: fixtureFolder("llama") };
  hub.files.set("adapter_config.json", Buffer.from(JSON.stringify(named)));
  await expect(open(hub.repository)).rejects.toThrow(/on its author's machine.*--base-ckpt/);
});

test("a Hub adapter's base is on the Hub, though a folder here has the same name", async () => {
  const { hub } = await setUp(fixturePath("adapters/llama"));
  const config = JSON.parse(String(hub.files.get("adapter_config.json")));
  // A folder, as seen from the checkout.
  const named = { ...config, base_model_name_or_path: "test/fixtures" };
  hub.files.set("adapter_config.json", Buffer.from(JSON.stringify(named)));
  await expect(open(hub.repository)).rejects.toThrow("the Hub gives no model of that name");
});

test.each(["../a.safetensors", "/a.safetensors", "a\\..\\..\\a.safetensors"])(
  "a shard that the Hub lists as %s is never fetched",
  async (name) => {
    const { hub, load, weightRequests } = await setUp(fixtureFolder("llama-bf16-sharded"));
    hub.files.set(name, Buffer.from("weights"));
    hub.files.set("model.safetensors.index.json", Buffer.from(JSON.stringify({ weight_map: { a: name } })));
    await expect(load()).rejects.toThrow("A shard must be a .safetensors file in the model's own folder");
    expect(weightRequests()).toEqual([]);
  },
);

test("an adapter names a Hub base by its id, even when that came from the cache", async () => {
  const { hub, load } = await setUp();
  await load();
  vi.stubEnv("HF_HUB_OFFLINE", "1");
  const adapter = newAdapter(await open(hub.repository), { rank: 1, key: [0, 0] });
  const folder = scratchFolder();
  await adapter.write(folder, { dtype: "float32", read: (await adapter.openWeights()).read });
  expect((await open(folder)).files.name).toBe(hub.repository);
});
