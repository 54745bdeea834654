import { BoundedCache } from "../bounded-cache.js";
import { Slots } from "../concurrency/slots.js";
import type { TokenSet } from "../contracts/backend.js";
import { Catalog } from "./catalog.js";
import { ResponseDecoder, rewardIn } from "./decoder.js";
import type { TrafficEpisode, TrafficFeedback, TrafficQuery, TrafficResponse } from "./episode.js";
import { type Key, NO_KEY, PEEK_BYTES } from "./frame.js";
import { KeyTable } from "./key-table.js";
import { requireManifest } from "./manifest.js";
import { SEGMENT_SPAN } from "./segment.js";

const CACHED_SET_BYTES = 2 ** 24;

/** Reads a store, and changes nothing. It is safe beside a writer, and holds no file open between calls. */
export class TrafficReader {
  private readonly sets = new BoundedCache<TokenSet>(
    CACHED_SET_BYTES,
    (_, set) => 512 + ("ids" in set ? set.ids : set.bits).byteLength,
  );

  /** Use `open`, or a writer's `reader`. */
  constructor(
    /** Tells this store from any other, whose sequence numbers mean nothing here. */
    readonly id: string,
    private readonly catalog: Catalog,
    private readonly refresh: () => unknown = () => {},
  ) {}

  /** Throws an `InputError` if the folder is not a store that this version can read. */
  static async open(directory: string, onWarning: (text: string) => void = () => {}): Promise<TrafficReader> {
    const { id } = await requireManifest(directory);
    const catalog = new Catalog(directory, onWarning);
    const turns = new Slots(1);
    return new TrafficReader(id, catalog, () => turns.run(0, () => catalog.refresh()));
  }

  /** A sequence number that no record so far is above, and every later one will be. */
  async end(): Promise<number> {
    await this.refresh();
    const last = this.catalog.segments.at(-1);
    return last ? last.base + last.summary.end - 1 : 0;
  }

  /** The sequence number of each episode's last change, in order. It reads no text or tokens. */
  async list({ after = 0, until = Infinity, rewarded = false }: TrafficQuery = {}): Promise<number[]> {
    const last = Math.min(until, await this.end());
    const latest = new KeyTable<number>();
    for (const segment of this.catalog.segments) {
      const { base, summary } = segment;
      const lastOffset = rewarded ? summary.lastFeedback : summary.end - PEEK_BYTES;
      if (lastOffset < 0 || base + lastOffset <= after || base > last) continue;
      await segment.scan(Math.max(after - base, 0), ({ kind, offset, episode, isErased }) => {
        const sequence = base + offset;
        if (isErased || sequence <= after || sequence > last || (rewarded && kind !== "feedback")) return;
        latest.set(episode, sequence);
      });
    }
    return Array.from(Float64Array.from(latest.values()).sort());
  }

  /** The episode of a number from `list`, as it was at `until`. Undefined if it has been removed since. */
  async at(sequence: number, until = Infinity): Promise<TrafficEpisode | undefined> {
    await this.refresh();
    const segment = this.catalog.segments.find(
      ({ number }) => number === Math.floor(sequence / SEGMENT_SPAN),
    );
    const frame = await segment?.frameAt(sequence % SEGMENT_SPAN);
    const episode = frame && !frame.isErased ? await this.read(frame.episode, until) : undefined;
    return episode && { ...episode, sequence };
  }

  /** Each episode once, in the order of their last changes, as they were when the first was asked for. */
  async *episodes(query: TrafficQuery = {}): AsyncGenerator<TrafficEpisode> {
    const until = query.until ?? (await this.end());
    for (const sequence of await this.list({ ...query, until })) {
      const episode = await this.at(sequence, until);
      if (episode && (!query.rewarded || isRewarded(episode))) yield episode;
    }
  }

  /** The episode that has this id, or else the one that has a response with it. */
  async episode(id: string): Promise<TrafficEpisode | undefined> {
    await this.refresh();
    return this.read(await this.catalog.findEpisode(id), Infinity);
  }

  private async read(episode: Key, until: number): Promise<TrafficEpisode | undefined> {
    const responses = new Map<Key, TrafficResponse>();
    let id: string | undefined;
    let feedback: TrafficFeedback | undefined;
    let sequence = 0;
    for (const segment of this.catalog.segments) {
      let decoder: ResponseDecoder | undefined;
      await segment.read(episode, until, async ({ kind, offset, time, response: key }, body) => {
        sequence = segment.base + offset;
        if (kind === "response") {
          decoder ??= new ResponseDecoder(this.sets);
          const decoded = await decoder.decode(body);
          if (!decoded) return segment.reportDamage(offset);
          const { episodeId, ...response } = decoded;
          id = episodeId ?? response.id;
          responses.set(key, { ...response, sequence, time });
          return;
        }
        const reward = rewardIn(body);
        if (reward === undefined) return segment.reportDamage(offset);
        const sent = { reward, sequence, time };
        const response = responses.get(key);
        if (response) responses.set(key, { ...response, feedback: sent });
        // Feedback that has outlived its responses is not for a later episode with the same id.
        else if (key === NO_KEY && responses.size > 0) feedback = sent;
      });
    }
    return id === undefined ? undefined : { id, sequence, responses: [...responses.values()], feedback };
  }
}

function isRewarded({ feedback, responses }: TrafficEpisode): boolean {
  return feedback !== undefined || responses.some((response) => response.feedback);
}
