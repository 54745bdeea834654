import { cpSync, readFileSync, renameSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join, relative } from "node:path";
import {
  type AdapterSource,
  type ModelSource,
  randomKey,
  uniform,
  writeModelFolder,
  writeSafetensors,
} from "espalier-rl";
import { assert, describe, expect, test } from "vitest";
import { newAdapter } from "../../../../packages/core/src/model/lora/adapter.js";
import { openRoleAdapter } from "../../../../packages/core/src/model/open.js";
import {
  copyAdapter,
  copyFixture,
  expectRefusal,
  fixtureFolder,
  fixturePath,
  open,
  readAdapter,
  readWeights,
  scratchFolder,
} from "../../../support/model-fixtures.js";
import { digests } from "../../../support/small-run.js";

const NEW = { rank: 2, key: [1, 2] } as const;

async function save(adapter: AdapterSource | undefined, folder = scratchFolder()): Promise<string> {
  assert(adapter);
  const reader = await adapter.openWeights();
  await adapter.write(folder, { dtype: "bfloat16", read: reader.read }).finally(reader.close);
  return folder;
}

async function saveModel(source: ModelSource, folder: string): Promise<void> {
  const reader = await source.files.openWeights(source.graph);
  await writeModelFolder(folder, source, { dtype: "float32", read: reader.read }).finally(reader.close);
}

const configIn = (folder: string) => JSON.parse(readFileSync(join(folder, "adapter_config.json"), "utf8"));

describe("a new adapter", () => {
  test("covers every linear layer but the head, with alpha at twice the rank", async () => {
    const llama = newAdapter(await open(fixtureFolder("llama")), NEW);
    expect(llama.layers.map(({ scale }) => scale)).toEqual(Array(14).fill(2));
    expect(configIn(await save(newAdapter(await open(fixtureFolder("gpt2")), NEW)))).toMatchObject({
      lora_alpha: 4,
      target_modules: ["c_attn", "c_fc", "c_proj"],
      fan_in_fan_out: true,
    });
    const base = await open("tiny");
    expect(() => newAdapter(base, { ...NEW, alpha: 0 })).toThrow("alpha above 0");
  });

  test("starts with B at zero, and A uniform within 1/√inputs by its key and name", async () => {
    const base = await open("tiny");
    const [a, b, nextA] = (await readAdapter(newAdapter(base, NEW))).values();
    expect(b.every((value) => value === 0)).toBe(true);
    expect(Math.max(...a)).toBeCloseTo(1 / 8, 2);
    expect(Math.min(...a)).toBeCloseTo(-1 / 8, 2);
    const [otherA] = (await readAdapter(newAdapter(base, { ...NEW, key: [1, 3] }))).values();
    for (const other of [nextA, otherA]) expect(other).not.toEqual(a);
  });
});

