import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { InputError } from "../../errors.js";
import { DATA_ENDING } from "./layout.js";

/** The parts of `owner/name@revision:config`. */
export interface HubDatasetId {
  readonly repository: string;
  readonly revision?: string;
  readonly config?: string;
}

/** A Hub data set, or a file of one, would have to be downloaded, and cannot be. */
export class NotCachedError extends InputError {}

const ID = /^(?:(\w[\w.-]*)\/)?(\w[\w.-]*)(?:@(\w[\w.-]*))?(:[^:/\\]*)?$/;

/** Reads a Hub data set's id. Undefined for what is on disk under `from`, or looks like a mistyped path. */
export function parseHubId(path: string, from = "."): HubDatasetId | undefined {
  const match = ID.exec(path);
  if (!match || existsSync(resolve(from, path))) return undefined;
  const [, owner, name, revision, suffix] = match;
  const isFileName = DATA_ENDING.test(name) || /\.(txt|xlsx?|zip|gz|arrow)$/i.test(name);
  const isPath = suffix ? !owner && isFileName : !owner || isFileName || existsSync(resolve(from, owner));
  if (isPath) return undefined;
  return { repository: owner ? `${owner}/${name}` : name, revision, config: suffix?.slice(1) || undefined };
}
