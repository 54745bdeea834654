import { type Context, createContext, Script } from "node:vm";
import { z } from "zod";
import type { ModelFiles } from "../../contracts/model.js";
import { InputError } from "../../errors.js";
import { isJsonObject } from "../../json-text.js";
import { ADAPTER_CONFIG_FILE, readJsonObject } from "../layout.js";

/** What peft adds to `modules_to_save` for any sequence classifier. Our families call theirs `score`. */
const CLASSIFIER_MODULES: readonly string[] = ["classifier", "pre_classifier", "score"];

/** The others start by subtracting from the base, so their adapters do not fit the base as it is stored. */
const INITS_THAT_KEEP_THE_BASE = [true, false, "gaussian", "eva", "orthogonal", "mica", "nora"];

const MATCH_TIMEOUT_MS = 1000;
let matcher: { script: Script; scope: Context } | undefined;

const rank = z.int({ error: "must be a whole number above 0" }).positive();
const alpha = z.number({ error: "must be a number above 0" }).positive().max(1e9, "must be at most 1e9");
const pattern = z.string().refine(isPattern, { error: "is not a regular expression that JavaScript reads" });
const modules = z.union([pattern, z.array(z.string())], {
  error: "must be a list of names or a regular expression",
});

/** The settings that decide what an adapter computes, with the defaults of peft's `LoraConfig`. */
const settingsSchema = z.object({
  r: rank.default(8),
  lora_alpha: alpha.default(8),
  use_rslora: z.boolean().default(false),
  rank_pattern: z.record(pattern, rank).nullish(),
  alpha_pattern: z.record(pattern, alpha).nullish(),
  target_modules: modules.nullish(),
  target_parameters: z.array(z.string()).nullish(),
  exclude_modules: modules.nullish(),
  layers_to_transform: z.union([z.int(), z.array(z.int())]).nullish(),
});

const configSchema = settingsSchema.extend({
  base_model_name_or_path: z.string().nullish(),
  revision: z.string().nullish(),
  task_type: z.enum(["CAUSAL_LM", "SEQ_CLS"], { error: "must be CAUSAL_LM or SEQ_CLS" }).nullish(),
  modules_to_save: z.array(z.string()).nullish(),
});

/** Settings that change only how peft starts, trains or lays out an adapter. */
const WITHOUT_EFFECT = new Set([
  "auto_mapping",
  "ensure_weight_tying",
  "eva_config",
  "fan_in_fan_out",
  "inference_mode",
  "layers_pattern",
  "lora_dropout",
  "megatron_config",
  "megatron_core",
  "peft_version",
  "qalora_group_size",
  "runtime_config",
  "velora_config",
  // These matter only with an `init_lora_weights` that is refused.
  "astra_config",
  "corda_config",
  "loftq_config",
  "lora_ga_config",
]);

/** The ranks, scales and layers of a LoRA adapter, under peft's names. */
export type LoraSettings = z.output<typeof settingsSchema>;

/** An `adapter_config.json` that asks for nothing but plain LoRA. */
export interface AdapterConfig {
  readonly settings: LoraSettings;
  readonly baseName?: string;
  readonly baseRevision?: string;
  readonly hasValueHead: boolean;
}

/** Reads an adapter's config, and refuses by name any setting that would not be honoured. */
export async function readAdapterConfig(
  files: Pick<ModelFiles, "name" | "readText">,
): Promise<AdapterConfig> {
  const json = (await readJsonObject(files, ADAPTER_CONFIG_FILE)) ?? {};
  const where = `${ADAPTER_CONFIG_FILE} of ${files.name}`;
  const refuse = (key: string) =>
    new InputError(
      `${where} has ${key}: ${JSON.stringify(json[key] ?? null)}, but only plain LoRA on linear layers is ` +
        "supported. Correct that setting if it is a mistake, or merge the adapter into its base with " +
        "peft's merge_and_unload(), and use that model.",
    );
  const unsupported = ["peft_type", ...Object.keys(json)].find((key) => !isHonoured(key, json[key]));
  if (unsupported !== undefined) throw refuse(unsupported);

  const parsed = configSchema.safeParse(json);
  if (!parsed.success) {
    const [issue] = parsed.error.issues;
    const { message } = issue.code === "invalid_key" ? issue.issues[0] : issue;
    throw new InputError(`${where} is wrong at ${issue.path.join(".")}: ${message}.`);
  }
  const { base_model_name_or_path, revision, task_type, modules_to_save, ...settings } = parsed.data;
  const hasValueHead = task_type === "SEQ_CLS";
  if (modules_to_save?.some((name) => !hasValueHead || !CLASSIFIER_MODULES.includes(name))) {
    throw refuse("modules_to_save");
  }
  return {
    settings,
    baseName: base_model_name_or_path || undefined,
    baseRevision: revision && revision !== "main" ? revision : undefined,
    hasValueHead,
  };
}

