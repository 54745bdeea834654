import { count, nonNegative, option, positive, text, texts, toggle } from "./define.js";
import { append } from "./describe.js";
import { creditOptions, stalenessOptions } from "./groups.js";

/** Which recorded episodes are too stale, and how the rewards of the others become advantages. */
const weighingOptions = {
  maxDivergence: option(positive.default(1), {
    value: "NATS",
    help: "Drop an episode whose logprobs have moved by more than this since it was served, per token",
  }),
  maxAgeHours: option(positive.optional(), {
    value: "HOURS",
    help: "Drop an episode that is older than this",
    unset: "no limit",
  }),
  maxVersionLag: option(count(0).optional(), {
    value: "N",
    help: "Drop an episode whose weights are more than N optimizer steps behind",
    unset: "no limit",
  }),
  baselineWindow: option(count(0).default(256), {
    value: "N",
    help: "How many earlier episodes the running baseline remembers",
  }),
  rewardClip: option(nonNegative.default(10), {
    value: "X",
    help: "Clip a reward to X times the usual distance from the median; 0 for never",
  }),
  feedbackOnly: option(toggle(), { help: "Do not have the rewards score traffic that has no feedback" }),
};

/** What `train --from-traffic` and `serve --learn` both take. */
export const trafficLearningOptions = {
  ...weighingOptions,
  maxImportanceWeight: stalenessOptions.maxImportanceWeight,
  turnGamma: creditOptions.turnGamma,
};

/** The options of `train` that are only for recorded traffic. */
export const fromTrafficOptions = {
  fromTraffic: option(text().optional(), {
    value: "DIR",
    help: "Train on the rewarded episodes that serve --record wrote here, in place of --dataset-path",
  }),
  trafficModel: option(texts(), {
    value: "NAME",
    help: "Train on the responses of the model that was served under this name",
    unset: "the only one",
    repeat: append,
  }),
  ...weighingOptions,
};
