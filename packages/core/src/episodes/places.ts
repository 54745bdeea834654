import { readFileSync } from "node:fs";
import { Slots } from "../concurrency/slots.js";

/** More conversations than this, for each of the engine's places, would push each other out of its cache. */
const EPISODES_PER_PLACE = 4;
/** Both ends of a connection to the proxy, and room for a tool's own. */
const FILES_PER_EPISODE = 4;

/** The most episodes under way at once, by default, counting those that wait on tools. */
export function mostUnderWay(places: number, openFiles = openFileLimit()): number {
  return Math.max(places, Math.min(places * EPISODES_PER_PLACE, Math.floor(openFiles / FILES_PER_EPISODE)));
}

/** Admits episodes: as many as the user allows, or else as keep the engine's `places` filled. */
export function episodeSlots(places: number, concurrency?: number): Slots {
  return concurrency === undefined
    ? new Slots(places, mostUnderWay(places) - places)
    : new Slots(concurrency);
}

function openFileLimit(): number {
  try {
    return Number(/^Max open files +(\d+)/m.exec(readFileSync("/proc/self/limits", "utf8"))?.[1] ?? Infinity);
  } catch {
    // Node.js raises its own limit as it starts, which macOS allows up to this.
    return 10_240;
  }
}
