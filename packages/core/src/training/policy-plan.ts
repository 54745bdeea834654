import { join } from "node:path";
import { ChatTokenizer } from "../chat/tokenizer.js";
import type { BackendCapabilities } from "../contracts/backend.js";
import type { VisionSettings } from "../contracts/images.js";
import type { AdapterSource, ModelSource } from "../contracts/model.js";
import { InputError } from "../errors.js";
import { newAdapter } from "../model/lora/adapter.js";
import { openModel, openRoleAdapter } from "../model/open.js";
import { withTrainedTower } from "../model/tower.js";
import { requireLanguageModel } from "../model/value-head.js";
import { randomKey } from "../random.js";
import type { Registry } from "../registry/index.js";
import type { ChosenBackend } from "./choose-backend.js";
import { savedRoles, watchWeights } from "./folders.js";
import { baseOf, type Recipe, type WholeRecipe } from "./loader.js";
import { type CheckedTrainerOptions, optionError } from "./options.js";
import type { TrainerSetup } from "./setup.js";

/** What opening a model takes. Opening reads its config and tokenizer, and none of its weights. */
export interface Opening extends Pick<TrainerSetup, "date" | "signal" | "onProgress"> {
  readonly options: CheckedTrainerOptions;
  readonly registry: Registry;
  readonly backend: ChosenBackend;
  readonly trainable: boolean;
  /** See `TrainerSetup` for both. */
  readonly defaultLoraRank?: number;
  readonly interactive?: boolean;
  onWarning(text: string): void;
}

/** A model that samples, and the weights that it started from. */
export interface Player {
  readonly current: Recipe;
  readonly start: Recipe;
}

/** The policy, opened and checked. */
export interface PolicyPlan {
  readonly source: ModelSource;
  readonly tokenizer: ChatTokenizer;
  /** With LoRA, the size of a new adapter. */
  readonly lora?: { readonly rank: number; readonly alpha?: number };
  readonly shared: Player;
  readonly roles: ReadonlyMap<string, Player>;
}

const FEATURES = {
  adapters: "LoRA adapters",
  values: "a value head",
  quantization: "quantized weights",
  images: "a vision model",
};

/** Opens the policy, and refuses the options that do not suit it. */
export async function planPolicy(opening: Opening): Promise<PolicyPlan> {
  const { options, registry, trainable, signal, onProgress } = opening;
  const { modelPath, baseCkpt, loraRank, loraAlpha, seed, maxContextLen } = options;
  const outline = opening.backend.backend.capabilities.ownModels;
  if (outline) refuseLocalSettings(opening);
  const opened = await openModel(modelPath, registry, { baseCkpt, outline, signal, onProgress });
  const source = trainable && options.trainVision ? unfreezeTower(opened, opening) : opened;
  requireLanguageModel(source, modelPath);
  const tokenizer = await loadTokenizer(source, opening, source.graph.vision);
  const { adapter: saved } = source;
  if (saved) checkSize(saved, options);
  const rank = loraRank ?? (saved ? firstRankOf(saved) : opening.defaultLoraRank);
  const quantize = options.quantize === "none" ? undefined : (options.quantize ?? saved?.quantize);
  if (rank === undefined) refuseLoraOptions(options, trainable && quantize !== undefined);

  const base: WholeRecipe = { source, trainable: false, quantize, maxContextLength: maxContextLen };
  const lora = rank === undefined ? undefined : { rank, alpha: loraAlpha };
  const watch = (folder: string) =>
    registry.has("builtinModel", modelPath) ? undefined : watchWeights(folder);
  const loaded = async (adapter: AdapterSource, folder: string): Promise<Player> => {
    const start = { base, adapter: { source: adapter, trainable: false }, check: await watch(folder) };
    return { start, current: trainable ? { base, adapter: { source: adapter, trainable } } : start };
  };
  const fresh = async (role: string): Promise<Player> => {
    if (!trainable) return { start: base, current: base };
    if (!lora) return { start: { ...base, check: await watch(modelPath) }, current: { ...base, trainable } };
    const adapter = newAdapter(source, { ...lora, quantize, key: randomKey("adapter", seed, role) });
    return { start: base, current: { base, adapter: { source: adapter, trainable } } };
  };

  const shared = await (saved ? loaded(saved, modelPath) : fresh(""));
  const roles = new Map<string, Player>();
  // Sorted, so that the order of the flags changes nothing.
  for (const role of new Set([...options.loraRoles, ...(saved ? await savedRoles(modelPath) : [])].sort())) {
    const own = saved && (await openRoleAdapter(modelPath, role, source, { signal, onProgress }));
    if (own) roles.set(role, await loaded(own, join(modelPath, role)));
    else if (!trainable)
      opening.onWarning(`${modelPath} has no adapter for "${role}", so it plays that role itself.`);
    else if (saved) roles.set(role, { ...shared, current: { base, adapter: { source: saved, trainable } } });
    else roles.set(role, await fresh(role));
  }
  requireCapabilities(shared.current, opening.backend);
  return { source, tokenizer, lora, shared, roles };
}

