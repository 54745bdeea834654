import { PolicyGradient } from "../loss/policy-gradient.js";
import { fromTrafficOptions } from "../options/from-traffic-groups.js";
import { samplingOptions } from "../options/groups.js";
import { EPISODE_KINDS } from "../options/plugin-flags.js";
import { toolOptions } from "../options/tool-groups.js";
import type { RunChoices } from "../planning/contradictions.js";
import { hasValue } from "../registry/selection.js";
import { playsEvals } from "./plan.js";

/** The options of a data set, and of sampling groups from it. */
const SAMPLED_KEYS = [
  ...["datasetPath", "split", "valSplit", "nSamples", "maxStaleness", "refillRounds"],
  ...["advEstimator", "trainToolResults", "loraRoles"],
];
/** The options that only the evals of a run on traffic can use. */
const PLAYED_KEYS = [
  ...["agentFn", "agent", "failedReward", "datasetLoaderFn"],
  ...Object.keys({ ...samplingOptions, ...toolOptions }).filter((key) => key !== "rewardTimeoutS"),
];

/** The kinds of plugin whose flags go with those. Rewards, and their sandboxes, also score the traffic. */
export const PLAYING_KINDS = EPISODE_KINDS.filter((kind) => kind !== "reward" && kind !== "sandbox");

/** The keys that a run on traffic refuses. */
export function unusedWithTraffic(options: Parameters<typeof playsEvals>[0]): readonly string[] {
  return playsEvals(options) ? SAMPLED_KEYS : [...SAMPLED_KEYS, ...PLAYED_KEYS];
}

/** What is wrong with the options that bear on traffic, if anything. `asked` are the keys that were given. */
export function trafficProblem(
  { options, algorithm, needs, agentKeys }: RunChoices,
  asked: readonly string[],
  name: (key: string) => string,
): string | undefined {
  const traffic = name("fromTraffic");
  if (options.fromTraffic === undefined) {
    const idle = asked.find((key) => key in fromTrafficOptions);
    return idle && `${name(idle)} is for recorded traffic. Add ${traffic}, or leave it out.`;
  }
  const unused = unusedWithTraffic(options);
  const keys = [...asked.filter((key) => unused.includes(key)), ...(playsEvals(options) ? [] : agentKeys)];
  if (keys.length > 0) {
    const evals = ` To evaluate, give tasks with ${name("valPath")} or ${name("evals")}.`;
    return (
      `${traffic} trains on recorded episodes, one at a time, and samples none, so leave out ` +
      `${keys.map(name).join(", ")}.${keys.includes("valSplit") ? evals : ""}`
    );
  }
  const { learnsFrom = "rewards" } = algorithm;
  const other = needs.find((need) => need !== "reference");
  if (other || learnsFrom !== "rewards" || !(algorithm instanceof PolicyGradient)) {
    const cause = other ? `needs a ${other}` : "is not a policy gradient on rewards";
    return `${name("algo")} ${options.algo} ${cause}, so ${traffic} cannot use its loss. Choose another.`;
  }
  const scorer = (["reward", "rewardFnPath"] as const).find((key) => hasValue(options[key]));
  if (options.feedbackOnly && scorer && !playsEvals(options)) {
    return `With ${name("feedbackOnly")} and no evals, ${name(scorer)} would score nothing. Leave one out.`;
  }
  return undefined;
}
