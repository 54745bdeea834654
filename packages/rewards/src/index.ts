import "./reward-model.js";

export { CodeTests } from "./code-tests/reward.js";
export { ExactMatch } from "./exact-match.js";
export { F1 } from "./f1.js";
export { Format } from "./format.js";
export { LlmJudge } from "./judge/llm-judge.js";
export { LlmRank } from "./judge/llm-rank.js";
export { Length } from "./length.js";
export { type MathOptions, matchesMathAnswer } from "./math/match.js";
export { MathReward } from "./math/reward.js";
export { ToolUseReward } from "./tool-use.js";

declare module "../../core/src/index.js" {
  interface PluginConfig {
    rewardCkpt?: string;
  }
}