/** A model's tokenizer, with the run's settings for its template. Without `vision` it refuses images. */
export function loadTokenizer(
  { files }: ModelSource,
  { date, options }: Opening,
  vision?: VisionSettings,
): Promise<ChatTokenizer> {
  const { maxImageTokens, maxImagePixels, maxImageBytes } = options;
  return ChatTokenizer.load(files, {
    ...{ date, vision, maxImageTokens, maxImagePixels, maxImageBytes },
    disableThinking: options.disableThinking,
    reasoningMode: options.reasoningMode,
  });
}

/** Refuses a model that the backend cannot run. */
export function requireCapabilities(recipe: Recipe, { name, backend }: ChosenBackend): void {
  const { source, quantize } = baseOf(recipe);
  const adapter = "adapter" in recipe ? recipe.adapter.source : undefined;
  const needed = [
    ["adapters", adapter !== undefined],
    ["values", source.graph.hasValueHead || adapter?.valueHead !== undefined],
    ["quantization", quantize !== undefined],
    ["images", source.graph.vision !== undefined],
  ] as const satisfies [keyof BackendCapabilities, unknown][];
  for (const [feature, isNeeded] of needed) {
    if (!isNeeded || backend.capabilities[feature]) continue;
    throw new InputError(`The backend "${name}" cannot run ${FEATURES[feature]}. Use another backend.`);
  }
  if (baseOf(recipe).trainable && backend.capabilities.fullTraining === false) {
    throw optionError(
      (option) => `The backend "${name}" cannot train a whole model, only LoRA. Add ${option("loraRank")}.`,
    );
  }
}

/** A backend that has its own models would ignore these. */
function refuseLocalSettings({ options, backend }: Opening): void {
  const keys = ["loraAlpha", "adam8bit", "trainVision"] as const;
  const given = keys.find((key) => options[key]);
  if (!given) return;
  throw optionError((name) => `The backend "${backend.name}" cannot honour ${name(given)}. Leave it out.`);
}

function unfreezeTower(source: ModelSource, { options, defaultLoraRank }: Opening): ModelSource {
  if (!source.graph.vision) {
    throw optionError((name) => `${options.modelPath} takes only text. Leave out ${name("trainVision")}.`);
  }
  if (source.adapter || (options.loraRank ?? defaultLoraRank) !== undefined) {
    throw optionError(
      (name) => `${name("trainVision")} is only for training the whole model: LoRA leaves the tower frozen.`,
    );
  }
  return { ...source, graph: withTrainedTower(source.graph) };
}

function refuseLoraOptions({ loraAlpha, loraRoles }: CheckedTrainerOptions, trainsQuantized: boolean): void {
  if (trainsQuantized) {
    throw optionError(
      (name) =>
        `${name("quantize")} freezes the model, so training needs an adapter on it. Add ${name("loraRank")}.`,
    );
  }
  if (loraAlpha === undefined && loraRoles.length === 0) return;
  const key = loraAlpha === undefined ? "loraRoles" : "loraAlpha";
  throw optionError((name) => `${name(key)} is only for LoRA. Add ${name("loraRank")}, or leave it out.`);
}

function firstRankOf(adapter: AdapterSource): number | undefined {
  return adapter.layers.length > 0 ? rankOf(adapter, 0) : adapter.origin?.rank;
}

function rankOf({ weights, layers }: AdapterSource, layer: number): number {
  return weights[layers[layer].down].shape[0];
}

/** A saved adapter keeps its size, so an option that says otherwise would be ignored. */
function checkSize(adapter: AdapterSource, { modelPath, loraRank, loraAlpha }: CheckedTrainerOptions): void {
  const refusal = (key: "loraRank" | "loraAlpha", given: number, found: string) =>
    optionError(
      (name) =>
        `${name(key)} is ${given}, but the adapter ${modelPath} has ${found}. Leave it out to go on ` +
        "training that adapter, or merge the adapter and start a new one on the result.",
    );
  const first = firstRankOf(adapter);
  if (loraRank !== undefined && loraRank !== first) throw refusal("loraRank", loraRank, `rank ${first}`);
  for (const [layer, { scale }] of adapter.layers.entries()) {
    const rank = rankOf(adapter, layer);
    if (loraRank !== undefined && loraRank !== rank) throw refusal("loraRank", loraRank, `rank ${rank}`);
    if (loraAlpha !== undefined && scale !== loraAlpha / rank) {
      throw refusal("loraAlpha", loraAlpha, `a scale of ${scale} at rank ${rank}`);
    }
  }
}
