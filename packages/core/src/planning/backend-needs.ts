import type { CommandModel } from "../commands/command-model.js";
import { InputError } from "../errors.js";
import type { Algorithm } from "../loss/algorithm.js";
import { type TrainOptions, trainOptions } from "../options/commands.js";
import { OptionError } from "../options/parse.js";
import { flagOptions } from "../options/plugin-flags.js";
import type { PluginOptionValues } from "../registry/index.js";
import { metaOf } from "../registry/meta.js";
import { givenFlags } from "./idle-flags.js";

const FLAG_NEEDS = [
  { capability: "constraints", words: "grammars" },
  { capability: "values", words: "value heads" },
] as const;

/** Refuses a run whose loss or sampling needs what its backend declares that it cannot do. */
export function refuseUnmetTraining(model: CommandModel, options: TrainOptions, algorithm: Algorithm): void {
  if (!model.namedBackend) return;
  const { name: backend, backend: named } = model.namedBackend;
  const refuse = (lack: string, asked: Record<string, unknown>) => {
    const keys = Object.keys(asked).filter((key) => asked[key]);
    if (keys.length === 0) return;
    throw new OptionError(
      trainOptions,
      (name) =>
        `The backend "${backend}" ${lack}. ` +
        `Leave out ${keys.map(name).join(" and ")}, or use another backend.`,
    );
  };
  const { entropyCoef, finalEntropyCoef, temperature, topP, topK = 0, fromTraffic } = options;
  if (!named.capabilities.entropy) refuse("gives no entropies", { entropyCoef, finalEntropyCoef });
  if (named.capabilities.distributions === false && algorithm.learnsFrom !== "rows") {
    refuse("trains only at temperature 1 over the whole vocabulary, so it must sample that way too", {
      temperature: temperature !== 1,
      topP: topP !== 1,
      topK: topK > 0,
    });
  }
  if (fromTraffic !== undefined) requireLocalWeights(model, "Training on recorded traffic");
}

/** Refuses a plugin's flag whose schema `needs` a capability: with any value, or only with that of `when`. */
export function refuseUnmetFlags({ namedBackend, registry }: CommandModel, values: PluginOptionValues): void {
  if (!namedBackend) return;
  for (const flag of givenFlags(registry, values)) {
    const need = FLAG_NEEDS.find(({ capability }) => capability === metaOf(flag.schema, "needs"));
    if (!need || namedBackend.backend.capabilities[need.capability]) continue;
    const when = metaOf(flag.schema, "when");
    if (when !== undefined && when !== values[flag.plugin.name][flag.pluginKey]) continue;
    throw new OptionError(flagOptions([flag]), (name) => {
      const asked = when === undefined ? name(flag.key) : `${name(flag.key)} ${when}`;
      const cause = `The backend "${namedBackend.name}" has no ${need.words}, which ${asked} needs`;
      return `${cause}. Leave it out, or use another backend.`;
    });
  }
}

/** Refuses a backend that has its own models, for a use that reads their weights here. */
export function requireLocalWeights({ namedBackend }: CommandModel, use: string): void {
  if (!namedBackend?.backend.capabilities.ownModels) return;
  throw new InputError(
    `${use} needs the weights on this machine, and the backend "${namedBackend.name}" keeps them ` +
      "elsewhere. Use another backend: the adapters that this one saves load there too.",
  );
}
