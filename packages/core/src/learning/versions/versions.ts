import { Slots } from "../../concurrency/slots.js";
import type { ModelHandle } from "../../contracts/backend.js";
import type { ModelSource } from "../../contracts/model.js";
import { messageOf } from "../../errors.js";
import { FolderFiles } from "../../model/folder.js";
import { readAdapterConfig } from "../../model/lora/config.js";
import { openSavedAdapter } from "../../model/lora/saved.js";
import type { Lease, Route, ServedModels, ServerExtension } from "../../serving/contracts.js";
import { gauge, type Reading, total, totalsBy } from "../../serving/readings.js";
import type { Entry, GateResult, Origin, Version } from "./catalog.js";
import { originOf } from "./origin.js";
import { answerRollbackRequests } from "./requests.js";
import { Resident } from "./resident.js";
import { versionRoutes } from "./routes.js";
import type { Draft, Save, VersionStore } from "./store.js";

/** What versions are served on. */
interface VersionsSetup {
  /** A response's `model`. */
  readonly name: string;
  /** The model that learning starts from. */
  readonly source: ModelSource;
  /** Its frozen base, in memory. */
  readonly base: ModelHandle;
  /** The options that a restart may not change, by key. */
  readonly settings: Origin["settings"];
  /** Writes the starting weights, if the folder is new. */
  readonly save: Save;
  readonly onWarning: (text: string) => void;
}

/** Weights that may become a version. */
interface Proposal extends Omit<Draft, "number" | "fingerprint"> {
  readonly save: Save;
  /** What `Versions.rollbacks` was when the learner last took its weights from a version. */
  readonly rollbacks: number;
}

/** A frozen copy of proposed weights, for the gate to judge. */
export interface Candidate {
  readonly number: number;
  readonly model: ModelHandle;
  /** Aborts once it can no longer go live. */
  readonly signal: AbortSignal;
}

interface Staged {
  readonly draft: Draft;
  readonly resident: Resident;
  readonly rollbacks: number;
  readonly overtaken: AbortController;
}

/** Serves the live version. Each is a frozen adapter on one base, so no response can mix two of them. */
export class Versions implements ServedModels, ServerExtension {
  readonly routes: readonly Route[] = versionRoutes(this);
  private readonly changes = new Slots(1);
  private readonly staged = new Map<Candidate, Staged>();
  private readonly residents = new Set<Resident>();
  private readonly outcomes = { published: 0, rejected: 0, superseded: 0 };
  /** One object, so that a lease can never take one version's weights under another's name. */
  private current!: { readonly version: Version; readonly resident: Resident };
  private stopAnswering?: () => Promise<void>;
  private closing?: Promise<void>;

  private constructor(
    private readonly store: VersionStore,
    private readonly setup: VersionsSetup,
  ) {}

  /** Loads the live version. If that fails, the store is still the caller's to close. */
  static async start(store: VersionStore, setup: VersionsSetup): Promise<Versions> {
    await store.adopt(await originOf(setup.source, setup.settings), setup.save);
    const versions = new Versions(store, setup);
    await store.verify(store.live);
    versions.current = { version: store.live, resident: await versions.load(store.live.path) };
    versions.stopAnswering = answerRollbackRequests(store, (to) => versions.rollback(to), setup.onWarning);
    return versions;
  }

  get live(): Version {
    return this.current.version;
  }

  /** How many rollbacks the folder has ever had. */
  get rollbacks(): number {
    return this.store.rollbacks;
  }

  /** Oldest first, with the candidates that did not go live. */
  list(): Version[] {
    return this.store.list();
  }

  names(): readonly string[] {
    return [this.setup.name];
  }

  lease(): Lease;
  lease(name?: string): Lease | undefined;
  lease(name = this.setup.name): Lease | undefined {
    if (name !== this.setup.name) return undefined;
    const { resident, version } = this.current;
    const { fingerprint, weightVersion } = version;
    return { model: resident.model, name, fingerprint, weightVersion, release: resident.hold() };
  }

  /** Writes and loads a candidate, which must then be published, rejected or discarded. */
  stage({ save, rollbacks, weightVersion, episodes, state }: Proposal): Promise<Candidate> {
    return this.change(async () => {
      const draft = await this.store.draft(save, { weightVersion, episodes, state: structuredClone(state) });
      const resident = await this.load(this.store.pathOf(draft.number)).catch(async (error: unknown) => {
        await this.store.remove(draft.number);
        throw error;
      });
      const overtaken = new AbortController();
      if (rollbacks !== this.rollbacks) overtaken.abort(new Error("There has been a rollback."));
      const candidate = { number: draft.number, model: resident.model, signal: overtaken.signal };
      this.staged.set(candidate, { draft, resident, rollbacks, overtaken });
      return candidate;
    });
  }

