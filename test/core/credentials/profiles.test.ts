import {
  chmodSync,
  existsSync,
  lstatSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  renameSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { dirname, join } from "node:path";
import { PassThrough, Readable } from "node:stream";
import { inspect } from "node:util";
import { backend, InputError, Registry, Trainer, train } from "espalier-rl";
import { execa } from "execa";
import { beforeEach, describe, expect, test, vi } from "vitest";
import { definition as orgs } from "../../../packages/cli/src/commands/orgs.js";
import { definition as status } from "../../../packages/cli/src/commands/status.js";
import { explain } from "../../../packages/cli/src/errors.js";
import { readSecret } from "../../../packages/cli/src/secret-input.js";
import { connectionTo } from "../../../packages/core/src/credentials/in-use.js";
import { type LoginConfig, login } from "../../../packages/core/src/credentials/login.js";
import { logout } from "../../../packages/core/src/credentials/profiles.js";
import { readToken } from "../../../packages/core/src/hub/settings.js";
import type { Backend, LoadOptions, ModelSource } from "../../../packages/index.js";
import { CLI } from "../../support/cli.js";
import { runCommand } from "../../support/command.js";
import { MockHub } from "../../support/mock-hub.js";
import { mockOpenAi } from "../../support/mock-openai.js";
import { MockUploadHub } from "../../support/mock-upload-hub.js";
import { fixtureFolder, open } from "../../support/model-fixtures.js";
import { logIn, withoutCredentials } from "../../support/profiles.js";
import { smallRun } from "../../support/small-run.js";
import { watch } from "../../support/watch.js";

const KEY = "a-key-of-no-known-form";
const URL_A = "http://127.0.0.1:1/a";
const URL_B = "http://127.0.0.1:1/b";
const HOSTED = { backend: "openai", baseUrl: URL_A };

let file: string;
beforeEach(() => {
  file = withoutCredentials();
  vi.stubEnv("HF_ENDPOINT", "http://127.0.0.1:1");
});

const stored = () => JSON.parse(readFileSync(file, "utf8"));

describe("the commands", () => {
  test("login takes a token from stdin, asks the Hub whose it is, and saves it for the user alone", async () => {
    const hub = await MockUploadHub.start();
    const options = { input: "hf_alice_writes\r\n", env: { HF_ENDPOINT: hub.url }, all: true } as const;
    const { stdout, all } = await execa(process.execPath, [CLI, "login", "work", "--json"], options);
    const summary = { name: "work", inUse: true, hub: { endpoint: hub.url, user: "alice" }, backends: [] };
    expect(JSON.parse(stdout)).toEqual({ path: file, inUse: "work", saved: "work", profiles: [summary] });
    expect(all).not.toContain("hf_");
    expect([file, dirname(file)].map((path) => statSync(path).mode & 0o777)).toEqual([0o600, 0o700]);
    expect(await readToken(hub.url)).toBe("hf_alice_writes");
  });

  test("a token that the Hub refuses is not saved, and not shown though the Hub quotes it", async () => {
    vi.stubEnv("HF_ENDPOINT", (await MockUploadHub.start()).url);
    await expect(logIn("hf_mistyped")).rejects.toThrow(/not saved.*401 \(Invalid credentials: \[hidden]\)/);
    expect(existsSync(file)).toBe(false);
  });

  test("orgs lists and switches, status shows the one in use, and logout switches to no other", async () => {
    await logIn("hf_at_home", { name: "home", skipCheck: true });
    await logIn("hf_at_work", { name: "work", skipCheck: true });
    await logIn(KEY, { ...HOSTED, baseUrl: `${URL_A}?key=in-the-query` });
    const listed = await runCommand(orgs, {});
    expect(listed.text).toMatch(/^ +home +the Hub at \S+\n\* +work +the Hub at \S+; openai at http/m);
    expect(inspect(listed, { depth: null })).not.toMatch(new RegExp(`hf_|${KEY}|in-the-query`));
    expect(String((await runCommand(orgs, { name: "constructor" })).error)).toContain("are: home, work");
    await runCommand(orgs, { name: "home" });
    expect((await runCommand(status, { run: dirname(file) })).text).toContain("Profile in use: home");

    await logout({ name: "work", hub: true });
    expect(Object.keys(stored().profiles.work)).toEqual(["backends"]);
    expect(await logout({})).toMatchObject({ changed: ["home"], inUse: null });
    expect(await logout({})).toMatchObject({ changed: [] });
    writeFileSync(`${file}.1-0123abcd.incomplete`, KEY);
    await logout({ all: true });
    expect(stored()).toEqual({ formatVersion: 1, profiles: {} });
    expect(readdirSync(dirname(file))).toEqual(["credentials.json"]);
  });

  test("ESPALIER_PROFILE picks a profile without switching to it", async () => {
    await logIn("first-key", { ...HOSTED, name: "first" });
    vi.stubEnv("ESPALIER_PROFILE", "second");
    await expect(connectionTo("openai")).rejects.toThrow('no profile "second", which ESPALIER_PROFILE names');
    await logIn("second-key", HOSTED);
    expect((await connectionTo("openai")).apiKey).toBe("second-key");
    expect(stored().active).toBe("first");
  });

  test.each<[LoginConfig, string]>([
    [{ name: "hf_typed_as_the_name" }, "not a token or a key."],
    [{ backend: "cpu" }, "needs no login"],
    [{ backend: "openia" }, "openai"],
    [{ baseUrl: URL_A }, "baseUrl needs backend"],
    [{ backend: "openai", baseUrl: "https://me:hf_word@127.0.0.1" }, "no user name or password."],
  ])("%j is refused before a secret is asked for", async (config, message) => {
    const ask = vi.fn();
    const error = await login(config, ask).catch((thrown) => thrown);
    expect(error).toBeInstanceOf(InputError);
    expect(error.message).toContain(message);
    expect(error.message).not.toContain("hf_");
    expect(ask).not.toHaveBeenCalled();
  });

  test.each(["", "two words", "OPENAI_API_KEY=abc", '"quoted"'])("%j is no key", async (secret) => {
    await expect(logIn(secret, HOSTED)).rejects.toThrow(/No API key was given|Give the API key alone/);
    expect(existsSync(file)).toBe(false);
  });

  test("a terminal's echo is off from before the prompt until the line ends", async () => {
    const events: unknown[] = [];
    const setRawMode = (isRaw: boolean) => events.push(isRaw);
    const terminal = Object.assign(new PassThrough(), { isTTY: true, setRawMode });
    const { signal } = new AbortController();
    const secret = readSecret(terminal, () => events.push("prompt"), signal);
    terminal.write("kez\x7fy\r");
    expect(await secret).toBe("key");
    expect(events).toEqual([true, "prompt", false]);
    const fromPowerShell = Readable.from([Buffer.from("\ufeffkey", "utf16le")]);
    expect(await readSecret(fromPowerShell, () => {}, signal)).toBe("key");
  });
});

describe("the file", () => {
  const holding = (profiles: string) => `{"formatVersion": 1,\n"profiles": ${profiles}}`;

  test.each([
    [holding(`{"a": ${KEY}}`), 0o600, "line 2 is not JSON"],
    [holding(`{"a": {"hub": "${KEY}"}}`), 0o600, "profiles.a.hub must be an object"],
    [holding(`{"a": {"${KEY}": 1}}`), 0o600, "profiles.a has an unknown field"],
    [holding(`{"a": {"backends": {}}, "a": {}}`), 0o600, "line 2 repeats a name"],
    [`{"formatVersion": 2, "key": "${KEY}"}`, 0o600, "from a newer Espalier"],
    [holding("{}"), 0o644, "open to other users (mode 644)"],
  ])("a bad one is left alone and never quoted: %s", async (text, mode, message) => {
    mkdirSync(dirname(file));
    writeFileSync(file, text);
    chmodSync(file, mode);
    for (const use of [() => logIn("new", HOSTED), () => logout({ all: true }), () => readToken(URL_A)]) {
      const told = explain(await use().catch((error) => error), true);
      expect(told).toEqual({ status: 2, text: expect.stringContaining(message) });
      expect(told.text).not.toContain(KEY);
    }
    expect(readFileSync(file, "utf8")).toBe(text);
    const shown = await runCommand(status, { run: dirname(file) });
    expect(shown).toMatchObject({ value: [], warnings: [expect.stringContaining(message)] });
  });

  test("logins at the same time all last", async () => {
    const names = ["a", "b", "c", "d", "e"];
    await Promise.all(names.map((name) => logIn(KEY, { ...HOSTED, name })));
    expect(Object.keys(stored().profiles).sort()).toEqual(names);
  });

  test("a link to it stays a link", async () => {
    await logIn("old", HOSTED);
    const target = join(dirname(file), "../kept-elsewhere.json");
    renameSync(file, target);
    symlinkSync(target, file);
    await logIn("new", { backend: "openai" });
    expect(lstatSync(file).isSymbolicLink()).toBe(true);
    expect(stored().profiles.default.backends.openai).toEqual({ url: URL_A, key: "new" });
  });
});

describe("a profile in use", () => {
  test.each([
    { flag: undefined, env: {}, given: { baseUrl: URL_A, apiKey: KEY } },
    { flag: `${URL_A}/`, env: {}, given: { baseUrl: URL_A, apiKey: KEY } },
    { flag: URL_B, env: {}, given: { baseUrl: URL_B } },
    { flag: undefined, env: { ITS_URL: URL_B }, given: {} },
    { flag: URL_A, env: { ITS_URL: URL_B }, given: { baseUrl: URL_A, apiKey: KEY } },
    { flag: undefined, env: { ITS_KEY: "other" }, given: { baseUrl: URL_A } },
  ])("with --base-url $flag and $env, the backend is given $given", async ({ flag, env, given }) => {
    await logIn(KEY, HOSTED);
    for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value);
    const server = { keyVariable: "ITS_KEY", urlVariable: "ITS_URL" };
    expect(await connectionTo("openai", server, flag)).toEqual(given);
    expect(await connectionTo("another", server, flag)).toEqual({ baseUrl: flag });
  });

  test("a hosted model gets its key, unless the environment has one", async () => {
    const { baseUrl, requests } = await mockOpenAi(() => "Hello");
    await logIn(KEY, { backend: "openai", baseUrl });
    for (const variable of ["", "from-the-environment"]) {
      vi.stubEnv("OPENAI_API_KEY", variable);
      const trainer = new Trainer({ modelPath: "hosted", backend: "openai" }, { onWarning: () => {} });
      await trainer.init();
      const task = {
        id: "a",
        messages: [{ role: "user", content: "Hi" } as const],
        metadata: { answer: "4" },
      };
      await trainer
        .runEpisodes([task], { rewards: ["exact-match"], nSamples: 1 })
        .finally(() => trainer.close());
    }
    const keys = requests.map(({ headers }) => headers.authorization);
    expect(keys).toEqual([`Bearer ${KEY}`, "Bearer from-the-environment"]);
  });

  test("a backend that trains gets its key, which stays out of the run, its error and the environment", async () => {
    const cpu = (await new Registry().resolve("backend", "cpu")) as Backend;
    backend("far")(
      class {
        capabilities = { ...cpu.capabilities, remote: true };
        server = { defaultUrl: URL_A };
        status = () => ({ usable: true, priority: -1, detail: "" });
        async load(source: ModelSource, options: LoadOptions) {
          const step = () => Promise.reject(new Error(`${options.baseUrl} refused ${options.apiKey}`));
          return Object.assign(await cpu.load(source, options), { step });
        }
      },
    );
    await logIn(KEY, { backend: "far" });
    const { path, config } = smallRun();
    const error = await train({ ...config, backend: "far", maxSteps: 1 }, watch()).catch((thrown) => thrown);
    const told = [explain(error, true).text, readFileSync(path("run/run.json"), "utf8")];
    for (const text of told) expect(text).toContain(`${URL_A} refused [hidden]`);
    expect([...told, ...Object.values(process.env)].join()).not.toContain(KEY);
  });

  test("its Hub token opens a private model, after HF_TOKEN, and goes to no other endpoint", async () => {
    const [hub, mirror] = await Promise.all([1, 2].map(() => MockHub.start(fixtureFolder("qwen2"))));
    hub.token = "hf_of_the_profile";
    vi.stubEnv("HF_ENDPOINT", hub.url);
    await logIn(hub.token, { skipCheck: true });
    await open(hub.repository);
    vi.stubEnv("HF_TOKEN", "hf_of_the_environment");
    expect(await readToken(hub.url)).toBe("hf_of_the_environment");
    vi.stubEnv("HF_TOKEN", "");
    vi.stubEnv("HF_ENDPOINT", mirror.url);
    await open(hub.repository);
    expect(new Set(mirror.requests.map(({ token }) => token))).toEqual(new Set([undefined]));
  });
});
