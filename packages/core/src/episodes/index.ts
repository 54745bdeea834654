export { withPluginLine } from "./blame.js";
export { episodeSlots } from "./places.js";
export { NO_REWARD, unplayedEnvironment } from "./plan.js";
export { Preflight } from "./preflight.js";
export {
  DEFAULT_ROLE,
  type EpisodeGroup,
  type EpisodeResult,
  type RecordedTurn,
  throwIfAllFailed,
} from "./result.js";
export { type RunEpisodesOptions, runEpisodes } from "./run.js";
export { TaskCheck } from "./task-check.js";
export { checkTurns } from "./turns.js";
