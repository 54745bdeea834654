import { execFileSync } from "node:child_process";
import {
  cpSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  symlinkSync,
  truncateSync,
  writeFileSync,
} from "node:fs";
import { dirname, join, relative } from "node:path";
import { exportRun, type ModelSource, SafetensorsFile, train } from "espalier-rl";
import { describe, expect, test } from "vitest";
import { COMPANION_FILES } from "../../../packages/core/src/model/layout.js";
import { openRoleAdapter } from "../../../packages/core/src/model/open.js";
import { writeModelFolder } from "../../../packages/core/src/model/save.js";
import {
  copyAdapter,
  copyFixture,
  expectRefusal,
  fixtureFolder,
  open,
  readWeights,
  scratchFolder,
} from "../../support/model-fixtures.js";
import { recordText } from "../../support/stored-run.js";
import { tinyTrainer } from "../../support/tiny-trainer.js";
import { userFolder } from "../../support/user-folder.js";

const NOT_FOLLOWED = "is a link to a file that is not the model's own";
const load = async (folder: string) => readWeights(await open(folder));

/** Moves a file, or makes one, and leaves a link to it. */
function moveAway(path: string, target: string): void {
  mkdirSync(dirname(target), { recursive: true });
  if (existsSync(path)) renameSync(path, target);
  else writeFileSync(target, "{}");
  symlinkSync(relative(dirname(path), target), path);
}

async function saved(source: ModelSource): Promise<string> {
  const [folder, weights] = [scratchFolder(), await readWeights(source)];
  const read = async ({ name }: { name: string }) => weights.get(name) ?? new Float32Array();
  await writeModelFolder(folder, source, { dtype: "float32", read });
  return folder;
}

describe("a link", () => {
  test.each([
    ...["config.json", "model.safetensors", ...COMPANION_FILES].map((file) => ["llama", file]),
    ["llama-bf16-sharded", "model.safetensors.index.json"],
    ["llama-bf16-sharded", "model-00002-of-00003.safetensors"],
  ])("out of the folder is not read: %s, %s", async (name, file) => {
    const folder = copyFixture(name);
    moveAway(join(folder, file), join(scratchFolder(), file));
    await expectRefusal(load(folder), `${file} ${NOT_FOLLOWED}`);
  });

  test.each(["adapter_config.json", "adapter_model.safetensors", "merges.txt"])(
    "out of an adapter's folder is not read: %s",
    async (file) => {
      const folder = copyAdapter("llama");
      moveAway(join(folder, file), join(scratchFolder(), file));
      await expectRefusal(open(folder), `${file} ${NOT_FOLLOWED}`);
    },
  );

  test("in the place of a role's subfolder is not followed", async () => {
    const folder = copyAdapter("llama");
    symlinkSync(copyAdapter("llama"), join(folder, "judge"));
    await expectRefusal(openRoleAdapter(folder, "judge", await open(folder)), NOT_FOLLOWED);
  });

  test.each([".git/config", ".env", "../model-secrets/key"])("to %s is not read", async (target) => {
    const folder = join(scratchFolder(), "model");
    cpSync(fixtureFolder("llama"), folder, { recursive: true });
    moveAway(join(folder, "merges.txt"), join(folder, target));
    await expectRefusal(open(folder), NOT_FOLLOWED);
  });

  test("to itself is refused", async () => {
    const folder = copyFixture("llama");
    symlinkSync("merges.txt", join(folder, "merges.txt"));
    await expectRefusal(open(folder), /Cannot read .*merges.txt/);
  });

  test("within the folder, or to the folder, is followed", async () => {
    const [folder, link] = [copyFixture("llama"), join(scratchFolder(), "link")];
    moveAway(join(folder, "config.json"), join(folder, "..data/config.json"));
    moveAway(join(folder, "model.safetensors"), join(folder, "weights/v2"));
    symlinkSync(folder, link);
    expect(await load(link)).toEqual(await load(fixtureFolder("llama")));
  });

  test("of a cached snapshot may lead to its blobs and the shared ones, and nowhere else", async () => {
    const cache = userFolder({ token: "secret" });
    const repository = (name: string) => cache(`.cache/models--orchard--pear/${name}`);
    const folder = repository("snapshots/0123");
    cpSync(fixtureFolder("llama"), folder, { recursive: true });
    for (const file of readdirSync(folder)) moveAway(join(folder, file), repository(`blobs/of-${file}`));
    moveAway(repository("blobs/of-model.safetensors"), cache(".cache/blobs/ab/abcd"));
    expect(await load(folder)).toEqual(await load(fixtureFolder("llama")));

    moveAway(join(folder, "merges.txt"), repository("blobs/merges"));
    for (const target of ["token", ".cache/models--orchard--plum/blobs/private"]) {
      rmSync(repository("blobs/merges"));
      moveAway(repository("blobs/merges"), cache(target));
      await expectRefusal(open(folder), NOT_FOLLOWED);
    }
  });

  test("out of a checkpoint is not restored from, by a Trainer or a resumed run", async () => {
    const path = userFolder({ "run/run.json": recordText({ state: "stopped", step: 1 }) });
    const checkpoint = path("run/checkpoints/step-000001");
    const trainer = await tinyTrainer({ loraRank: 1, loraRoles: ["judge"] });
    await trainer.saveCheckpoint(checkpoint);
    for (const name of ["optimizer.safetensors", "checkpoint.json", "judge/optimizer.safetensors", "judge"]) {
      const file = join(checkpoint, name);
      moveAway(file, path("outside"));
      await expectRefusal(trainer.restoreCheckpoint(checkpoint), `${name} ${NOT_FOLLOWED}`);
      rmSync(file);
      renameSync(path("outside"), file);
    }
    symlinkSync(checkpoint, path("latest"));
    await trainer.restoreCheckpoint(path("latest"));

    moveAway(join(checkpoint, "run_state.json"), path("outside"));
    const config = { modelPath: "tiny", datasetPath: path("rows"), savePath: path("run"), resume: true };
    await expectRefusal(train(config), `run_state.json ${NOT_FOLLOWED}`);
  });

  test("out of a run's model is not exported", async () => {
    const path = userFolder({ "run/run.json": recordText({ state: "finished", step: 9 }), key: "secret" });
    cpSync(fixtureFolder("llama"), path("run/model"), { recursive: true });
    symlinkSync(path("key"), path("run/model/merges.txt"));
    await expectRefusal(exportRun({ run: path("run"), output: path("out") }), NOT_FOLLOWED);
    expect(existsSync(path("out"))).toBe(false);
  });
});