  /** Makes a candidate live, unless it comes from before a rollback. It is then `superseded`. */
  publish(candidate: Candidate, gate?: GateResult): Promise<Version> {
    return this.settle(candidate, "stored", gate);
  }

  /** Records that the gate stopped a candidate, and removes its weights. */
  reject(candidate: Candidate, gate?: GateResult): Promise<Version> {
    return this.settle(candidate, "rejected", gate);
  }

  /** Removes a candidate with no record, unless it has been published or rejected. */
  discard(candidate: Candidate): Promise<void> {
    return this.changes.run(0, () => this.drop(candidate));
  }

  /** Makes a stored version live: this one, or else the one that the live one replaced. */
  async rollback(to?: number): Promise<Version> {
    // Chosen now: if a candidate goes live while this waits, "the one before" would be the unwanted one.
    const { number } = this.store.target(to);
    return this.change(async () => {
      const version = this.store.target(number);
      if (version.status === "live") return version;
      await this.store.verify(version);
      const resident = await this.load(version.path);
      await this.store.rollBack(number).catch((error: unknown) => {
        resident.retire();
        throw error;
      });
      this.serve(resident);
      for (const { overtaken } of this.staged.values())
        overtaken.abort(new Error("There has been a rollback."));
      return this.live;
    });
  }

  readings(): Reading[] {
    const outcomes = Object.entries(this.outcomes);
    return [
      gauge("live_version", "The number of the live version", this.live.number),
      gauge("loaded_versions", "Versions and candidates in memory", this.residents.size),
      total("rollbacks_total", "Rollbacks of this folder's versions", this.rollbacks),
      ...totalsBy("candidates_total", "Candidates, by what became of them", "outcome", outcomes),
    ];
  }

  /** Lets a change that is under way end, and frees every version and the store. It may be called twice. */
  close(): Promise<void> {
    this.closing ??= this.shutDown();
    return this.closing;
  }

  private async shutDown(): Promise<void> {
    for (const { overtaken } of this.staged.values()) overtaken.abort(new Error("The server is closing."));
    await this.stopAnswering?.();
    await this.changes.run(0, async () => {
      for (const candidate of this.staged.keys()) await this.drop(candidate);
      await Promise.all([...this.residents].map((resident) => this.free(resident)));
      await this.store.close();
    });
  }

  private async change<T>(work: () => Promise<T>): Promise<T> {
    if (this.closing) throw new Error("The server is closing.");
    return this.changes.run(0, work);
  }

  private settle(candidate: Candidate, wanted: Entry["status"], gate?: GateResult): Promise<Version> {
    return this.change(async () => {
      const staged = this.staged.get(candidate);
      if (!staged) throw new Error(`Candidate ${candidate.number} has already been settled.`);
      const isOvertaken = wanted === "stored" && staged.rollbacks !== this.rollbacks;
      const version = await this.store.settle(staged.draft, {
        status: isOvertaken ? "superseded" : wanted,
        gate,
      });
      this.staged.delete(candidate);
      if (version.status === "live") this.serve(staged.resident);
      else staged.resident.retire();
      this.outcomes[version.status === "live" ? "published" : isOvertaken ? "superseded" : "rejected"]++;
      return version;
    });
  }

  private async drop(candidate: Candidate): Promise<void> {
    const staged = this.staged.get(candidate);
    if (!staged) return;
    this.staged.delete(candidate);
    staged.resident.retire();
    await this.store.remove(candidate.number);
  }

  private serve(resident: Resident): void {
    const before = this.current.resident;
    this.current = { version: this.store.live, resident };
    before.retire();
  }

  private async load(path: string): Promise<Resident> {
    const { base, source } = this.setup;
    if (!base.adapt) throw new Error("The backend's model has no adapt(), so it cannot serve versions.");
    const files = new FolderFiles(path);
    const adapter = await openSavedAdapter(files, await readAdapterConfig(files), source);
    const model = await base.adapt({ source: adapter, trainable: false });
    const resident = new Resident(model, (unused) => void this.free(unused));
    this.residents.add(resident);
    return resident;
  }

  private async free(resident: Resident): Promise<void> {
    if (!this.residents.delete(resident)) return;
    await resident.model.close().catch((error: unknown) => {
      this.setup.onWarning(`Cannot free an old version: ${messageOf(error)}`);
    });
  }
}
