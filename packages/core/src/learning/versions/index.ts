export type { Version } from "./catalog.js";
export { VersionStore } from "./store.js";
export { type Candidate, Versions } from "./versions.js";
