import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { z } from "zod";
import { errorCode, writeAtomically } from "../../atomic-file.js";
import { InputError, messageOf } from "../../errors.js";
import { refuseNewerFormat } from "../../format-version.js";

const FORMAT_VERSION = 1;
/** How many versions without a folder are still listed. */
const HISTORY = 200;

/** The file that lists a folder's versions and names the live one. Writing it is what commits a change. */
export const CATALOG_FILE = "versions.json";

/** JSON has no NaN, so a score that is not finite is left out. */
const score = z.number().optional().catch(undefined);

const gateSchema = z.object({
  /** The candidate's mean reward. */
  reward: score,
  /** That of the version that was live. */
  liveReward: score,
  episodes: z.int().optional(),
  /** What the promotions up to this one may have lost together. */
  lost: score,
  /** Why it was stopped. */
  reason: z.string().optional(),
});

const entrySchema = z.object({
  number: z.int().min(0),
  /** Only a `stored` version has a folder. A `superseded` one passed its gate after a rollback. */
  status: z.enum(["stored", "pruned", "rejected", "superseded"]),
  fingerprint: z.string(),
  weightVersion: z.int().min(0),
  /** The version that was live when this one was judged. */
  parent: z.int().min(0).optional(),
  createdAt: z.iso.datetime(),
  /** How many episodes it has learned from. */
  episodes: z.int().optional(),
  gate: gateSchema.optional(),
  /** What the learner needs to go on from this version. */
  state: z.unknown().optional(),
});

const originSchema = z.object({
  /** What the user called the model, for messages. */
  model: z.string(),
  baseDigest: z.string(),
  /** Of the adapter that learning started from, if there was one. */
  adapterDigest: z.string().optional(),
  settings: z.record(z.string(), z.union([z.string(), z.number(), z.boolean()]).optional()),
});

const catalogSchema = z
  .object({
    formatVersion: z.literal(FORMAT_VERSION),
    origin: originSchema,
    live: z.int(),
    rollbacks: z.int().min(0),
    /** Oldest first. */
    versions: z.array(entrySchema),
  })
  .refine(({ live, versions }) => versions.some((entry) => entry.number === live && isStored(entry)));

/** How a candidate did at the eval gate. */
export type GateResult = z.output<typeof gateSchema>;

/** A version as it is stored. */
export type Entry = z.output<typeof entrySchema>;

/** What all the versions in a folder descend from. */
export type Origin = z.output<typeof originSchema>;

/** The contents of `versions.json`. */
export type Catalog = z.output<typeof catalogSchema>;

/** A version of the weights, or a candidate that did not become one. */
export type Version = Omit<Entry, "status"> & {
  readonly status: Entry["status"] | "live";
  /** Its PEFT folder, which exists only if it is `live` or `stored`. */
  readonly path: string;
};

/** Whether a version has its folder. */
export function isStored({ status }: Entry): boolean {
  return status === "stored";
}

/** The name of a version's folder. */
export function folderOf(number: number): string {
  return `version-${String(number).padStart(6, "0")}`;
}

/** The number in the name of a version's folder. */
export function numberOf(folder: string): number | undefined {
  const digits = /^version-(\d{6,})$/.exec(folder)?.[1];
  return digits === undefined ? undefined : Number(digits);
}

/** An entry as others see it. */
export function versionOf(entry: Entry, { live }: Catalog, directory: string): Version {
  const status = entry.number === live ? "live" : entry.status;
  return { ...entry, status, path: join(directory, folderOf(entry.number)) };
}

/** A version was asked for that never existed, or whose weights were not kept. */
export class UnavailableVersion extends InputError {}

/** A stored version's weights are not as they were written. */
export class DamagedVersion extends InputError {}

/** The stored version of this number, or else the one that the live one replaced. */
export function rollbackTarget({ versions, live }: Catalog, to?: number): Entry {
  const find = (wanted: number) => versions.find(({ number }) => number === wanted);
  const number = to ?? find(live)?.parent;
  if (number === undefined) throw new InputError(`Version ${live} is live, and there is none before it.`);
  const entry = find(number);
  if (entry && isStored(entry)) return entry;
  const fate = entry ? `Version ${number} was ${entry.status}` : `There is no version ${number}`;
  const choices = versions.filter(isStored).map(({ number }) => number);
  throw new UnavailableVersion(`${fate}. These are stored: ${choices.join(", ")}.`);
}

/** A catalog whose only version is live. */
export function newCatalog(origin: Origin, first: Entry): Catalog {
  return { formatVersion: FORMAT_VERSION, origin, live: first.number, rollbacks: 0, versions: [first] };
}

/** Keeps only the first version, the live one, the `keep` that it descends from, and the newest `keep`. */
export function pruned(catalog: Catalog, keep: number): Catalog {
  const stored = catalog.versions.filter(isStored);
  const kept = new Set([0, ...stored.slice(-keep).map(({ number }) => number)]);
  let ancestor: number | undefined = catalog.live;
  for (let count = 0; count <= keep && ancestor !== undefined; count++) {
    kept.add(ancestor);
    ancestor = stored.find(({ number }) => number === ancestor)?.parent;
  }
  const versions = catalog.versions.map((entry): Entry => {
    if (!isStored(entry)) return { ...entry, state: undefined };
    return kept.has(entry.number) ? entry : { ...entry, status: "pruned", state: undefined };
  });
  const forgotten = new Set(versions.filter((entry) => !isStored(entry)).slice(0, -HISTORY));
  return { ...catalog, versions: versions.filter((entry) => !forgotten.has(entry)) };
}

/** A folder's catalog, if it has one. It is safe beside a running server. */
export async function readCatalog(directory: string): Promise<Catalog | undefined> {
  const path = join(directory, CATALOG_FILE);
  const damaged = () =>
    new InputError(`${path} is damaged. Restore it from a backup, or use another folder.`);
  let json: unknown;
  try {
    json = JSON.parse(await readFile(path, "utf8"));
  } catch (error) {
    if (errorCode(error) === "ENOENT" || errorCode(error) === "ENOTDIR") return undefined;
    throw error instanceof SyntaxError
      ? damaged()
      : new InputError(`Cannot read ${path}: ${messageOf(error)}`);
  }
  refuseNewerFormat(json, path, FORMAT_VERSION);
  const catalog = catalogSchema.safeParse(json).data;
  if (!catalog) throw damaged();
  return catalog;
}

/** Replaces a folder's catalog. One that could not be read back is never written. */
export async function writeCatalog(directory: string, catalog: Catalog): Promise<Catalog> {
  const checked = catalogSchema.parse(JSON.parse(JSON.stringify(catalog)));
  await writeAtomically(join(directory, CATALOG_FILE), [
    Buffer.from(`${JSON.stringify(checked, null, 2)}\n`),
  ]);
  return checked;
}
