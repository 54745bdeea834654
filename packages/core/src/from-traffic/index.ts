export { type Baseline, baselineSchema } from "./baseline.js";
export { trafficBatch } from "./batch.js";
export { hasFeedback, type TrafficLearningOptions, trafficRewards } from "./choose.js";
export { trafficLoss } from "./loss.js";
