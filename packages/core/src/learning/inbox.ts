import { Slots } from "../concurrency/slots.js";
import { hasFeedback } from "../from-traffic/index.js";
import type { TrafficEpisode, TrafficReader } from "../traffic/index.js";
import type { Cursors } from "./state.js";

/** Which traffic to learn from. */
export interface InboxSettings {
  /** The served name, and the digest of the tokenizer. */
  readonly model: string;
  readonly tokenizer: string;
  readonly batchSize: number;
  readonly maxBacklog: number;
  readonly scoreUnratedS?: number;
}

/** A step's episodes, and where the next step's begin. */
interface Delivery {
  readonly episodes: readonly TrafficEpisode[];
  readonly cursors: Cursors;
}

type IsDue = (episode: TrafficEpisode) => boolean;

/** Unrated episodes are taken up to this share of their wait late, since a look lists all that wait. */
const LATENESS = 0.05;
/** Each holds a file open. */
const MOST_READS = 64;

/** Gathers the traffic that has not been trained on into batches, oldest first. */
export class Inbox {
  /** Episodes that the learner was too far behind for. */
  skipped = 0;
  /** Rated episodes beyond the batch that is being gathered. */
  private behind = 0;
  private cursors: Cursors;
  private nextUnratedLook = 0;
  private readonly reads = new Slots(MOST_READS);
  /** Only ids, so that an episode which is deleted while it waits is not trained on. */
  private readonly gathered = new Set<string>();

  constructor(
    private readonly reader: TrafficReader,
    private readonly settings: InboxSettings,
    cursors: Cursors,
  ) {
    this.cursors = { ...cursors };
  }

  /** How many episodes wait. */
  get backlog(): number {
    return this.gathered.size + this.behind;
  }

  /** Forgets what waits, and goes on from here. */
  moveTo(cursors: Cursors): void {
    this.cursors = { ...cursors };
    this.gathered.clear();
    this.behind = 0;
  }

  /** Reads what is new, up to a whole batch, and says whether there is one. */
  async fill(now = Date.now()): Promise<boolean> {
    const { scoreUnratedS } = this.settings;
    await this.gather("rated", () => true);
    if (scoreUnratedS !== undefined && now >= this.nextUnratedLook) {
      const waitMs = scoreUnratedS * 1000;
      await this.gather("unrated", (episode) => now - lastChangeOf(episode) >= waitMs);
      if (!this.isFull) this.nextUnratedLook = now + LATENESS * waitMs;
    }
    return this.isFull;
  }

  /** Hands over what has been gathered, as it is in the store now. */
  async take(): Promise<Delivery> {
    const ids = [...this.gathered];
    this.gathered.clear();
    const found = await this.readAll(ids, (id) => this.reader.episode(id));
    const episodes = found.filter((episode) => episode !== undefined);
    return { episodes, cursors: { ...this.cursors } };
  }

  private get isFull(): boolean {
    return this.gathered.size >= this.settings.batchSize;
  }

  private async gather(kind: "rated" | "unrated", isDue: IsDue): Promise<void> {
    if (this.isFull) return;
    const { reader, cursors } = this;
    const rewarded = kind === "rated";
    const waiting = await reader.list({ after: cursors[kind], rewarded });
    const skipped = await this.excessOf(waiting, isDue);
    this.skipped += skipped;
    if (skipped > 0) cursors[kind] = waiting[skipped - 1];
    for (let next = skipped; next < waiting.length && !this.isFull; ) {
      const some = waiting.slice(next, next + this.settings.batchSize - this.gathered.size);
      for (const episode of await this.readAll(some, (sequence) => reader.at(sequence))) {
        if (episode && hasFeedback(episode) === rewarded) {
          if (!isDue(episode)) return;
          this.gathered.add(episode.id);
        }
        cursors[kind] = waiting[next++];
        if (rewarded) this.behind = waiting.length - next;
      }
    }
  }

  /** Side by side, since on a busy server each file call waits a whole turn of the event loop. */
  private readAll<Key>(keys: readonly Key[], read: (key: Key) => Promise<TrafficEpisode | undefined>) {
    return Promise.all(keys.map((key) => this.reads.run(0, async () => this.ownPart(await read(key)))));
  }

  /** How many of the oldest have a whole backlog after them. Episodes that are not yet due are no backlog. */
  private async excessOf(waiting: readonly number[], isDue: IsDue): Promise<number> {
    const most = Math.max(this.settings.maxBacklog, this.settings.batchSize);
    let excess = 0;
    while (excess + most < waiting.length) {
      const end = Math.min(excess + 2 * most, waiting.length);
      const last = await this.reader.at(waiting[end - 1]);
      if (!last || !isDue(last)) break;
      excess = end - most;
    }
    return excess;
  }

  /** An episode may also have called the server's other adapters. */
  private ownPart(episode: TrafficEpisode | undefined): TrafficEpisode | undefined {
    const { model, tokenizer } = this.settings;
    const responses = episode?.responses.filter(
      (each) => each.model === model && each.tokenizer === tokenizer,
    );
    return episode && responses?.length ? { ...episode, responses } : undefined;
  }
}

/** The time of an episode's last response or feedback, by which the store lists it. */
function lastChangeOf({ responses, feedback }: TrafficEpisode): number {
  return responses.reduce(
    (last, each) => Math.max(last, each.feedback?.time ?? each.time),
    feedback?.time ?? 0,
  );
}
