import { getHeapSpaceStatistics } from "node:v8";
import { collectGarbage } from "../collect-garbage.js";

const LEAST_GARBAGE_BYTES = 16 * 2 ** 20;
/** A collection takes time in proportion to what is alive, so a large heap is collected less often. */
const GARBAGE_SHARE = 0.25;

/**
 * Keeps a long run's resident memory flat. Each request leaves objects that only a full collection frees,
 * and V8 lets them pile up to several times the live heap before it makes one.
 */
export class GarbageCollector {
  private liveBytes: number;

  constructor(
    private readonly heapBytes: () => number = oldSpaceBytes,
    private readonly collect: () => void = collectGarbage,
  ) {
    this.liveBytes = heapBytes();
  }

  /** Makes a full collection if the heap has grown enough since the last one, whoever made that. */
  collectIfDue(): void {
    const bytes = this.heapBytes();
    this.liveBytes = Math.min(this.liveBytes, bytes);
    if (bytes - this.liveBytes < Math.max(LEAST_GARBAGE_BYTES, GARBAGE_SHARE * this.liveBytes)) return;
    this.collect();
    this.liveBytes = this.heapBytes();
  }
}

function oldSpaceBytes(): number {
  return getHeapSpaceStatistics().find((space) => space.space_name === "old_space")?.space_used_size ?? 0;
}
