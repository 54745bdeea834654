import { BoundedCache } from "../bounded-cache.js";
import { completeHooks, type Hooks } from "../commands/hooks.js";
import { Slots } from "../concurrency/slots.js";
import { MOST_EPISODE_RESPONSES } from "../options/record-groups.js";
import type { RunLock } from "../run/lock.js";
import { Catalog } from "./catalog.js";
import { ResponseEncoder } from "./encoder.js";
import type { NewResponse } from "./episode.js";
import { episodeKey, type Key, type Label, NO_KEY, responseKey } from "./frame.js";
import type { LogFile } from "./log-file.js";
import { claimStore, type Manifest, type Retention } from "./manifest.js";
import { TrafficReader } from "./reader.js";
import { SegmentLog } from "./segment-log.js";
import type { StoredFeedback } from "./stored-response.js";

const FLUSH_MS = 1000;
const MOST_WAITING = 4096;
const MOST_PER_WRITE = 256;
const REMEMBERED_LOSSES = 2 ** 18;
const NOT_STORED = "A response that this rewards could not be stored when it was served.";
const episodeFull = (most: number): string =>
  `An episode holds at most ${most} responses. ` +
  "Send a new x-episode-id with each conversation, or raise --record-max-responses.";

/** Feedback is for a response that was served, but that the disk did not take. */
export class NotRecordedError extends Error {
  override readonly name = "NotRecordedError";
}

/** A record that waits to be written. */
interface Entry {
  readonly label: Label;
  /** Whether it joins an episode that the client named. */
  readonly joins: boolean;
  body(): Buffer | Promise<Buffer>;
  resolve(file: LogFile): void;
  reject(error: unknown): void;
}

/** A reward that has yet to be acknowledged. */
interface Sending {
  readonly reward: number;
  /** What the disk had before the rewards that are under way. */
  readonly standing?: Promise<number | undefined>;
  readonly sent: Promise<void>;
}

/** The one process that may change a store. */
export class TrafficWriter {
  /** Sees each record as soon as it is written, and touches no file to learn that nothing is new. */
  readonly reader: TrafficReader;
  private readonly log: SegmentLog;
  private readonly encoder = new ResponseEncoder();
  /** Whatever changes the files takes its turn here. Flushes do not, so that no response waits for one. */
  private readonly turns = new Slots(1);
  private readonly waiting: Entry[] = [];
  /** Why the disk may lack a response, part of an episode, or a reward, by its key. "" is no loss. */
  private readonly lost = new BoundedCache<string>(REMEMBERED_LOSSES, () => 1);
  /** For each response or episode, the last reward that is on its way to the disk, for a retry to join. */
  private readonly sending = new Map<string, Sending>();
  private readonly flusher: NodeJS.Timeout;
  private closing?: Promise<void>;

  private constructor(
    manifest: Manifest,
    private readonly lock: RunLock,
    private readonly catalog: Catalog,
    private readonly maxResponses: number,
    onWarning: (text: string) => void,
  ) {
    this.reader = new TrafficReader(manifest.id, catalog);
    this.log = new SegmentLog(catalog, manifest, onWarning, (unflushed) => {
      this.encoder.reset();
      for (const frame of unflushed) this.noteLoss(frame);
      if (unflushed.length === 0) return;
      onWarning(
        `The disk failed to flush ${unflushed.length} records in ${catalog.folder}. Check its health.`,
      );
    });
    // A failure breaks the file, and is reported when that is ended.
    this.flusher = setInterval(() => this.log.active?.flush().catch(() => {}), FLUSH_MS).unref();
  }

  /** Opens or makes a store. Throws an `InputError` if it is of a newer format or has a writer. */
  static async open(
    directory: string,
    { maxResponses = MOST_EPISODE_RESPONSES, ...limits }: Partial<Retention> & { maxResponses?: number } = {},
    given: Hooks = {},
  ): Promise<TrafficWriter> {
    const hooks = completeHooks(given);
    const { manifest, lock } = await claimStore(directory, limits, hooks);
    const catalog = new Catalog(directory, hooks.onWarning);
    const writer = new TrafficWriter(manifest, lock, catalog, maxResponses, hooks.onWarning);
    try {
      await writer.log.recover();
      return writer;
    } catch (error) {
      clearInterval(writer.flusher);
      await lock.release();
      throw error;
    }
  }

  /** The size of the store's files. */
  get bytes(): number {
    return this.catalog.bytes;
  }

  /** The response then outlasts a kill. It is flushed with the next feedback, or in a second. */
  async record(response: NewResponse): Promise<void> {
    const episode = episodeKey(response.episodeId ?? response.id);
    const label: Label = { kind: "response", time: Date.now(), episode, response: responseKey(response.id) };
    await this.append(label, () => this.encoder.encode(episode, response), response.episodeId !== undefined);
  }

  /**
   * Sets the reward of a response or else an episode, and says which it was once that and its responses are
   * on disk. Undefined if the id is unknown. One that changes nothing adds no record, so it teaches nothing.
   */
  async feedback(id: string, reward: number): Promise<"response" | "episode" | undefined> {
    const keys = [responseKey(id), episodeKey(id)];
    // The response may still be waiting to be written.
    const target = (await this.find(keys)) ?? (await this.change(async () => {}).then(() => this.find(keys)));
    const isResponse = target?.response === keys[0];
    const requireRecorded = () => {
      const loss = (isResponse ? [keys[0]] : keys).map((key) => this.lost.get(key)).find(Boolean);
      if (loss) throw new NotRecordedError(loss);
    };
    requireRecorded();
    if (!target) return undefined;
    const response = isResponse ? target.response : NO_KEY;
    const label: Label = { kind: "feedback", time: Date.now(), episode: target.episode, response };
    await this.send(label, reward);
    requireRecorded();
    await this.confirmLock();
    return isResponse ? "response" : "episode";
  }