describe("what is not a plain file", () => {
  test.each(["config.json", "tokenizer.json", "model.safetensors"])("a pipe as %s", async (file) => {
    const folder = copyFixture("llama");
    rmSync(join(folder, file));
    execFileSync("mkfifo", [join(folder, file)]);
    await expectRefusal(load(folder), `${file} is not a plain file`);
    await expectRefusal(SafetensorsFile.open(join(folder, file)), "it is not a file");
  });

  test("a device, or a folder", async () => {
    const folder = copyFixture("llama");
    symlinkSync("/dev/null", join(folder, "merges.txt"));
    await expectRefusal(open(folder), NOT_FOLLOWED);
    mkdirSync(join(folder, "vocab.json"));
    await expectRefusal(open(folder), "vocab.json is not a plain file");
  });
});

describe("an adapter's base", () => {
  test("is not read unless it is a model's folder", async () => {
    const other = userFolder({ "config.json": "secret" })();
    const error = await open(copyAdapter("llama", { base_model_name_or_path: other })).catch(String);
    expect(error).toMatch(/InputError.*is not a model's folder/);
    expect(error).not.toContain("secret");
  });

  test("is held to its own folder too", async () => {
    const base = copyFixture("llama");
    moveAway(join(base, "vocab.json"), join(scratchFolder(), "key"));
    await expectRefusal(open(copyAdapter("llama", { base_model_name_or_path: base })), NOT_FOLLOWED);
  });
});

describe("a folder's content", () => {
  test("that names code or a pickle is neither run nor saved", async () => {
    const auto_map = { AutoModelForCausalLM: "modeling.Model" };
    const folder = copyFixture("llama", { auto_map, transformers_weights: "pytorch_model.bin" });
    for (const file of ["tokenizer_config.json", "preprocessor_config.json"]) {
      writeFileSync(join(folder, file), JSON.stringify({ auto_map, kept: true }));
    }
    for (const file of ["modeling.py", "pytorch_model.bin"]) writeFileSync(join(folder, file), "");
    const output = await saved(await open(folder));
    const texts = readdirSync(output).map((file) => file + readFileSync(join(output, file), "latin1"));
    expect(texts.filter((text) => /modeling\.|pytorch_model/.test(text))).toEqual([]);
    expect(texts.filter((text) => text.includes('"kept"'))).toHaveLength(2);

    rmSync(join(folder, "model.safetensors"));
    await expectRefusal(load(folder), "Only safetensors weights are read");
  });

  test("is data, under any key", async () => {
    const odd = '{"__proto__": {"architectures": ["X"], "polluted": 1.0}, "a": {"isLosslessNumber": true}}';
    const folder = copyFixture("llama", JSON.parse(odd));
    const config = JSON.parse(readFileSync(join(await saved(await open(folder)), "config.json"), "utf8"));
    expect(Object.entries(config)).toEqual(expect.arrayContaining(Object.entries(JSON.parse(odd))));
    expect("polluted" in {}).toBe(false);
  });

  test("is refused past the limits of size and nesting", async () => {
    const folder = copyFixture("llama");
    writeFileSync(join(folder, "config.json"), `{"a":${"[".repeat(20_000)}${"]".repeat(20_000)}}`);
    await expectRefusal(open(folder), /config.json .* nests deeper than the limit of 64/);
    truncateSync(join(folder, "config.json"), 2 ** 28 + 1);
    await expectRefusal(open(folder), /config.json: it is larger than the limit of 256 MiB/);
  });

  test("may start with a byte order mark, which is not saved", async () => {
    const folder = copyFixture("llama");
    writeFileSync(join(folder, "generation_config.json"), "\uFEFF{}");
    writeFileSync(join(folder, "config.json"), `\uFEFF${readFileSync(join(folder, "config.json"))}`);
    expect(readFileSync(join(await saved(await open(folder)), "generation_config.json"), "utf8")).toBe("{}");
  });

  test("cannot keep a load busy with a regular expression", async () => {
    const folder = copyAdapter("llama", { rank_pattern: { "((.+)+)+!": 2 } });
    await expectRefusal(open(folder), "adapter_config.json has a regular expression that is too much work");
  });
});
