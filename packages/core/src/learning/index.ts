export { planLearning } from "./plan.js";
export { startLearning } from "./start.js";
