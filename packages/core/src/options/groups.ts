import { z } from "zod";
import { KL_ESTIMATORS } from "../batch/kl.js";
import { choice, count, nonNegative, option, positive, real, text, texts, toggle } from "./define.js";
import { append, assign } from "./describe.js";

const byPlugin = { error: "must hold an object of values under each plugin's name" };
// Other trainers and servers write "no limit" as 0 or -1, and their commands should carry over.
const topK = count(-1).transform((k) => (k > 0 ? k : undefined));

/** Which plugin files to load, and their own options. */
export const pluginFileOptions = {
  plugin: option(texts(), { value: "FILE", help: "A file of plugins of any kind", repeat: append }),
  plugins: option(z.record(z.string(), z.record(z.string(), z.unknown(), byPlugin), byPlugin).default({}), {
    flags: ["--option"],
    value: "NAME.KEY=VALUE",
    help: "Set an option of the plugin NAME",
    repeat: assign,
    secret: true,
  }),
};

/** Which agent runs, and which rewards score it. */
export const pluginOptions = {
  agentFn: option(text().optional(), {
    value: "FILE",
    help: "A file with an @agent class, or a run function as its default export",
  }),
  rewardFnPath: option(text().optional(), {
    value: "FILE",
    help: "A file with @reward classes, or a score function as its default export",
  }),
  datasetLoaderFn: option(text().optional(), {
    value: "FILE",
    help: "A file with a @datasetLoader class, or a load function as its default export",
  }),
  agent: option(text().optional(), {
    value: "NAME",
    help: "The agent to run",
    unset: "the one in your files, else the built-in one",
  }),
  reward: option(texts(), {
    value: "NAME",
    help: "A reward for rows that name none",
    unset: "all in your files",
    repeat: append,
  }),
  failedReward: option(real("a number").optional(), {
    value: "X",
    help: "The reward of an episode whose agent fails",
    unset: "leave it out",
  }),
  includeThinking: option(toggle(), { help: "Show rewards each reply's <think> block too" }),
  ...pluginFileOptions,
};

/** How episodes are sampled. */
export const samplingOptions = {
  temperature: option(nonNegative.default(1), { value: "X", help: "Sampling temperature" }),
  topP: option(real("a number above 0, up to 1", (value) => value > 0 && value <= 1).default(1), {
    value: "X",
    help: "Sample from the likeliest tokens that hold this much probability",
  }),
  topK: option(topK.optional(), { value: "N", help: "Sample from the N likeliest tokens; 0 or -1 for all" }),
  greedy: option(toggle(), {
    help: "Always take the likeliest token, whatever the temperature; not for training",
  }),
  maxNewTokens: option(count().optional(), { value: "N", help: "The most tokens in one reply" }),
  maxPromptTokens: option(count().optional(), { value: "N", help: "The most tokens in one prompt" }),
  maxRunningPrompts: option(count().optional(), {
    value: "N",
    help: "The most episodes under way at once",
    unset: "chosen by the backend",
    mayChange: true,
  }),
  agentTimeoutS: option(positive.default(300), {
    value: "SECONDS",
    help: "An episode's time limit, not counting its waits on the model",
    mayChange: true,
  }),
  rewardTimeoutS: option(positive.default(60), {
    value: "SECONDS",
    help: "The time limit of one call to a reward",
    mayChange: true,
  }),
};

/** Limits on a request to the proxy. */
export const requestLimitOptions = {
  maxBodyBytes: option(count().optional(), {
    value: "N",
    help: "The largest request body",
    unset: "32 MiB",
    mayChange: true,
  }),
  maxJsonDepth: option(count().optional(), {
    value: "N",
    help: "The deepest nesting of JSON",
    unset: "64",
    mayChange: true,
  }),
};

/** Limits on the size of input. */
export const limitOptions = {
  maxRowBytes: option(count().optional(), {
    value: "N",
    help: "The largest data row",
    unset: "32 MiB",
    mayChange: true,
  }),
  ...requestLimitOptions,
};

/** What is optimized. Each algorithm's own options are added to these: see `pluginFlags`. */
export const objectiveOptions = {
  algo: option(text().optional(), { value: "NAME", help: "The algorithm" }),
  advEstimator: option(text().optional(), {
    value: "NAME",
    help: "Take the advantages from this algorithm, and only the loss from --algo",
  }),
  lossAverage: option(
    z
      .union([choice("tokens", "episodes"), z.number().positive({ error: "must be above 0" })], {
        error: "must be tokens, episodes or a number above 0",
      })
      .optional(),
    {
      value: "HOW",
      help: "Average the loss over tokens or episodes, or divide each episode's sum by a number",
      unset: "as the algorithm does",
    },
  ),
  klLossCoef: option(nonNegative.default(0), {
    value: "X",
    help: "The weight of the KL penalty to the reference model",
  }),
  klEstimator: option(choice(...KL_ESTIMATORS).default("k3"), {
    value: "NAME",
    help: "How that KL is estimated: k1, k2 or k3",
  }),
  entropyCoef: option(nonNegative.default(0), { value: "X", help: "The weight of the entropy bonus" }),
  finalEntropyCoef: option(nonNegative.optional(), {
    value: "X",
    help: "That weight at the last step, reached linearly",
    unset: "no change",
  }),
  updatesPerBatch: option(count().default(1), { value: "N", help: "Optimizer steps on each batch" }),
};

/** Which episodes and tokens are trained on, and how they share the credit. */
export const creditOptions = {
  turnGamma: option(real("a number from 0 to 1", (value) => value >= 0 && value <= 1).optional(), {
    value: "X",
    help: "Credit each turn with its role's later rewards, discounted by this",
    unset: "each turn gets its role's total",
  }),
  trainToolResults: option(toggle(), { help: "Put loss on tool results too" }),
  dropTruncated: option(toggle(), {
    help: "Leave out episodes that ran out of context or hit the token limit",
  }),
  refillRounds: option(count(0).optional(), {
    value: "N",
    help: "Replace groups whose rewards are all equal with other tasks, up to N times a step",
    unset: "as the algorithm does",
  }),
};

/** Sampling later steps while the weights are updated. */
export const stalenessOptions = {
  maxStaleness: option(count(0).default(0), {
    value: "N",
    help: "Sample up to N steps ahead of the updates; 0 is synchronous",
  }),
  maxImportanceWeight: option(real("a number, 1 or more", (value) => value >= 1).default(2), {
    value: "X",
    help: "The most that a token sampled by older weights may count",
  }),
};
