import { InputError } from "../errors.js";
import type { Algorithm } from "../loss/algorithm.js";
import { refuseIdleOptions } from "../loss/idle-options.js";
import { PolicyGradient } from "../loss/policy-gradient.js";
import { recombine } from "../loss/recombine.js";
import { type TrainConfig, type TrainOptions, trainOptions } from "../options/commands.js";
import { OptionError } from "../options/parse.js";
import type { PluginOptionValues, Registry } from "../registry/index.js";

/** The run's algorithm, with the advantages and the averaging that the options give it. */
export async function buildAlgorithm(registry: Registry, options: TrainOptions): Promise<Algorithm> {
  const { algo, advEstimator, lossAverage: average } = options;
  const algorithm = await registry.resolve("algorithm", algo);
  if (typeof algorithm.collect !== "function" || typeof algorithm.loss !== "function") {
    throw new InputError(
      `The algorithm "${algo}" must extend PolicyGradient, or have collect and loss methods.`,
    );
  }
  if (advEstimator === undefined && average === undefined) return algorithm;

  if (!(algorithm instanceof PolicyGradient)) {
    const key = advEstimator === undefined ? "lossAverage" : "advEstimator";
    throw new OptionError(
      trainOptions,
      (name) => `${name(key)} is for policy gradients, and ${name("algo")} ${algo} is not one. Leave it out.`,
    );
  }
  if (advEstimator === undefined) return recombine(algorithm, { average });
  const estimator = await registry.resolve("algorithm", advEstimator);
  if (estimator instanceof PolicyGradient) {
    refuseIdleOptions(registry, { ...options, advEstimator });
    return recombine(algorithm, { estimator, average });
  }
  throw new OptionError(
    trainOptions,
    (name) =>
      `${name("advEstimator")} ${advEstimator} has no advantages to give ${name("algo")} ${algo}. ` +
      "Name a policy gradient.",
  );
}

/** The defaults of the options of the algorithms in use. */
export function algorithmDefaults(registry: Registry, options: TrainOptions): PluginOptionValues {
  const defaultsOf = (name: string) => {
    const fields = Object.entries(registry.require("algorithm", name).options?.shape ?? {});
    return Object.fromEntries(fields.map(([key, field]) => [key, field.safeParse(undefined).data]));
  };
  return Object.fromEntries(namesInUse(options).map((name) => [name, defaultsOf(name)]));
}

/** The options with the defaults of the algorithms in use written in, so that the run's record has them. */
export function withAlgorithmDefaults(registry: Registry, options: TrainOptions): TrainOptions {
  const plugins = { ...options.plugins };
  for (const [name, defaults] of Object.entries(algorithmDefaults(registry, options))) {
    const values = { ...plugins[name] };
    for (const [key, value] of Object.entries(defaults)) values[key] ??= value;
    plugins[name] = values;
  }
  return { ...options, plugins };
}

/** Warns of each algorithm that the user seems to have meant: it was given options, or is in their file. */
export function warnOfOtherAlgorithms(
  registry: Registry,
  options: TrainOptions,
  given: TrainConfig,
  warn: (text: string) => void,
): void {
  for (const { name, source } of registry.list("algorithm")) {
    if (namesInUse(options).includes(name)) continue;
    if (Object.hasOwn(options.plugins, name) || (source === "file" && given.algo === undefined)) {
      warn(
        `The run uses the algorithm "${options.algo}", not "${name}". To use that one, add --algo ${name}.`,
      );
    }
  }
}

function namesInUse({ algo, advEstimator }: TrainOptions): string[] {
  return advEstimator === undefined ? [algo] : [algo, advEstimator];
}
