import { existsSync } from "node:fs";
import { isAbsolute } from "node:path";
import { z } from "zod";
import { option, parseOptions, RepeatedFlag } from "../../../../core/src/host.js";
import type { PluginKind, Problem, Registry } from "../../../../core/src/index.js";
import { problemsOf } from "../../errors.js";
import type { Method } from "./idle-keys.js";
import { type ConfigKey, nameOf } from "./keys.js";
import { isBuiltinModel } from "./paths.js";
import { didYouMean } from "./settings.js";
import type { Reading } from "./shorthands.js";

/** The options that name plugins. Tools are left to core, since an MCP server may have them. */
const NAMING: Readonly<Record<string, PluginKind>> = {
  algo: "algorithm",
  advEstimator: "algorithm",
  agent: "agent",
  env: "environment",
  reward: "reward",
  backend: "backend",
  sandbox: "sandbox",
};

/** The flags that are known and valid, and a problem for each of the others. */
export function checkFlags(given: Readonly<Record<string, unknown>>, keys: readonly ConfigKey[]) {
  const flags: Record<string, unknown> = {};
  const problems: Problem[] = [];
  for (const [name, value] of Object.entries(given)) {
    const misnamed = keys.some(({ option: key }) => key === name) ? undefined : keyAsFlag(name, keys);
    if (misnamed) {
      problems.push({ text: misnamed });
      continue;
    }
    // The flag of a user's plugin is still text, which core reads.
    const isChecked = (key: string) => key === name && !(value instanceof RepeatedFlag);
    const shape = keys.flatMap(({ option: key, schema, flags, help, secret }) =>
      key ? [[key, option(isChecked(key) ? schema : z.unknown().optional(), { flags, help, secret })]] : [],
    );
    try {
      parseOptions(Object.fromEntries(shape), { [name]: value });
      flags[name] = value;
    } catch (error) {
      problems.push(...problemsOf(error));
    }
  }
  return { flags, problems };
}

/** What to say of an unknown flag that is spelled like a key of the file, such as `--group-size`. */
function keyAsFlag(name: string, keys: readonly ConfigKey[]): string | undefined {
  const field = name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
  const key = keys.find(
    ({ path, flags }) => flags.length > 0 && (nameOf(path) === field || path === `${field}.path`),
  );
  return (
    key && `Unknown option --${field.replaceAll("_", "-")}. The flag for ${key.path} is ${key.flags[0]}.`
  );
}

/** Checks the models and plugins that the file names. It returns whether the algorithm is a fitting one. */
export function checkNames(reading: Reading, method: Method, registry: Registry): boolean {
  const { draft, flags, settings, report } = reading;
  if (draft.values.modelPath === undefined && !settings.has("model.path")) {
    report(
      undefined,
      "model.path is missing. Give a model's folder, a Hub id or tiny, there or with --ckpt.",
    );
  }
  for (const { key, name, tree } of settings.values()) {
    if (key.value !== "MODEL" || !draft.origins.has(key.option ?? "")) continue;
    for (const model of [draft.values[key.option ?? ""]].flat().map(String)) {
      const exists = isAbsolute(model) ? existsSync(model) : registry.has("builtinModel", model);
      // A model that is served elsewhere may have any name.
      const mayBeRemote = !isAbsolute(model) && (!/^[^/]*$|\/.*\//.test(model) || draft.values.backend);
      if (exists || mayBeRemote) continue;
      report(
        tree.line,
        `${name}: there is no folder ${model}. Give a folder, a Hub id (owner/name) or tiny.`,
      );
    }
  }

  let isKnown = true;
  for (const [key, kind] of Object.entries(NAMING)) {
    const origin = draft.origins.get(key);
    const unknown = [draft.values[key]].flat().filter((name) => !registry.has(kind, String(name)));
    if (!origin || unknown.length === 0) continue;
    const known = registry.list(kind).map(({ name }) => name);
    for (const name of unknown.map(String)) {
      report(origin.line, `${origin.name} names the unknown ${kind} "${name}".${didYouMean(name, known)}`);
    }
    draft.drop([key]);
    isKnown &&= key !== "algo";
  }

  const [type, name] = [settings.get("dataset_type"), settings.get("algorithm.name")];
  if (!isKnown || flags.algo !== undefined || !type?.value || !name || method.hasTeacher === undefined) {
    return isKnown;
  }
  const fits = type.value === "rl" ? !method.learnsFromRows : type.value === name.value;
  if (!fits)
    report(name.tree.line, `${name.name} ${name.value} does not go with dataset_type ${type.value}.`);
  return fits;
}

/** Warns where a file from ReinforceNow, which always has a `project_id`, means something else here. */
export function warnOfDifferences({ draft, settings, warn }: Reading): void {
  if (!settings.has("project_id")) return;
  const { loraRank, modelPath } = draft.values;
  if (loraRank === undefined && !settings.has("model.qlora_rank") && !isBuiltinModel(modelPath)) {
    warn("With no model.qlora_rank, the whole model is trained. ReinforceNow's default is qlora_rank: 32.");
  }
  if (draft.origins.get("maxToolResponse")?.name === "rollout.max_tool_response") {
    warn("rollout.max_tool_response counts bytes, where ReinforceNow counts tokens of about 4 bytes.");
  }
}
