export {
  type NewResponse,
  type TrafficEpisode,
  type TrafficQuery,
  type TrafficResponse,
  tokenizerDigest,
} from "./episode.js";
export { TrafficReader } from "./reader.js";
export { openRecorder, type Recorder } from "./recorder.js";
export { TrafficWriter } from "./writer.js";
