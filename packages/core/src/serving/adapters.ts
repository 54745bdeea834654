import { existsSync } from "node:fs";
import { join } from "node:path";
import { readChatTemplate } from "../chat/files/tokenizer-files.js";
import { templateToSave } from "../chat/saved-template.js";
import type { Hooks } from "../commands/hooks.js";
import type { AdapterSource, ModelSource } from "../contracts/model.js";
import { InputError } from "../errors.js";
import { FolderFiles, isModelFolder } from "../model/folder.js";
import { ADAPTER_CONFIG_FILE } from "../model/layout.js";
import { readAdapterConfig } from "../model/lora/config.js";
import { openSavedAdapter } from "../model/lora/saved.js";
import { openModel } from "../model/open.js";
import { locationOf } from "../model/save.js";
import type { ServeOptions } from "../options/commands.js";
import { OptionError } from "../options/parse.js";
import { adapterOf, servedModelOptions } from "../options/server-groups.js";
import type { Registry } from "../registry/index.js";
import { weightsDigest } from "./fingerprint.js";

interface Opening extends Pick<Required<Hooks>, "signal" | "onWarning"> {
  readonly options: ServeOptions;
  readonly registry: Registry;
}

/** Opens and checks each `--adapter`, by its name, before any weights are loaded. */
export async function openAdapters(opening: Opening): Promise<Map<string, AdapterSource>> {
  const { options, registry, signal } = opening;
  const opened = new Map<string, AdapterSource>();
  if (options.adapters.length === 0) return opened;
  const base = await openModel(options.modelPath, registry, { baseCkpt: options.baseCkpt, signal });
  for (const { name, path } of options.adapters.map(adapterOf)) {
    if (opened.has(name) || name === (options.servedModelName ?? options.modelPath)) {
      throw refusal((flag) => `Two models are called ${name}. Give each ${flag("adapters")} its own name.`);
    }
    opened.set(name, await openAdapter(path, base, opening));
  }
  return opened;
}

async function openAdapter(path: string, base: ModelSource, opening: Opening): Promise<AdapterSource> {
  const { options, onWarning } = opening;
  if (!existsSync(join(path, ADAPTER_CONFIG_FILE))) {
    const inRun = join(path, "model");
    const hint = existsSync(join(inRun, ADAPTER_CONFIG_FILE)) ? ` Did you mean ${inRun}?` : "";
    throw refusal(
      (flag) => `${flag("adapters")} takes a LoRA folder, and ${path} has no ${ADAPTER_CONFIG_FILE}.${hint}`,
    );
  }
  const files = new FolderFiles(path);
  const config = await readAdapterConfig(files);
  if (config.hasValueHead) throw new InputError(`${path} is a classifier, which cannot answer in text.`);
  if (!options.skipBaseCheck && !(await isSameModel(config.baseName, base, opening))) {
    throw refusal(
      (flag) =>
        `The adapter ${path} was trained on ${config.baseName ?? "a base that it does not name"}, not on ` +
        `${base.files.name}. Serve it on its own base, or if these are one model, add ${flag("skipBaseCheck")}.`,
    );
  }
  const adapter = await openSavedAdapter(files, config, base);

  const quantize = options.quantize ?? base.adapter?.quantize;
  if (adapter.quantize && adapter.quantize !== quantize) {
    onWarning(`${path} was trained on a base in ${adapter.quantize}. --quantize serves it on the same.`);
  }
  const own = await readChatTemplate(files);
  if (own && own !== (await readChatTemplate(base.files)) && own !== (await templateToSave(base.files))) {
    onWarning(`${path} has a chat template of its own, but is served with that of ${options.modelPath}.`);
  }
  return adapter;
}

/** A copy in another folder counts, if it is on this machine. Nothing is downloaded to find out. */
async function isSameModel(named: string | undefined, base: ModelSource, opening: Opening): Promise<boolean> {
  const { registry, signal } = opening;
  if (named === undefined) return false;
  if (named === locationOf(base.files)) return true;
  if (!registry.has("builtinModel", named) && !isModelFolder(named)) return false;
  const other = await openModel(named, registry, { signal });
  if (locationOf(other.files) === locationOf(base.files)) return true;
  return (await weightsDigest(other, signal)) === (await weightsDigest(base, signal));
}

function refusal(say: ConstructorParameters<typeof OptionError>[1]): OptionError {
  return new OptionError(servedModelOptions, say);
}
