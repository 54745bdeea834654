export { type Baseline, baselineSchema } from "./baseline.js";
export { trafficBatch } from "./batch.js";
export { hasFeedback, trafficRewards } from "./choose.js";
export { trafficLoss } from "./loss.js";
