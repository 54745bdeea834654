import { mkdir, readdir } from "node:fs/promises";
import { join, resolve } from "node:path";
import { removeLeftovers } from "../../atomic-file.js";
import { InputError, messageOf } from "../../errors.js";
import { publishFolder, removeFolder, removeScratch } from "../../run/durable.js";
import { RunLock } from "../../run/lock.js";
import {
  CATALOG_FILE,
  type Catalog,
  DamagedVersion,
  type Entry,
  folderOf,
  isStored,
  newCatalog,
  numberOf,
  type Origin,
  pruned,
  readCatalog,
  rollbackTarget,
  type Version,
  versionOf,
  writeCatalog,
} from "./catalog.js";
import { checkOrigin, fingerprintOf } from "./origin.js";

/** Writes a PEFT adapter into a folder, with whatever else is needed to go on training it. */
export type Save = (directory: string) => Promise<void>;

/** A version whose folder is written, and that is not in the catalog yet. */
export type Draft = Pick<Entry, "number" | "fingerprint" | "weightVersion" | "episodes" | "state">;

/** How a store looks after its folder. */
interface StoreOptions {
  /** How many versions to keep for rolling back to. Without it, none is pruned. */
  readonly keep?: number;
  readonly onWarning?: (text: string) => void;
}

/** A folder of versions, which this process alone may change. Its caller makes one change at a time. */
export class VersionStore {
  private lastNumber: number;

  private constructor(
    readonly directory: string,
    private readonly lock: RunLock,
    private readonly options: StoreOptions,
    private stored?: Catalog,
  ) {
    this.lastNumber = Math.max(0, ...(stored?.versions.map(({ number }) => number) ?? []));
  }

  /** Makes the folder if need be, takes its lock, and clears away what a kill has left. */
  static async open(path: string, options: StoreOptions = {}): Promise<VersionStore> {
    const directory = resolve(path);
    const lock = await lockFolder(directory);
    try {
      const catalog = await readCatalog(directory);
      // Version 0 alone is what a kill during the first start leaves, and holds nothing learned.
      if (!catalog && (await readdir(directory)).some((name) => (numberOf(name) ?? 0) > 0)) {
        throw new InputError(
          `${directory} holds versions, but no ${CATALOG_FILE}. Restore that, or use another folder.`,
        );
      }
      const store = new VersionStore(directory, lock, options, catalog);
      await removeScratch(directory);
      await removeLeftovers(directory);
      const kept = new Set(catalog?.versions.filter(isStored).map(({ number }) => number));
      for (const number of (await readdir(directory)).map(numberOf)) {
        if (number !== undefined && !kept.has(number)) await store.remove(number);
      }
      return store;
    } catch (error) {
      await lock.release();
      throw error;
    }
  }

  /** The id of this process's claim on the folder. */
  get claimId(): string {
    return this.lock.id;
  }

  get rollbacks(): number {
    return this.catalog.rollbacks;
  }

  get live(): Version {
    return this.target(this.catalog.live);
  }

  /** Oldest first. */
  list(): Version[] {
    return this.catalog.versions.map((entry) => versionOf(entry, this.catalog, this.directory));
  }

  pathOf(number: number): string {
    return join(this.directory, folderOf(number));
  }

  /** Checks that the versions belong to this model. In a new folder, `save` writes version 0. */
  async adopt(origin: Origin, save: Save): Promise<void> {
    if (this.stored) return checkOrigin(this.directory, this.stored.origin, origin);
    const fingerprint = await this.write(0, origin, save);
    const first = entryOf({ number: 0, fingerprint, weightVersion: 0 }, { status: "stored" });
    await this.commit(newCatalog(origin, first));
  }

  /** Writes the next version's folder. Until `settle`, a restart would remove it. */
  async draft(save: Save, details: Omit<Draft, "number" | "fingerprint">): Promise<Draft> {
    const number = ++this.lastNumber;
    return { ...details, number, fingerprint: await this.write(number, this.catalog.origin, save) };
  }

  /** Records what became of a draft. A `stored` one goes live. */
  async settle(draft: Draft, outcome: Pick<Entry, "status" | "gate">): Promise<Version> {
    const { catalog } = this;
    const entry = entryOf(draft, { ...outcome, parent: catalog.live });
    const live = isStored(entry) ? entry.number : catalog.live;
    const next = { ...catalog, live, versions: [...catalog.versions, entry] };
    await this.commit(pruned(next, this.options.keep ?? Infinity));
    const had = [...catalog.versions.filter(isStored), draft].map(({ number }) => number);
    const has = new Set(this.catalog.versions.filter(isStored).map(({ number }) => number));
    for (const number of had) if (!has.has(number)) await this.remove(number);
    return versionOf(entry, this.catalog, this.directory);
  }

  /** The version that a rollback would go to. */
  target(number?: number): Version {
    return versionOf(rollbackTarget(this.catalog, number), this.catalog, this.directory);
  }

  /** Throws unless a version's adapter is as it was written. */
  async verify({ number, fingerprint, path }: Version): Promise<void> {
    const found = await fingerprintOf(number, this.catalog.origin, path).catch(() => undefined);
    if (found === fingerprint) return;
    throw new DamagedVersion(
      `The weights of version ${number}, in ${path}, are missing or have changed. ` +
        `Restore them, or choose another version: espalier versions ${this.directory} --to N`,
    );
  }

  /** Makes a stored version the live one. */
  async rollBack(number: number): Promise<void> {
    await this.commit({ ...this.catalog, live: number, rollbacks: this.rollbacks + 1 });
  }

  /** Removes a folder, unless the catalog lists it as stored. If that fails, the next start does it. */
  async remove(number: number): Promise<void> {
    try {
      await this.lock.confirm();
      // A commit that failed after its rename is on disk all the same, and a restart would go by it.
      const onDisk = await readCatalog(this.directory);
      if (onDisk?.versions.some((entry) => entry.number === number && isStored(entry))) return;
      await removeFolder(this.pathOf(number), this.directory);
    } catch (error) {
      this.options.onWarning?.(`Cannot remove ${this.pathOf(number)}: ${messageOf(error)}`);
    }
  }

  /** Lets the folder go. It may be called twice. */
  close(): Promise<void> {
    return this.lock.release();
  }

  private get catalog(): Catalog {
    if (!this.stored) throw new InputError(`${this.directory} holds no versions yet.`);
    return this.stored;
  }

  private async write(number: number, origin: Origin, save: Save): Promise<string> {
    let fingerprint = "";
    await this.lock.confirm();
    await publishFolder(this.pathOf(number), this.directory, async (scratch) => {
      await save(scratch);
      fingerprint = await fingerprintOf(number, origin, scratch);
    });
    return fingerprint;
  }

  private async commit(catalog: Catalog): Promise<void> {
    await this.lock.confirm();
    this.stored = await writeCatalog(this.directory, catalog);
  }
}

function entryOf(draft: Draft, outcome: Pick<Entry, "status" | "gate" | "parent">): Entry {
  return { ...draft, ...outcome, createdAt: new Date().toISOString() };
}

async function lockFolder(directory: string): Promise<RunLock> {
  try {
    await mkdir(directory, { recursive: true });
    return await RunLock.acquire(directory);
  } catch (error) {
    if (!(error instanceof InputError)) {
      throw new InputError(`Cannot keep versions in ${directory}: ${messageOf(error)}`);
    }
    // The lock's own advice is about training runs.
    throw new InputError(error.message.replace(" (espalier stop)", ""));
  }
}