describe("saving", () => {
  test.each(["qwen2-bf16-regex", "qwen3-patterns", "gpt2-f16", "llama-classifier"])(
    "%s comes back with the same layers and values, and then saves to the same bytes",
    async (name) => {
      const { adapter } = await open(fixturePath(`adapters/${name}`));
      const folder = await save(adapter);
      const { adapter: again } = await open(folder);
      expect([again?.layers, again?.valueHead]).toEqual([adapter?.layers, adapter?.valueHead]);
      expect(await readAdapter(again)).toEqual(await readAdapter(adapter));
      const before = digests(folder);
      expect(digests(await save(again, folder))).toEqual(before);
      expect(before).toHaveProperty(["tokenizer.json"]);
    },
  );

  test("an NF4 base is remembered, until the adapter is saved from another", async () => {
    const folder = await save(newAdapter(await open("tiny"), { ...NEW, quantize: "nf4" }));
    const { adapter } = await open(folder);
    assert(adapter?.quantize === "nf4");
    const reader = await adapter.openWeights();
    await adapter.write(folder, { dtype: "float32", read: reader.read }, {}).finally(reader.close);
    expect((await open(folder)).adapter?.quantize).toBeUndefined();
  });

  test("an adapter and a model replace each other whole", async () => {
    const base = await open("tiny");
    const folder = await save(newAdapter(base, NEW), copyFixture("llama-bf16-sharded"));
    expect(digests(folder)).toEqual(digests(await save(newAdapter(base, NEW))));
    const fresh = scratchFolder();
    for (const target of [folder, fresh]) await saveModel(base, target);
    expect(digests(folder)).toEqual(digests(fresh));
  });

  test("neither an adapter nor its merged model goes over its base, under any name", async () => {
    const folder = copyFixture("llama");
    const link = join(scratchFolder(), "link");
    symlinkSync(folder, link);
    const base = await open(folder);
    const adapter = newAdapter(base, NEW);
    await expectRefusal(save(adapter, link), "holds the base");
    await expectRefusal(saveModel({ ...base, adapter }, `${folder}/.`), "holds the base");
    expect(digests(folder)).toEqual(digests(fixtureFolder("llama")));
  });

  test("a save that fails leaves the model that was there", async () => {
    const folder = copyFixture("llama");
    const read = () => Promise.reject(new Error("No space"));
    const writing = newAdapter(await open("tiny"), NEW).write(folder, { dtype: "float32", read });
    await expect(writing).rejects.toThrow("No space");
    expect(digests(folder)).toEqual(digests(fixtureFolder("llama")));
  });

  test("a role's adapter is found in its subfolder", async () => {
    const base = await open("tiny");
    const folder = await save(newAdapter(base, NEW));
    const judge = newAdapter(base, { rank: 3, key: [5, 6] });
    await save(judge, join(folder, "judge"));
    expect(await readAdapter(await openRoleAdapter(folder, "judge", base))).toEqual(await readAdapter(judge));
    expect(await openRoleAdapter(folder, "solver", base)).toBeUndefined();
    expect(await openRoleAdapter("tiny", "judge", base)).toBeUndefined();
  });
});

test("a new adapter's values follow from its key, and other work runs while they are drawn", async () => {
  const adapter = newAdapter(await open("tiny"), { ...NEW, rank: 8192 });
  const [weight] = adapter.weights;
  let hasRun = false;
  const reader = await adapter.openWeights();
  setImmediate(() => (hasRun = true));
  const values = await reader.read(weight);
  expect(hasRun).toBe(true);
  for (const at of [0, 63, 64, values.length - 1]) {
    expect(values[at]).toBe(Math.fround((2 * uniform(randomKey(NEW.key, weight.name), at) - 1) / 8));
  }
});

describe("the base", () => {
  test("is named by its absolute path, and by baseCkpt once it has moved", async () => {
    const [before, after] = [copyFixture("llama"), join(scratchFolder(), "moved")];
    const folder = await save(newAdapter(await open(relative(".", before)), NEW));
    expect(configIn(folder).base_model_name_or_path).toBe(before);
    renameSync(before, after);
    await expectRefusal(open(folder), /needs its base.*--base-ckpt.*does not exist/);
    const source = await open(folder, { baseCkpt: after });
    expect(await readWeights(source)).toEqual(await readWeights(await open(after)));
    expect(configIn(await save(source.adapter)).base_model_name_or_path).toBe(after);
  });

  test("must be a whole language model that the adapter fits", async () => {
    const folder = fixturePath("adapters/llama");
    await expectRefusal(
      open(folder, { baseCkpt: fixtureFolder("qwen3") }),
      /in the shape \[3, 36\].*\[3, 28\]/,
    );
    await expectRefusal(open(folder, { baseCkpt: fixtureFolder("gpt2") }), "is not LoRA on a linear layer");
    await expectRefusal(open(folder, { baseCkpt: folder }), "is an adapter too");
    await expectRefusal(open(folder, { baseCkpt: fixturePath("classifiers/llama") }), "sequence classifier");
    await expectRefusal(open("tiny", { baseCkpt: "tiny" }), "--base-ckpt is for adapters");
  });

  test("is not guessed for a folder that holds a model too", async () => {
    const folder = copyAdapter("llama");
    cpSync(fixtureFolder("llama"), folder, { recursive: true });
    await expectRefusal(open(folder), "both a whole model and an adapter");
    expect((await open(folder, { baseCkpt: folder })).adapter?.layers).toHaveLength(14);
  });

  test("gives way to the adapter's own chat template, wherever each is kept", async () => {
    const [base, folder] = [copyFixture("llama"), copyAdapter("llama")];
    writeFileSync(join(base, "chat_template.jinja"), "the base's");
    const template = async () =>
      (await open(folder, { baseCkpt: base })).files.readText("chat_template.jinja");
    expect(await template()).toBe("the base's");
    writeFileSync(join(folder, "tokenizer_config.json"), JSON.stringify({ chat_template: "its own" }));
    expect(await template()).toBeUndefined();
  });
});

