import { existsSync, readFileSync, rmSync, statSync, truncateSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { expect, test, vi } from "vitest";
import { evaluate, InputError, serve, type TrainConfig, Trainer, train } from "../../../packages/index.js";
import { listen } from "../../support/mock-hub.js";
import { smallRun } from "../../support/small-run.js";

async function refusal(work: Promise<unknown>): Promise<string> {
  const error = await work.catch((thrown) => thrown);
  expect(error).toBeInstanceOf(InputError);
  const { message } = error as InputError;
  expect(message.split("\n").length).toBeLessThanOrEqual(2);
  return message;
}

test.each<[string, Record<string, string>, Partial<TrainConfig>, RegExp]>([
  ["a broken data row", { "tasks.jsonl": '{"prompt":"a"}\n{"prompt":oops}\n' }, {}, /tasks.jsonl\D+2/],
  ["an empty data file", { "tasks.jsonl": "" }, {}, /tasks.jsonl/],
  [
    "a row's unknown reward",
    { "tasks.jsonl": '{"prompt":"a","rewards":["nope"]}' },
    {},
    /tasks.jsonl.*"nope"/,
  ],
  ["a plugin that does not compile", { "reward.ts": "\nconst = ;" }, {}, /reward.ts:2.*compile/],
  ["a missing plugin file", {}, { plugin: "absent.ts" }, /absent.ts/],
  ["an unknown algorithm", {}, { algo: "gpso" }, /"gpso".*gspo/],
  ["an unknown agent", {}, { agent: "nope" }, /"nope".*asker/],
  ["an unknown plugin option", {}, { plugins: { gspo: { clip: 1 } } }, /gspo.clip\b.*clipEps/],
  ["a floor above the rate", {}, { minLr: 1 }, /minLr.*learningRate/],
  ["a save path with other files in it", { "run/notes.txt": "mine" }, {}, /notes.txt/],
])("%s is refused before the model loads", async (_, files, change, message) => {
  const { path, config } = smallRun(files);
  const onProgress = vi.fn();
  expect(await refusal(train({ ...config, ...change }, { onProgress }))).toMatch(message);
  expect(onProgress).not.toHaveBeenCalled();
  expect(existsSync(path("run/run.json"))).toBe(false);
});

function editConfig(folder: string, change: object): void {
  const file = `${folder}/config.json`;
  writeFileSync(file, JSON.stringify({ ...JSON.parse(readFileSync(file, "utf8")), ...change }));
}

test.each<[string, (folder: string) => void, RegExp]>([
  ["is missing", (folder) => rmSync(folder, { recursive: true }), /saved/],
  ["has no weights", (folder) => rmSync(`${folder}/model.safetensors`), /safetensors/],
  [
    "is truncated",
    (folder) => truncateSync(`${folder}/model.safetensors`, statSync(`${folder}/model.safetensors`).size - 9),
    /model.safetensors/,
  ],
  [
    "has an unsupported architecture",
    (folder) => editConfig(folder, { model_type: "mamba" }),
    /mamba.*llama/s,
  ],
  [
    "is too large for memory",
    (folder) => editConfig(folder, { intermediate_size: 2 ** 28 }),
    /needs.*memory/s,
  ],
  [
    "is too large for the engine",
    (folder) => editConfig(folder, { intermediate_size: 2 ** 30 }),
    /cannot run .*saved.*any memory/,
  ],
])("a model that %s is refused, and leaves no run folder", async (_, damage, message) => {
  const { path, config } = smallRun();
  const trainer = new Trainer({ modelPath: "tiny" });
  await trainer.init();
  await trainer.save(path("saved")).finally(() => trainer.close());
  damage(path("saved"));
  expect(await refusal(train({ ...config, modelPath: path("saved") }))).toMatch(message);
  expect(existsSync(path("run"))).toBe(false);
});

test("a prompt past the context is reported by its row before the first step", async () => {
  const rows = ["short", "long ".repeat(100)].map((prompt) => JSON.stringify({ prompt })).join("\n");
  const { path, task, config } = smallRun({ "tasks.jsonl": rows });
  const builtIn = { agentFn: undefined, maxContextLen: 64 };
  expect(await refusal(train({ ...config, ...builtIn }))).toMatch(
    /tasks.jsonl\D+2.* \d+ tokens.*context of 64/,
  );
  expect(await refusal(evaluate({ ...task, ...builtIn, maxPromptTokens: 40 }))).toMatch(
    /max-prompt-tokens 40/,
  );
  expect(existsSync(path("run"))).toBe(false);

  // The user's own agent might have shortened it.
  const warnings: string[] = [];
  const result = await evaluate({ ...task, maxContextLen: 64 }, { onWarning: (text) => warnings.push(text) });
  expect(warnings[0]).toMatch(/tasks.jsonl\D+2.*context of 64/);
  expect(result).toMatchObject({ episodes: 8, failedEpisodes: 4 });
});

test("serve refuses a port in use, and an open address with no key, before the model loads", async () => {
  const port = Number(new URL(await listen(createServer())).port);
  const onProgress = vi.fn();
  expect(await refusal(serve({ modelPath: "tiny", port }, { onProgress }))).toMatch(
    `${port} is already in use`,
  );
  expect(await refusal(serve({ modelPath: "tiny", host: "0.0.0.0" }, { onProgress }))).toMatch(
    /needs apiKey/,
  );
  expect(onProgress).not.toHaveBeenCalled();
});
