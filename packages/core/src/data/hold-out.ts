import { hash } from "node:crypto";
import type { Task } from "../contracts/plugins.js";
import { isJsonObject } from "../json-text.js";
import { firstAtLeast } from "./column.js";
import { withoutFolder } from "./row-images.js";
import { withoutLoss } from "./task-store.js";

/** A random 52-bit number, which is the same for copies of a row, whatever their ids and fields' order. */
export function contentRank(task: Task, seed: number): number {
  const json = withoutFolder(sortedJson([seed, task.messages, task.metadata]), task);
  return Number.parseInt(hash("sha256", json).slice(0, 13), 16);
}

/**
 * The test for the ranks to hold out: a share of them, and at least one on each side. So the order of the
 * file does not matter, and copies of a row stay together. There is none for fewer than 2 different rows.
 */
export function holdOut(ranks: Float64Array, share: number): ((rank: number) => boolean) | undefined {
  const sorted = ranks.slice().sort();
  let distinct = 0;
  for (const rank of sorted) if (distinct === 0 || rank !== sorted[distinct - 1]) sorted[distinct++] = rank;
  if (distinct < 2) return undefined;
  const firstKept = sorted[Math.min(Math.max(1, Math.round(share * distinct)), distinct - 1)];
  return (rank) => rank < firstKept;
}

/** The test for being one of these ranks. */
export function rankSet(ranks: Float64Array): (rank: number) => boolean {
  const sorted = ranks.slice().sort();
  return (rank) => sorted[firstAtLeast(sorted, rank)] === rank;
}

/** `JSON.stringify`, which is several times slower on the usual text that needs no escape. */
function quoted(text: string): string {
  return /[^ !#-[\]-\ud7ff]/.test(text) ? JSON.stringify(text) : `"${text}"`;
}

function sortedJson(value: unknown): string {
  if (typeof value === "string") return quoted(value);
  if (typeof value === "number") return JSON.stringify(value);
  if (Array.isArray(value)) return `[${value.map(sortedJson).join()}]`;
  if (!isJsonObject(value) || Object.getPrototypeOf(value) !== Object.prototype) {
    return JSON.stringify(value, withoutLoss) ?? "null";
  }
  let members = "";
  for (const key of Object.keys(value).sort()) {
    if (value[key] !== undefined) members += `${members && ","}${quoted(key)}:${sortedJson(value[key])}`;
  }
  return `{${members}}`;
}
