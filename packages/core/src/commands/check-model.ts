import type { LoadOptions, MemoryEstimate } from "../contracts/backend.js";
import type { ModelFiles, ModelSource } from "../contracts/model.js";
import { InputError, messageOf } from "../errors.js";
import { isStored } from "../model/folder.js";
import { CONFIG_FILE, holdsWholeModel } from "../model/layout.js";
import { newAdapter } from "../model/lora/adapter.js";
import { linearModules } from "../model/lora/modules.js";
import { buildGraph, findConfig } from "../model/open.js";
import { outlineGraph } from "../model/outline.js";
import { countParameters, type ParameterCounts } from "../model/parameter-counts.js";
import { withTrainedTower } from "../model/tower.js";
import { readQuantization } from "../model/weights/quantization-config.js";
import type { checkOptions } from "../options/check-groups.js";
import { DEFAULT_RANK } from "../options/learn-groups.js";
import type { OptionsOutput } from "../options/parse.js";
import { randomKey } from "../random.js";
import { Registry } from "../registry/index.js";
import { type ChosenBackend, chooseBackend, isHosted } from "../training/choose-backend.js";
import { requireCapabilities } from "../training/policy-plan.js";
import { ranksFor } from "../training/ranks.js";
import type { Hooks } from "./hooks.js";
import { loadPluginFiles } from "./plugin-files.js";

type CheckOptions = OptionsOutput<typeof checkOptions> & { readonly modelPath: string };

/** One way to use a model. */
export interface Mode {
  readonly name: "serve" | "serve-nf4" | "qlora" | "lora" | "full-adam-8bit" | "full";
  /** What a command needs for it, beside the flags that the check was given. */
  readonly flags: string;
}

interface Verdict {
  /** The model that was checked: for an adapter, its base. */
  readonly model: string;
  readonly modelType: string | null;
}

/** A model that can be run, and what that takes. */
export interface SupportedModel extends Verdict {
  readonly supported: true;
  /** `null` for a backend that has its own models, of any family. */
  readonly parameters: ParameterCounts | null;
  readonly contextLength: number;
  /** The format of its weight files, if they are quantized. */
  readonly storedAs: string | null;
  /** `null` if none was named, and none can run here. */
  readonly backend: string | null;
  readonly dtype: string;
  /** How many ranks the model was sized for. The figures are for one of them. */
  readonly ranks: number;
  /** Empty if the backend makes no estimates. */
  readonly modes: readonly (Mode & MemoryEstimate)[];
  readonly notes: readonly string[];
}

/** What `espalier check --ckpt` finds. */
export type ModelCheck = SupportedModel | (Verdict & { readonly supported: false; readonly reason: string });

/** Judges a model by its config alone. It throws if that cannot be found or read. */
export async function checkModel(options: CheckOptions, hooks: Hooks = {}): Promise<ModelCheck> {
  const registry = new Registry();
  try {
    await loadPluginFiles(registry, options);
    return await judge(options, registry, hooks);
  } finally {
    await registry.dispose();
  }
}

