import type { ModelGraph } from "../graph.js";
import { formsOf, isPerExpert, tensorNames } from "../weights/stored-form.js";
import { endsInOneOf, type LoraSettings } from "./config.js";
import { type LinearModule, linearModules, moduleName } from "./modules.js";

/**
 * Targets just these modules: by their last names, as servers expect, unless that would take in others. peft
 * takes `gate_proj` to mean the experts' too, at twice the rank, so beside experts it is `mlp.gate_proj`.
 */
export function namingModules(
  settings: LoraSettings,
  modules: readonly LinearModule[],
  graph: ModelGraph,
): LoraSettings {
  const layers = graph.weights.flatMap((weight) => {
    const forms = formsOf(weight);
    return tensorNames(weight, forms.find(isPerExpert) ?? forms[0]).map(moduleName);
  });
  const ownLayers = modules
    .filter(({ isParameter }) => !isParameter)
    .flatMap(({ parts: [{ weight, form }] }) => tensorNames(graph.weights[weight], form).map(moduleName));
  const parametersOf = (some: readonly LinearModule[]) =>
    some.filter(({ isParameter }) => isParameter).map(({ name }) => name);
  const target_parameters = shortest(parametersOf(modules), parametersOf(linearModules(graph)), [3]);
  return {
    ...settings,
    target_modules: shortest(ownLayers, layers, [1, 2]),
    ...(target_parameters.length > 0 && { target_parameters }),
  };
}

/** The names cut to their last few words, if that still picks just them out of `all`. */
function shortest(names: string[], all: readonly string[], wordCounts: readonly number[]): string[] {
  const wanted = new Set(names);
  const endings = (words: number) =>
    [...new Set(names.map((name) => name.split(".").slice(-words).join(".")))].sort();
  const fits = (targets: string[]) => all.every((name) => wanted.has(name) === endsInOneOf(name, targets));
  return wordCounts.map(endings).find(fits) ?? names;
}
