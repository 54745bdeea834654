import { evalProblem } from "../evals/contradictions.js";
import { trafficProblem } from "../from-traffic/contradictions.js";
import type { Algorithm } from "../loss/algorithm.js";
import type { Need } from "../loss/token-batch.js";
import { type TrainOptions, trainOptions } from "../options/commands.js";
import { creditOptions, samplingOptions, stalenessOptions } from "../options/groups.js";
import { OptionError } from "../options/parse.js";
import { sandboxOptions, toolOptions } from "../options/tool-groups.js";
import { hasValue } from "../registry/selection.js";

/** What is compared. */
export interface RunChoices {
  readonly options: TrainOptions;
  /** As the user gave them, since a default contradicts nothing. */
  readonly given: Readonly<Partial<Record<keyof TrainOptions, unknown>>>;
  readonly algorithm: Algorithm;
  readonly needs: readonly Need[];
  /** The keys of the given flags of plugins that take part in episodes. */
  readonly pluginKeys: readonly string[];
  /** Those of them that are neither a reward's nor a sandbox's. */
  readonly agentKeys: readonly string[];
}

type Name = (key: string) => string;

/** The options that mean something only where episodes are trained on. */
const TRAINED_EPISODE_KEYS = ["nSamples", ...Object.keys({ ...stalenessOptions, ...creditOptions })];
/** The options that mean something only where episodes are sampled, as in an eval set. */
const EPISODE_KEYS = [
  ...["agentFn", "agent", "rewardFnPath", "reward", "failedReward", "includeThinking"],
  ...Object.keys({ ...samplingOptions, ...toolOptions, ...sandboxOptions }),
];
/** Values that ask for no more than an algorithm that learns from rows does anyway. */
const HARMLESS: Readonly<Record<string, unknown>> = { nSamples: 1, maxStaleness: 0, refillRounds: 0 };

/** Throws if an option would be ignored, or cannot work, because of another. The message names both. */
export function refuseContradictions(choices: RunChoices): void {
  const problem = (name: Name) =>
    trafficProblem(choices, askedKeys(choices), name) ??
    episodeProblem(choices, name) ??
    evalProblem(choices.options, choices.given, choices.algorithm.learnsFrom, name) ??
    modelProblem(choices, name) ??
    settingProblem(choices, name);
  if (problem(String) !== undefined) throw new OptionError(trainOptions, (name) => problem(name) ?? "");
}

/** The keys that an algorithm which learns from rows refuses. With `agent` go the flags of such plugins. */
export function unusedByRowLearner({ evals }: { readonly evals?: readonly unknown[] }): readonly string[] {
  return evals?.length ? TRAINED_EPISODE_KEYS : [...EPISODE_KEYS, ...TRAINED_EPISODE_KEYS];
}

/** The given options that ask for something. */
function askedKeys({ given }: RunChoices): string[] {
  const asked = Object.entries(given).filter(([key, value]) => hasValue(value) && value !== HARMLESS[key]);
  return asked.map(([key]) => key);
}

function episodeProblem(choices: RunChoices, name: Name) {
  const { options, algorithm, pluginKeys } = choices;
  if (algorithm.learnsFrom !== "rows") return undefined;
  const unused = unusedByRowLearner(options);
  const asked = askedKeys(choices).filter((key) => unused.includes(key));
  const keys = [...asked, ...(unused.includes("agent") ? pluginKeys : [])];
  if (keys.length === 0) return undefined;
  const limitsLength = keys.includes("maxNewTokens") || keys.includes("maxPromptTokens");
  return (
    `${method(options, name)} learns from the rows and samples no episodes, so leave out ` +
    `${keys.map(name).join(", ")}.${limitsLength ? ` ${name("maxContextLen")} limits a row's length.` : ""}`
  );
}

function modelProblem({ options, needs }: RunChoices, name: Name) {
  if (needs.includes("teacher") && options.teacherCkpt === undefined) {
    return `${method(options, name)} needs a teacher. Name one with ${name("teacherCkpt")}.`;
  }
  const keys = { teacher: "teacherCkpt", critic: "criticCkpt", reference: "refCkpt" } as const;
  for (const need of ["teacher", "critic", "reference"] as const) {
    if (options[keys[need]] === undefined || needs.includes(need)) continue;
    const remedy = need === "reference" ? `set ${name("klLossCoef")}` : `choose one that has a ${need}`;
    const cause = `${method(options, name)} has no ${need} model`;
    return `${name(keys[need])} would not be used: ${cause}. Leave it out, or ${remedy}.`;
  }
  return undefined;
}

function settingProblem({ options, given }: RunChoices, name: Name) {
  const needsOther = (key: string, other: string) =>
    `${name(key)} has no effect while ${name(other)} is 0. Set that, or leave it out.`;
  if (given.klEstimator !== undefined && options.klLossCoef === 0) {
    return needsOther("klEstimator", "klLossCoef");
  }
  const isStale = options.maxStaleness > 0 || options.fromTraffic !== undefined;
  if (given.maxImportanceWeight !== undefined && !isStale) {
    return needsOther("maxImportanceWeight", "maxStaleness");
  }
  if (options.refillRounds && options.nSamples === 1) {
    return (
      `${name("refillRounds")} replaces groups whose rewards are all equal, and with ${name("nSamples")} 1 ` +
      "that is every group. Take 2 samples or more."
    );
  }
  return undefined;
}

function method({ algo, advEstimator }: TrainOptions, name: Name): string {
  return `${name("algo")} ${algo}${advEstimator ? ` with ${name("advEstimator")} ${advEstimator}` : ""}`;
}