/** peft gains variants with most releases, and each is off by default. So one that is unknown must be off. */
function isHonoured(key: string, value: unknown): boolean {
  if (key === "peft_type") return value === "LORA";
  if (key === "bias") return value === "none";
  if (key === "init_lora_weights") return INITS_THAT_KEEP_THE_BASE.some((init) => init === value);
  if (Object.hasOwn(configSchema.shape, key) || WITHOUT_EFFECT.has(key)) return true;
  return !value || ((Array.isArray(value) || isJsonObject(value)) && Object.keys(value).length === 0);
}

function isPattern(text: string): boolean {
  try {
    return Boolean(new RegExp(text));
  } catch {
    return false;
  }
}

/** The index of the first pattern that a module's name matches, or -1. A pattern may backtrack for ever. */
function firstMatch(patterns: readonly string[], module: string): number {
  if (patterns.length === 0) return -1;
  matcher ??= { script: new Script("find()"), scope: createContext({}) };
  matcher.scope.find = () => patterns.findIndex((pattern) => new RegExp(pattern).test(module));
  try {
    return matcher.script.runInContext(matcher.scope, { timeout: MATCH_TIMEOUT_MS });
  } catch {
    throw new InputError(
      `${ADAPTER_CONFIG_FILE} has a regular expression that is too much work to match against ${module}. ` +
        "Avoid nested repeats, such as (.+)+.",
    );
  }
}

/** How peft matches a name against a list of targets. */
export function endsInOneOf(name: string, targets: readonly string[]): boolean {
  return targets.some((target) => name === target || name.endsWith(`.${target}`));
}

/** Whether peft puts LoRA on this linear module. Undefined if the settings leave that to peft's defaults. */
export function isTargeted(settings: LoraSettings, module: string): boolean | undefined {
  const { target_modules: targets, exclude_modules: excluded, layers_to_transform: layers } = settings;
  const matches = (names: string | string[]) =>
    typeof names === "string" ? firstMatch([`^(?:${names})$`], module) === 0 : endsInOneOf(module, names);
  if (excluded && matches(excluded)) return false;
  if (!targets) return undefined;
  if (typeof targets === "string") return targets.toLowerCase() === "all-linear" || matches(targets);
  const indices = [layers ?? []].flat();
  if (indices.length === 0 || targets.includes(module)) return matches(targets);
  return matches(targets) && indices.includes(Number(/\.(\d+)\./.exec(module)?.[1]));
}

/** A module's rank, and the factor on its adapter's output. The first pattern that ends its name wins. */
export function rankAndScale(settings: LoraSettings, module: string): { rank: number; scale: number } {
  const lookUp = (values: Record<string, number> | null | undefined): number | undefined => {
    const patterns = Object.keys(values ?? {}).map((key) => `^(?:.*\\.)?(?:${key})$`);
    return Object.values(values ?? {})[firstMatch(patterns, module)];
  };
  const rank = lookUp(settings.rank_pattern) ?? settings.r;
  const alpha = lookUp(settings.alpha_pattern) ?? settings.lora_alpha;
  return { rank, scale: alpha / (settings.use_rslora ? Math.sqrt(rank) : rank) };
}

/** The text of an `adapter_config.json`. It has only long-standing keys, since peft warns of unknown ones. */
export function adapterConfigText(config: AdapterConfig, storedTransposed: boolean): string {
  const { settings, baseName, hasValueHead } = config;
  const json = {
    peft_type: "LORA",
    task_type: hasValueHead ? "SEQ_CLS" : "CAUSAL_LM",
    base_model_name_or_path: baseName,
    r: settings.r,
    lora_alpha: settings.lora_alpha,
    use_rslora: settings.use_rslora,
    rank_pattern: settings.rank_pattern ?? {},
    alpha_pattern: settings.alpha_pattern ?? {},
    target_modules: settings.target_modules,
    target_parameters: settings.target_parameters ?? undefined,
    exclude_modules: settings.exclude_modules ?? undefined,
    layers_to_transform: settings.layers_to_transform ?? undefined,
    modules_to_save: hasValueHead ? ["score"] : null,
    fan_in_fan_out: storedTransposed,
    lora_dropout: 0,
    bias: "none",
    inference_mode: true,
  };
  return `${JSON.stringify(json, null, 2)}\n`;
}