async function judge(options: CheckOptions, registry: Registry, hooks: Hooks): Promise<ModelCheck> {
  const { modelPath, baseCkpt, dtype } = options;
  const chosen = await backendFor(options.backend, registry, hooks);
  const { files, config, adapter } = await findConfig(modelPath, registry, {
    baseCkpt,
    signal: hooks.signal,
  });
  const modelType = typeof config.model_type === "string" ? config.model_type : null;
  const verdict = { model: files.name, modelType };

  const isRemote = chosen?.backend.capabilities.ownModels;
  let source: ModelSource;
  try {
    source = {
      files,
      graph: isRemote ? outlineGraph(files, config) : await buildGraph(files, config, registry),
    };
    if (chosen) requireCapabilities({ source, trainable: false }, chosen);
  } catch (error) {
    if (!(error instanceof InputError)) throw error;
    return { ...verdict, supported: false, reason: error.message };
  }
  if (options.trainVision && !source.graph.vision) {
    throw new InputError(`${modelPath} takes only text. Leave out --train-vision.`);
  }

  const modes: (Mode & MemoryEstimate)[] = [];
  const rank = options.loraRank ?? adapter?.settings.r ?? DEFAULT_RANK;
  for (const { name, flags, load } of chosen ? modesOf(source, chosen, options, rank) : []) {
    const graph = load.trainable && options.trainVision ? withTrainedTower(source.graph) : source.graph;
    try {
      const estimate = await chosen?.backend.estimate?.({ files, graph }, load);
      if (estimate) modes.push({ name, flags, ...estimate });
    } catch (error) {
      if (!(error instanceof InputError)) throw error;
      return { ...verdict, supported: false, reason: error.message };
    }
  }

  const notes = [
    adapter && `${modelPath} is an adapter, so these figures are for its base.`,
    source.graph.hasValueHead &&
      "It is a sequence classifier: a --reward-ckpt or --critic-ckpt, not a policy.",
    isRemote &&
      `The backend "${chosen.name}" has its own models. Only a run finds out if this is one of them.`,
    !isRemote && lacksWeights(files) && `${files.name} has no safetensors weights, which a run needs.`,
    !isRemote &&
      chosen &&
      modes.length === 0 &&
      `The backend "${chosen.name}" does not say how much memory it needs.`,
  ].filter((note) => typeof note === "string");
  return {
    ...verdict,
    supported: true,
    parameters: isRemote ? null : countParameters(source.graph),
    contextLength: source.graph.contextLength,
    storedAs: isRemote ? null : (readQuantization(config, CONFIG_FILE)?.format ?? null),
    backend: chosen?.name ?? null,
    dtype,
    ranks: (chosen && ranksFor(options, chosen).worldSize) ?? 1,
    modes,
    notes,
  };
}

/** A named backend need not be usable: people size a model for a machine that they have yet to rent. */
async function backendFor(
  name: string | undefined,
  registry: Registry,
  hooks: Hooks,
): Promise<ChosenBackend | undefined> {
  const goWithout = (error: unknown) =>
    void hooks.onWarning?.(`Its memory is not known. ${messageOf(error)}`);
  const chosen =
    name === undefined
      ? await chooseBackend(registry, name, hooks.onWarning).catch(goWithout)
      : { name, backend: await registry.resolve("backend", name) };
  if (!chosen) return undefined;
  if (isHosted(chosen.backend)) {
    throw new InputError(`The backend "${chosen.name}" loads no model, so there is nothing to check.`);
  }
  return { name: chosen.name, backend: chosen.backend };
}

/** The modes that this model and backend allow. */
function modesOf(source: ModelSource, chosen: ChosenBackend, options: CheckOptions, rank: number) {
  const { backend } = chosen;
  const ranks = ranksFor(options, chosen);
  const { dtype, threads, maxBatchTokens, maxImageTokens, maxContextLen: maxContextLength } = options;
  const modes: (Mode & { load: LoadOptions })[] = [];
  const add = (name: Mode["name"], flags: string, own: Partial<LoadOptions>) => {
    if (own.quantize && !backend.capabilities.quantization) return;
    const shared = { dtype, threads, maxBatchTokens, maxImageTokens, maxContextLength };
    modes.push({ name, flags, load: { ...shared, ...ranks, trainable: false, ...own } });
  };
  const hasLinears = linearModules(source.graph).some(({ auxiliary }) => !auxiliary);

  add("serve", "", {});
  if (hasLinears) add("serve-nf4", "--quantize nf4", { quantize: "nf4" });
  if (hasLinears && backend.capabilities.adapters) {
    const adapters = [{ source: newAdapter(source, { rank, key: randomKey() }), trainable: true }];
    add("qlora", `--lora-rank ${rank} --quantize nf4`, { adapters, quantize: "nf4" });
    add("lora", `--lora-rank ${rank}`, { adapters });
  }
  add("full-adam-8bit", "--adam-8bit", { trainable: true, adam8bit: true });
  add("full", "", { trainable: true });
  return modes;
}

function lacksWeights(files: ModelFiles): boolean {
  return isStored(files) && !holdsWholeModel((file) => files.has(file));
}
