import { readdir } from "node:fs/promises";
import { join } from "node:path";
import { rewardIn } from "./decoder.js";
import { episodeKey, type Frame, type Key, type Label, NO_KEY, responseKey } from "./frame.js";
import { SEGMENT_SPAN, Segment } from "./segment.js";

/** The folder, in a store, that has its logs. */
export const SEGMENTS_FOLDER = "segments";

/** The numbers of the logs in a folder, in order. */
export async function segmentNumbers(folder: string): Promise<number[]> {
  return numbersOf(await readdir(folder), /^\d{8}\.log$/);
}

function numbersOf(names: readonly string[], pattern: RegExp): number[] {
  const matches = names.filter((name) => pattern.test(name));
  return matches.sort().map((name) => Number.parseInt(name, 10));
}

/** A store's segments, oldest first. */
export class Catalog {
  readonly folder: string;
  /** It is replaced rather than changed, so that a search can go on through the one that it began with. */
  segments: readonly Segment[] = [];

  constructor(
    directory: string,
    private readonly onWarning: (text: string) => void,
  ) {
    this.folder = join(directory, SEGMENTS_FOLDER);
  }

  /** The size of the segments' files. */
  get bytes(): number {
    return this.segments.reduce((sum, { bytes }) => sum + bytes, 0);
  }

  /** Takes in what other processes have written and removed. Calls must not overlap. */
  async refresh(): Promise<void> {
    const known = new Map(this.segments.map((segment) => [segment.number, segment]));
    const segments = (await segmentNumbers(this.folder)).map(
      (number) => known.get(number) ?? new Segment(this.folder, number, this.onWarning),
    );
    for (const segment of segments) await segment.refresh();
    this.segments = segments;
  }

  /** The segment that would come next. It never inherits the index of a log that was removed by hand. */
  async next(): Promise<Segment> {
    const used = numbersOf(await readdir(this.folder), /^\d{8}\.(?:log|index)$/);
    const number = Math.max(used.at(-1) ?? 0, this.segments.at(-1)?.number ?? 0) + 1;
    if (!Number.isSafeInteger((number + 1) * SEGMENT_SPAN - 1)) {
      throw new Error("The store has used all its sequence numbers. Record to a new folder.");
    }
    return new Segment(this.folder, number, this.onWarning);
  }

  /** The newest response with a key, its own or its episode's. */
  async findResponse(key: Key): Promise<Frame | undefined> {
    for (const segment of this.segments.toReversed()) {
      const frame = await segment.findResponse(key);
      if (frame) return frame;
    }
    return undefined;
  }

  /** How many responses an episode has. Below `exactFrom` it reads no log, and may be too high. */
  async countResponses(episode: Key, exactFrom: number): Promise<number> {
    let count = 0;
    for (const segment of this.segments) count += await segment.mostRecordsOf(episode);
    if (count < exactFrom) return count;
    count = 0;
    for (const segment of this.segments) {
      count += (await segment.framesOf(episode)).filter(({ kind }) => kind === "response").length;
    }
    return count;
  }

  /** The last reward under a label's keys, unless a response that it would cover has come since. */
  async standingReward({ episode, response }: Label): Promise<number | undefined> {
    const bears = (frame: Frame) =>
      frame.response === response || (response === NO_KEY && frame.kind === "response");
    for (const segment of this.segments.toReversed()) {
      const last = (await segment.framesOf(episode)).findLast(bears);
      if (!last) continue;
      const body = last.kind === "feedback" && (await segment.bodyAt(last));
      return body ? rewardIn(body) : undefined;
    }
    return undefined;
  }

  /** The key of the episode that has this id, or else of the one that has a response with it. */
  async findEpisode(id: string): Promise<Key> {
    const frame = (await this.findResponse(episodeKey(id))) ?? (await this.findResponse(responseKey(id)));
    return frame?.episode ?? episodeKey(id);
  }
}