describe("what cannot be honoured is refused by name", () => {
  test.each([
    [{ use_dora: true }, "use_dora: true"],
    [{ peft_type: "IA3" }, 'peft_type: "IA3"'],
    [{ peft_type: undefined }, "peft_type: null"],
    [{ bias: "lora_only" }, 'bias: "lora_only"'],
    [{ lora_bias: true }, "lora_bias: true"],
    [{ init_lora_weights: "pissa_niter_4" }, "init_lora_weights"],
    [{ modules_to_save: ["lm_head"] }, 'modules_to_save: ["lm_head"]'],
    [{ layer_replication: [[0, 2]] }, "layer_replication"],
    [{ alora_invocation_tokens: [0] }, "alora_invocation_tokens"],
    [{ use_next_years_variant: true }, "use_next_years_variant"],
    [{ task_type: "TOKEN_CLS" }, "task_type: must be CAUSAL_LM or SEQ_CLS"],
    [{ lora_alpha: 0 }, "lora_alpha: must be a number above 0"],
    [{ lora_alpha: 1e39 }, "lora_alpha: must be at most 1e9"],
    [{ r: "3" }, "r: must be a whole number"],
    [{ rank_pattern: { "(": 2 } }, "regular expression"],
    [{ revision: "v2" }, "revision v2"],
    [{ base_model_name_or_path: null }, "--base-ckpt"],
    [{ r: 4 }, "in the shape [3, 36]"],
    [{ target_modules: ["q_proj"] }, 'down_proj.lora_A.weight", which is not LoRA'],
    [{ task_type: "SEQ_CLS" }, 'lacks the tensor "base_model.model.score.weight"'],
  ])("%j", (changes, message) => expectRefusal(open(copyAdapter("llama", changes)), message));

  test.each([
    "lm_head.lora_A.weight",
    "model.embed_tokens.lora_embedding_A",
    "model.layers.2.mlp.up_proj.lora_A.weight",
  ])("the tensor %s", async (name) => {
    const folder = copyAdapter("llama");
    const read = async () => new Float32Array(1);
    const tensor = { name: `base_model.model.${name}`, shape: [1, 1], dtype: "float32", read } as const;
    await writeSafetensors(join(folder, "adapter_model.safetensors"), [tensor]);
    await expectRefusal(open(folder), `${name}", which is not LoRA on a linear layer`);
  });

  test("pickled weights", async () => {
    const folder = copyAdapter("llama");
    rmSync(join(folder, "adapter_model.safetensors"));
    writeFileSync(join(folder, "adapter_model.bin"), "");
    await expectRefusal(open(folder), "adapter_model.bin is a pickle");
  });

  test("but not dropout, a variant that is off, or targets left to peft", async () => {
    const changes = { lora_dropout: 0.1, use_next_years_variant: false, target_modules: null };
    const { adapter } = await open(copyAdapter("llama-classifier", changes));
    expect(configIn(await save(adapter)).target_modules).toEqual(["q_proj", "up_proj"]);
  });
});
