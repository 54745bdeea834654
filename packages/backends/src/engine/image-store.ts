import type { ModelImage } from "../../../core/src/index.js";
import type { CacheUse, NativePatches, NativeReplica } from "./addon.js";
import type { ImageRun } from "./nodes.js";

interface Encoded {
  readonly id: number;
  readonly tokens: number;
  /** It holds a gradient that has yet to go through the tower. */
  awaitsBackward: boolean;
}

/**
 * The images whose features are on the device. Sampling, scoring and every adapter share them. An image gives
 * the same bits each time it is encoded, so what is kept changes no result. Call it under the engine's lock.
 */
export class ImageStore {
  /** By key, least recently used first. */
  private readonly encoded = new Map<string, Encoded>();
  private tokens = 0;

  constructor(
    private readonly native: NativeReplica,
    /** Older images go to keep within this many tokens, though never those of the pass at hand. */
    private readonly capacity: number,
    private readonly trainsTower: boolean,
  ) {}

  /** Encodes what a pass lacks, and returns its `imageRuns`. `onFailure` hears which image is at fault. */
  async prepare(
    runs: readonly ImageRun[],
    use: CacheUse,
    onFailure?: (image: ModelImage) => void,
  ): Promise<Int32Array> {
    const needed = new Set(runs.map(({ first }) => first.key));
    const numbers: number[] = [];
    for (const { first, firstRow, rows } of runs) {
      let entry = this.encoded.get(first.key);
      if (!entry) {
        await this.makeRoom(first.count, needed);
        try {
          const id = await this.native.encodeImage(await patchesOf(first.image), use);
          entry = { id, tokens: first.count, awaitsBackward: false };
        } catch (error) {
          onFailure?.(first.image);
          throw error;
        }
        this.tokens += entry.tokens;
      }
      this.encoded.delete(first.key);
      this.encoded.set(first.key, entry);
      numbers.push(entry.id, first.index, firstRow, rows);
    }
    return new Int32Array(numbers);
  }

  /**
   * Runs a prepared pass backward, and then the tower for each image that starts in it: pieces run from last
   * to first, so such an image has all of its gradient. That order never depends on what happens to be kept.
   */
  async backward<T>(runs: readonly ImageRun[], pass: () => Promise<T>): Promise<T> {
    if (!this.trainsTower) return pass();
    for (const { first } of runs) this.entryOf(first.key).awaitsBackward = true;
    const result = await pass();
    for (const { first } of runs) {
      const entry = this.entryOf(first.key);
      if (first.index > 0 || !entry.awaitsBackward) continue;
      await this.native.backwardImage(entry.id, await patchesOf(first.image));
      entry.awaitsBackward = false;
    }
    return result;
  }

  /** After a tree has failed, drops the images that hold some of its gradient. */
  async dropGradients(): Promise<void> {
    for (const [key, { awaitsBackward }] of this.encoded) if (awaitsBackward) await this.drop(key);
  }

  /** Call it when the model's own weights change. */
  async forgetIfTrained(): Promise<void> {
    if (this.trainsTower) for (const key of this.encoded.keys()) await this.drop(key);
  }

  private entryOf(key: string): Encoded {
    const entry = this.encoded.get(key);
    if (!entry) throw new Error("A pass ran before its images were encoded.");
    return entry;
  }

  private async makeRoom(tokens: number, needed: ReadonlySet<string>): Promise<void> {
    for (const [key, { awaitsBackward }] of this.encoded) {
      if (this.tokens + tokens <= this.capacity) return;
      if (!needed.has(key) && !awaitsBackward) await this.drop(key);
    }
  }

  private async drop(key: string): Promise<void> {
    const { id, tokens } = this.entryOf(key);
    this.encoded.delete(key);
    this.tokens -= tokens;
    await this.native.dropImage(id);
  }
}

async function patchesOf(image: ModelImage): Promise<NativePatches> {
  return { rows: image.grid.rows, columns: image.grid.columns, pixels: await image.patches() };
}
