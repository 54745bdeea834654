import { z } from "zod";
import { InputError } from "../errors.js";
import { groupBy } from "../group-by.js";
import { type PluginKind, Registry } from "../registry/index.js";
import { chooseAgent, hasValue } from "../registry/selection.js";
import { dataOptions } from "./data-groups.js";
import { count, infoOf, type OptionShape, option, text } from "./define.js";
import { evalOutputOptions, loggerOptions, passThreshold, validationOptions } from "./eval-groups.js";
import { fromTrafficOptions } from "./from-traffic-groups.js";
import {
  creditOptions,
  limitOptions,
  objectiveOptions,
  pluginOptions,
  requestLimitOptions,
  samplingOptions,
  stalenessOptions,
} from "./groups.js";
import { gateOptions, learnerOptions, learnOptions } from "./learn-groups.js";
import { outputOptions } from "./output-groups.js";
import {
  OptionError,
  type OptionsInput,
  type OptionsOutput,
  parseKnownOptions,
  parseOptions,
} from "./parse.js";
import { flagOptions, type PluginFlag, pluginFlags, withFlagValues } from "./plugin-flags.js";
import { recordOptions } from "./record-groups.js";
import { loadLimitOptions, servedModelOptions, serverOptions } from "./server-groups.js";
import { sandboxOptions, toolOptions } from "./tool-groups.js";
import { companionOptions, loraOptions, modelOptions, optimizerOptions } from "./trainer-groups.js";

/** A command's options, under the headings of its help. */
export type OptionGroups = Readonly<Record<string, OptionShape>>;

const { maxRunningPrompts, agentTimeoutS, rewardTimeoutS, ...requestOptions } = samplingOptions;
const { agentFn, rewardFnPath, datasetLoaderFn, plugin } = pluginOptions;

const trainDataOptions = {
  ...dataOptions,
  datasetPath: option(dataOptions.datasetPath.optional(), {
    ...infoOf(dataOptions.datasetPath),
    unset: "required without --from-traffic",
  }),
};

/** Every option of `train` but the plugins' own. */
export const trainOptions = {
  ...modelOptions,
  ...loraOptions,
  ...pluginOptions,
  ...toolOptions,
  ...sandboxOptions,
  ...trainDataOptions,
  ...fromTrafficOptions,
  ...validationOptions,
  ...samplingOptions,
  ...stalenessOptions,
  ...objectiveOptions,
  ...companionOptions,
  ...creditOptions,
  ...optimizerOptions,
  ...outputOptions,
  ...loggerOptions,
  ...limitOptions,
};

/** Which model to sample from, where nothing is trained. */
export const frozenModelOptions = {
  ...modelOptions,
  loraRoles: option(loraOptions.loraRoles, {
    ...infoOf(loraOptions.loraRoles),
    help: "A role whose own adapter to load",
    unset: "those in a local adapter's folder",
  }),
};

const evalDataOptions = {
  datasetPath: dataOptions.datasetPath,
  split: dataOptions.split,
  valSplit: option(validationOptions.valSplit, {
    value: "X",
    help: "Play only the rows that training with this share and --seed holds out",
  }),
  batchSize: option(count().default(256), { value: "N", help: "Tasks held in memory at once" }),
  nSamples: option(count().default(1), infoOf(dataOptions.nSamples)),
  passThreshold,
};
/** Every option of `evaluate` but the plugins' own. */
export const evalOptions = {
  ...frozenModelOptions,
  ...pluginOptions,
  ...toolOptions,
  ...sandboxOptions,
  ...evalDataOptions,
  ...samplingOptions,
  ...evalOutputOptions,
  ...limitOptions,
};
const serveOptions = {
  ...modelOptions,
  ...servedModelOptions,
  ...requestOptions,
  ...serverOptions,
  ...recordOptions,
  ...learnOptions,
  ...requestLimitOptions,
  ...loadLimitOptions,
};

/**
 * The keys that algorithms add to `TrainConfig`, as shorthand for entries of `plugins`. They are known only
 * at run time, so a package that wants its own type-checked declares them into this interface.
 */
// biome-ignore lint/suspicious/noEmptyInterface: it is filled by declaration merging
export interface AlgorithmConfig {}