  /** Erases an episode, named by its id or a response's, and gives the number of responses that it had. */
  delete(id: string): Promise<number> {
    return this.change(async () => {
      await this.writeWaiting();
      await this.confirmLock();
      const episode = await this.catalog.findEpisode(id);
      this.encoder.forget(episode);
      this.lost.set(episode, "");
      let count = 0;
      for (const segment of this.catalog.segments.toReversed()) count += await segment.erase(episode);
      return count;
    });
  }

  /** Applies the retention limits. They are also applied whenever a segment fills. */
  maintain(): Promise<void> {
    return this.change(async () => {
      await this.confirmLock();
      await this.log.maintain();
    });
  }

  /** Flushes what has been given, and lets the store go. It may be called twice. */
  close(): Promise<void> {
    clearInterval(this.flusher);
    this.closing ??= this.turns.run(0, () => this.log.close()).finally(() => this.lock.release());
    return this.closing;
  }

  /** Joins a reward that is under way if it is the same, and otherwise goes after it. */
  private send(label: Label, reward: number): Promise<void> {
    const key = label.episode + label.response;
    const earlier = this.sending.get(key);
    if (earlier?.reward === reward) return earlier.sent;
    const mayStand = !earlier && !this.lost.get(key);
    const standing = mayStand ? this.catalog.standingReward(label) : earlier?.standing;
    const store = async () => {
      // Each waits for the same look at the disk, so they are appended in the order in which they came.
      if ((await standing) === reward && mayStand) return;
      const body = Buffer.from(JSON.stringify({ reward } satisfies StoredFeedback));
      // Earlier files were flushed when they ended, or else their responses are among the lost.
      await (await this.append(label, () => body)).flush();
    };
    const sent: Promise<void> = store()
      .catch((error: unknown) => {
        // It may be readable, and still not be on disk.
        this.lost.set(key, NOT_STORED);
        throw error;
      })
      .finally(() => this.sending.get(key)?.sent === sent && this.sending.delete(key));
    this.sending.set(key, { reward, standing, sent });
    return sent;
  }

  private async find(keys: readonly Key[]) {
    return (await this.catalog.findResponse(keys[0])) ?? this.catalog.findResponse(keys[1]);
  }

  private async change<T>(work: () => Promise<T>): Promise<T> {
    if (this.closing) throw new Error("The traffic store is closed.");
    return this.turns.run(0, work);
  }

  private async append(label: Label, body: Entry["body"], joins = false): Promise<LogFile> {
    if (this.closing || this.waiting.length >= MOST_WAITING) {
      this.noteLoss(label);
      throw new Error(this.closing ? "The traffic store is closed." : "The disk cannot keep up.");
    }
    return new Promise((resolve, reject) => {
      this.waiting.push({ label, joins, body, resolve, reject });
      if (this.waiting.length === 1) void this.change(() => this.writeWaiting());
    });
  }

  /** Records that arrive during one write share the next. */
  private async writeWaiting(): Promise<void> {
    const entries = this.waiting.splice(0);
    while (entries.length > 0) {
      let batch = entries.splice(0, MOST_PER_WRITE);
      try {
        await this.confirmLock();
        batch = await this.withRoom(batch);
        const file = await this.log.writable();
        const records = batch.map(async ({ label, body }) => ({ label, body: await body() }));
        await file.append(await Promise.all(records));
        for (const { resolve } of batch) resolve(file);
      } catch (error) {
        this.encoder.reset();
        for (const { label, reject } of batch) {
          this.noteLoss(label);
          reject(error);
        }
      }
    }
  }

  /** Refuses the responses whose episodes are full, and returns the other entries. */
  private async withRoom(entries: readonly Entry[]): Promise<Entry[]> {
    const full = episodeFull(this.maxResponses);
    const joined = new Set(entries.flatMap(({ label, joins }) => (joins ? label.episode : [])));
    const counts = new Map<Key, number>();
    for (const episode of joined) {
      const isFull = this.lost.get(episode) === full;
      const exactFrom = this.maxResponses - entries.length;
      counts.set(episode, isFull ? Infinity : await this.catalog.countResponses(episode, exactFrom));
    }
    return entries.filter(({ label, joins, reject }) => {
      const count = counts.get(label.episode) ?? 0;
      if (joins) counts.set(label.episode, count + 1);
      if (!joins || count < this.maxResponses) return true;
      this.noteLoss(label, full);
      reject(new Error(full));
      return false;
    });
  }

  private noteLoss({ kind, episode, response }: Label, cause = NOT_STORED): void {
    if (kind === "response") for (const key of [episode, response]) this.lost.set(key, cause);
  }

  /** A writer that was taken for dead must not begin or remove files beside its successor. */
  private async confirmLock(): Promise<void> {
    await this.lock.confirm().catch((cause: unknown) => {
      throw new Error("The store has been moved, removed or taken over by another process.", { cause });
    });
  }
}
