import { isAbsolute } from "node:path";
import { trainFlags } from "../../../../core/src/host.js";
import type { PluginOptionValues, Registry } from "../../../../core/src/index.js";
import { isBuiltinModel } from "./paths.js";
import type { Reading } from "./shorthands.js";

/** The options in each list answer the same question, so a flag for one replaces all of them in the file. */
const RIVALS = [
  ["epochs", "maxSteps"],
  ["datasetPath", "fromTraffic"],
  ["valSplit", "valPath"],
  ["disableThinking", "reasoningMode"],
  ["agent", "env", "agentCommand"],
];

/** Options that only describe another's value in the file, and go when a flag replaces that. */
const DEPENDENTS: Readonly<Record<string, readonly string[]>> = {
  algo: ["advEstimator"],
  modelPath: ["baseCkpt"],
  valSplit: ["valPathSplit"],
  runName: ["savePath"],
  runsDir: ["savePath"],
};

/** Puts the command line's options over the file's. */
export function applyFlags(reading: Reading, registry: Registry): void {
  const { draft, flags } = reading;
  const { plugins: byPlugin, ...given } = flags;
  for (const [key, value] of Object.entries(given)) {
    if (value === draft.values[key]) continue;
    if (value !== false) draft.drop(RIVALS.find((rivals) => rivals.includes(key)) ?? []);
    draft.drop(DEPENDENTS[key] ?? []);
  }
  if (given.epochs !== undefined || given.maxSteps !== undefined) draft.drop(["epochs", "maxSteps"]);
  if (isBuiltinModel(given.modelPath)) replaceCompanions(reading);
  draft.drop(Object.keys(given));
  Object.assign(draft.values, given);
  if (byPlugin !== undefined) mergePluginOptions(reading, byPlugin as PluginOptionValues, registry);
}

/** A teacher, reference or critic shares the policy's vocabulary, and no model on the Hub has tiny's. */
function replaceCompanions({ draft, flags, warn }: Reading): void {
  for (const key of ["teacherCkpt", "refCkpt", "criticCkpt"]) {
    const model = draft.values[key];
    const origin = draft.origins.get(key);
    if (!origin || flags[key] !== undefined || isAbsolute(String(model)) || model === flags.modelPath)
      continue;
    warn(`${origin.name} is ${flags.modelPath} too, since ${model} has another vocabulary.`);
    draft.values[key] = flags.modelPath;
  }
}

function mergePluginOptions({ draft }: Reading, given: PluginOptionValues, registry: Registry): void {
  const merged = { ...(draft.values.plugins as PluginOptionValues | undefined) };
  for (const [name, values] of Object.entries(given)) {
    merged[name] = { ...merged[name], ...values };
    draft.drop(Object.keys(values).map((key) => `${name}.${key}`));
  }
  draft.values.plugins = merged;
  // In core a plugin's flag beats --option, so the file's key for that flag has to go.
  const beaten = trainFlags(registry).filter(
    ({ key, plugin, pluginKey }) => draft.origins.has(key) && given[plugin.name]?.[pluginKey] !== undefined,
  );
  draft.drop(beaten.map(({ key }) => key));
}