/** The same for the keys that other plugins add, to `TrainConfig` and `EvalConfig`. */
// biome-ignore lint/suspicious/noEmptyInterface: it is filled by declaration merging
export interface PluginConfig {}

/** What `train` takes: the flags of `espalier train`, by their keys. */
export type TrainConfig = OptionsInput<typeof trainOptions> & AlgorithmConfig & PluginConfig;
/** What `evaluate` takes: the flags of `espalier eval`, by their keys. */
export type EvalConfig = OptionsInput<typeof evalOptions> & PluginConfig;
/** What `serve` takes: the flags of `espalier serve`, by their keys. */
export type ServeConfig = OptionsInput<typeof serveOptions> & PluginConfig;

/** The options of `train`, checked and with their defaults. */
export type TrainOptions = OptionsOutput<typeof trainOptions> & { readonly algo: string };
/** The options of `evaluate`, checked and with their defaults. */
export type EvalOptions = OptionsOutput<typeof evalOptions>;
/** The options of `serve`, checked and with their defaults. */
export type ServeOptions = OptionsOutput<typeof serveOptions>;

/** The options of `train`, with those of the plugins that are registered by now. */
export function trainOptionGroups(registry = new Registry()): OptionGroups {
  const unset = defaultAlgorithm(registry);
  const algo = option(text().optional(), { ...infoOf(objectiveOptions.algo), unset });
  return {
    Model: { ...modelOptions, ...loraOptions },
    ...pluginGroups(registry),
    Data: trainDataOptions,
    Traffic: fromTrafficOptions,
    Evals: validationOptions,
    Sampling: { ...samplingOptions, ...stalenessOptions },
    Algorithm: { ...objectiveOptions, algo, ...companionOptions, ...creditOptions },
    "Options of algorithms": flagOptions(algorithmFlags(registry)),
    Optimizer: optimizerOptions,
    Output: outputOptions,
    Logging: { ...loggerOptions, ...flagOptions(loggerFlags(registry)) },
    Limits: limitOptions,
  };
}

/** The options of `evaluate`. */
export function evalOptionGroups(): OptionGroups {
  return {
    Model: frozenModelOptions,
    ...pluginGroups(new Registry()),
    Data: evalDataOptions,
    Sampling: samplingOptions,
    Output: evalOutputOptions,
    Limits: limitOptions,
  };
}

/** The options of `serve`. */
export function serveOptionGroups(): OptionGroups {
  return {
    Model: { ...modelOptions, ...servedModelOptions },
    Sampling: requestOptions,
    Server: serverOptions,
    Limits: { ...requestLimitOptions, ...loadLimitOptions },
    Recording: recordOptions,
    Learning: learnerOptions,
    Gate: gateOptions,
    ...pluginGroups(new Registry()),
  };
}

/** The options that name plugin files. */
export const pluginPathOptions = { agentFn, rewardFnPath, datasetLoaderFn, plugin };

/** The flags of all of a registry's plugins but the algorithms and loggers. */
export function episodeFlags(registry: Registry): PluginFlag[] {
  const plugins = registry.list().filter(({ kind }) => kind !== "algorithm" && kind !== "logger");
  return pluginFlags(plugins, { ...trainOptions, ...evalOptions });
}

/** The flags of all of a registry's plugins. */
export function trainFlags(registry: Registry): PluginFlag[] {
  return [...algorithmFlags(registry), ...episodeFlags(registry), ...loggerFlags(registry)];
}

/** The options of `train` for this config, which needs a data set unless it names recorded traffic. */
export function trainOptionsFor(config: TrainConfig): typeof trainOptions {
  // Only the check is stricter: what comes out is of the same type.
  const strict = { ...trainOptions, datasetPath: dataOptions.datasetPath } as unknown as typeof trainOptions;
  return config?.fromTraffic === undefined ? strict : trainOptions;
}

