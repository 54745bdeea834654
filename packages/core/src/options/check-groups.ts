import { count, infoOf, option } from "./define.js";
import { pluginFileOptions } from "./groups.js";
import { loraOptions, modelOptions, optimizerOptions } from "./trainer-groups.js";

const { modelPath, baseCkpt, backend, dtype, threads, maxContextLen, maxBatchTokens, maxImageTokens } =
  modelOptions;

/** Which model `espalier check` sizes, and the options of a run that change its memory. */
export const checkedModelOptions = {
  modelPath: option(modelPath.optional(), { ...infoOf(modelPath), unset: "report on this machine instead" }),
  baseCkpt,
  backend: option(backend, {
    ...infoOf(backend),
    help: "The backend to size it for, even one not usable here",
  }),
  dtype,
  threads,
  worldSize: modelOptions.worldSize,
  tpSize: modelOptions.tpSize,
  shardWeights: optimizerOptions.shardWeights,
  maxContextLen,
  maxBatchTokens,
  maxImageTokens,
  loraRank: option(count().optional(), { ...infoOf(loraOptions.loraRank), unset: "16, or the adapter's" }),
  trainVision: optimizerOptions.trainVision,
};

/** Every option of `espalier check`. */
export const checkOptions = { ...checkedModelOptions, plugin: pluginFileOptions.plugin };
