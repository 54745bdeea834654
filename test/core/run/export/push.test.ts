import { existsSync, mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { inspect } from "node:util";
import { type ExportConfig, exportRun, InputError, train } from "espalier-rl";
import { afterAll, beforeEach, expect, test, vi } from "vitest";
import { definition } from "../../../../packages/cli/src/commands/export.js";
import { runCommand } from "../../../support/command.js";
import { MockUploadHub } from "../../../support/mock-upload-hub.js";
import { logIn, withoutCredentials } from "../../../support/profiles.js";
import { smallRun } from "../../../support/small-run.js";
import { userFolder } from "../../../support/user-folder.js";
import { watch } from "../../../support/watch.js";

const run = mkdtempSync(join(tmpdir(), "espalier-pushed-"));
afterAll(() => rmSync(run, { recursive: true }));

let hub: MockUploadHub;
let path: ReturnType<typeof userFolder>;
beforeEach(async () => {
  withoutCredentials();
  hub = await MockUploadHub.start();
  path = userFolder();
  vi.stubEnv("HF_ENDPOINT", hub.url);
  await logIn("hf_alice_writes");
  if (existsSync(join(run, "model"))) return;
  await train({ ...smallRun().config, savePath: run, maxSteps: 1, loraRank: 2 }, watch());
});

const uploads = () => hub.requests.filter(({ storage }) => storage);

test.each([Infinity, 3000])(
  "a new private repository gets the folder, in parts of %d bytes",
  async (size) => {
    hub.partBytes = size;
    const events: unknown[] = [];
    const hooks = { ...watch(), onProgress: (event: unknown) => events.push(event) };
    const { pushed } = await exportRun({ run, output: path("out"), push: "pear" }, hooks);
    const commit = "1".padStart(40, "0");
    expect(pushed).toEqual({ repository: "alice/pear", url: `${hub.url}/alice/pear`, commit, private: true });

    const repository = hub.repositories.get("alice/pear");
    expect(repository).toMatchObject({ private: true, commits: [expect.stringContaining("step 1")] });
    const files = readdirSync(path("out")).map((name) => [name, readFileSync(path(`out/${name}`))] as const);
    for (const [name, content] of files)
      expect(repository?.files.get(name)?.equals(content), name).toBe(true);
    expect(uploads().length > 1).toBe(size < Infinity);
    const totalBytes = files.reduce((sum, [, content]) => sum + content.length, 0);
    expect(events.at(-1)).toMatchObject({ kind: "transfer", doneBytes: totalBytes, totalBytes });
  },
);

test("with no folder to write, it leaves none, and replaces only the files of the earlier model", async () => {
  vi.stubEnv("TMPDIR", path());
  vi.stubEnv("HF_TOKEN", "bob-of-a-mirror");
  const config = { run, push: "bob/pear", public: true };
  expect((await runCommand(definition, config)).text).toContain(`step 1 to ${hub.url}/bob/pear (public)`);
  const files = hub.repositories.get("bob/pear")?.files;
  files?.set("LICENSE", Buffer.from("Mine"));
  const { warnings } = await runCommand(definition, { ...config, merged: true });
  expect(warnings).toEqual([expect.stringContaining("adapter_config.json, adapter_model.safetensors")]);
  expect([...(files?.keys() ?? [])]).toEqual(expect.arrayContaining(["LICENSE", "model.safetensors"]));
  expect(files?.has("adapter_config.json")).toBe(false);
  expect(readdirSync(path())).toEqual([]);
});

test.each<[Partial<ExportConfig>, Record<string, string>, RegExp]>([
  [{ push: "a/b/c" }, {}, /must be NAME or OWNER\/NAME/],
  [{ push: "alice/.." }, {}, /must be NAME or OWNER\/NAME/],
  [{ push: undefined, public: true }, {}, /public is for the Hub/],
  [{ checkpoint: 9 }, {}, /no checkpoint of step 9/],
  [{}, { XDG_CONFIG_HOME: join(run, "none") }, /without a Hub token. Run espalier login/],
  [{}, { HF_HUB_OFFLINE: "1" }, /HF_HUB_OFFLINE/],
  [{}, { HF_TOKEN: "hf_revoked" }, /answered 401 \(Invalid credentials: \[hidden]\)/],
  [{}, { HF_TOKEN: "hf_alice_reads" }, /token of alice can only read/],
  [{ push: "bob/new" }, {}, /answered 403 \(You don't have the rights/],
  [{ push: "bob/open", public: true }, {}, /answered 403 \(Forbidden/],
  [{ push: "alice/open" }, {}, /alice\/open exists and is public. Add public/],
])("%j with %j is refused before anything is written", async (config, env, message) => {
  for (const name of ["alice/open", "bob/open"]) hub.create(name, false);
  for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value);
  const exported = exportRun({ run, output: path("out"), push: "pear", ...config }, watch());
  await expect(exported).rejects.toThrow(message);
  await expect(exported).rejects.toBeInstanceOf(InputError);
  expect(readdirSync(path())).toEqual([]);
  expect([...hub.repositories.values()].map(({ commits }) => commits)).toEqual([[], []]);
});

test("a dropped upload and a busy Hub are tried again", async () => {
  const faults = new Map<string, "drop" | [number]>([
    ["PUT", "drop"],
    ["commit", [503]],
  ]);
  hub.fail = (route) => {
    const [word = "", fault] = [...faults].find(([word]) => route.includes(word)) ?? [];
    faults.delete(word);
    return fault;
  };
  await exportRun({ run, push: "pear" }, watch());
  expect(uploads()).toHaveLength(2);
  expect(hub.repositories.get("alice/pear")?.commits).toHaveLength(1);
});

test("a failed push keeps the folder, shows no signed address, and is not sent twice", async () => {
  hub.fail = (route) => (route.startsWith("PUT") ? [403] : undefined);
  const error = await exportRun({ run, output: path("out"), push: "pear" }, watch()).catch(
    (thrown) => thrown,
  );
  expect(error.message).toContain("the Hub's storage answered 403");
  expect(inspect(error)).not.toContain("Signature");
  expect(existsSync(path("out/adapter_model.safetensors"))).toBe(true);

  hub.fail = (route) => (route.includes("commit") ? [400, { error: "Invalid metadata" }] : undefined);
  await expect(exportRun({ run, push: "pear" }, watch())).rejects.toThrow("400 (Invalid metadata)");
  hub.fail = undefined;
  await exportRun({ run, push: "pear" }, watch());
  expect(uploads()).toHaveLength(2);
});

test("a stop during the upload commits nothing", async () => {
  const controller = new AbortController();
  hub.fail = (route) => void (route.startsWith("PUT") && controller.abort(new Error("Stopped")));
  const hooks = { ...watch(), signal: controller.signal };
  await expect(exportRun({ run, push: "pear" }, hooks)).rejects.toThrow(/^Stopped$/);
  expect(hub.repositories.get("alice/pear")?.commits).toEqual([]);
});