/** Checks the options of `train`, with the flags of the registry's plugins, and names the algorithm. */
export function parseTrainConfig(config: TrainConfig, registry = new Registry()): TrainOptions {
  const flags = trainFlags(registry);
  const options = parseWithFlags(trainOptionsFor(config), flags, config);
  if (options.greedy || options.temperature === 0) {
    throw new OptionError(trainOptions, (name) => {
      const cause = options.greedy ? name("greedy") : `${name("temperature")} 0`;
      return `${cause} is not for training: a task's episodes would all be the same. Leave it out.`;
    });
  }
  const algo = options.algo ?? defaultAlgorithm(registry);
  if (algo === undefined) throw new InputError("No algorithm is the default. Name one with --algo.");
  const algorithm = [algo, options.advEstimator ?? algo];
  for (const name of algorithm) registry.require("algorithm", name);
  const inUse = { algorithm, agent: agentInUse(registry, options, flags, { ...config }) };
  const plugins = withFlagValues(options.plugins, flags, { ...config }, inUse);
  return { ...options, ...(options.fromTraffic !== undefined && { nSamples: 1 }), algo, plugins };
}

/** Checks the options of `evaluate`, with the flags of the registry's plugins. */
export function parseEvalConfig(config: EvalConfig, registry = new Registry()): EvalOptions {
  return parseWithEpisodeFlags(evalOptions, config, registry);
}

/** Checks the options of `serve`, with the flags of the plugins that its gate may use. */
export function parseServeConfig(config: ServeConfig, registry = new Registry()): ServeOptions {
  return parseWithEpisodeFlags(serveOptions, config, registry);
}

function parseWithEpisodeFlags<Shape extends typeof pluginOptions>(
  shape: Shape,
  config: object,
  registry: Registry,
): OptionsOutput<Shape> {
  const flags = episodeFlags(registry);
  const options = parseWithFlags(shape, flags, config);
  const chosen = options as OptionsOutput<typeof pluginOptions>;
  const inUse = { agent: agentInUse(registry, chosen, flags, { ...config }) };
  return { ...options, plugins: withFlagValues(chosen.plugins, flags, { ...config }, inUse) };
}

function pluginGroups(registry: Registry): OptionGroups {
  const headings: Partial<Record<PluginKind, string>> = {
    tool: "Tools",
    toolSource: "Tools",
    sandbox: "Sandbox",
  };
  const flags = groupBy(episodeFlags(registry), ({ plugin }) => headings[plugin.kind] ?? "Plugins");
  const own = { Plugins: pluginOptions, Tools: toolOptions, Sandbox: sandboxOptions };
  // A flag that plugins of two kinds share is listed once.
  const listed = new Set<string>();
  const under = (heading: string) =>
    Object.entries(flagOptions(flags.get(heading) ?? [])).filter(
      ([key]) => !listed.has(key) && listed.add(key),
    );
  return Object.fromEntries(
    Object.entries(own).map(([heading, shape]) => [
      heading,
      { ...shape, ...Object.fromEntries(under(heading)) },
    ]),
  );
}

/** Only asked if an agent's flag is given, since a run on rows may well have no one agent. */
function agentInUse(
  registry: Registry,
  { agent, plugins }: Pick<EvalOptions, "agent" | "plugins">,
  flags: readonly PluginFlag[],
  config: Readonly<Record<string, unknown>>,
): string[] | undefined {
  const given = flags.filter(({ key, plugin }) => plugin.kind === "agent" && config[key] !== undefined);
  if (given.length === 0) return undefined;
  const chosen = chooseAgent(registry, agent, ({ name }, key) => {
    const flag = given.find(({ plugin, pluginKey }) => plugin.name === name && pluginKey === key);
    return hasValue(flag ? config[flag.key] : plugins[name]?.[key]);
  });
  return chosen === undefined ? [] : [registry.require("agent", chosen).name];
}

function algorithmFlags(registry: Registry): PluginFlag[] {
  return pluginFlags(registry.list("algorithm"), trainOptions);
}

function loggerFlags(registry: Registry): PluginFlag[] {
  return pluginFlags(registry.list("logger"), trainOptions);
}

function defaultAlgorithm(registry: Registry): string | undefined {
  return registry.list("algorithm").findLast((algorithm) => algorithm.default)?.name;
}

/** The flags' keys are only allowed here. Their values are checked by the plugins that take them. */
function parseWithFlags<Shape extends OptionShape>(
  shape: Shape,
  flags: readonly PluginFlag[],
  config: object,
) {
  const allowed = flags.map(({ key, flag }) => [
    key,
    option(z.unknown().optional(), { flags: [flag], help: "" }),
  ]);
  parseOptions({ ...Object.fromEntries(allowed), ...shape }, config);
  return parseKnownOptions(shape, config);
}
