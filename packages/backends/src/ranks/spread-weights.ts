import type { WeightSpec } from "../../../core/src/index.js";
import { type NativeAdapter, NO_ADAPTER, type WeightPart } from "../engine/addon.js";
import { chunksOf, indexOf, type RowSource, sidesOf, type WeightSet } from "../engine/weight-set.js";
import { lengthOf, placeOf, type Range, take, within } from "../split/ranges.js";
import type { WeightShares } from "../split/shares.js";
import { fillHolding, forEachRun, type Holding } from "./holding.js";
import { stampOf } from "./own-files.js";
import type { RemoteModel } from "./remote-model.js";

/** This many chunks are on their way at once, so that a save does not wait for each in turn. */
const CHUNKS_IN_FLIGHT = 3;

/** Weights that ranks share out. They are read and written whole, so a checkpoint suits any number of ranks. */
export class SpreadWeights implements WeightSet {
  readonly specs: readonly WeightSpec[];

  /** Asks each rank which rows it holds. */
  static async of(
    model: RemoteModel,
    shares: WeightShares,
    adapter = NO_ADAPTER,
    layers?: NativeAdapter["layers"],
  ) {
    const shards = await model.each(model.job.ranks, "shards", () => [adapter]);
    const holdings = shards.map((bounds, rank) =>
      shares.specs.map((weight, index): Holding => {
        const { rows, columns } = shares.shareOf(index, rank % shares.ranks);
        return { index, weight, columns, rows: take(rows, bounds[2 * index], bounds[2 * index + 1]) };
      }),
    );
    return new SpreadWeights(model, holdings, adapter, layers);
  }

  private constructor(
    private readonly model: RemoteModel,
    /** By rank, and then by weight. */
    private readonly holdings: readonly (readonly Holding[])[],
    readonly adapter: number,
    private readonly layers: NativeAdapter["layers"] = [],
  ) {
    this.specs = holdings[0].map(({ weight }) => weight);
  }

  /** Each rank reads its own rows if it sees the source's files. Otherwise they are sent to it. */
  async write(source: RowSource): Promise<void> {
    const { model, adapter } = this;
    const hasRead = await this.haveRanksRead(source);
    for (const index of this.specs.keys()) {
      for (const [rank, holdings] of this.holdings.entries()) {
        if (hasRead(holdings[index], rank)) continue;
        await fillHolding(holdings[index], source, (...rows) =>
          model.on([rank], "writeRows", index, ...rows, adapter),
        );
      }
    }
    await model.all("publish", adapter);
  }

  async *read(weight: WeightSpec, part: WeightPart = "value"): AsyncIterable<Float32Array> {
    const readRows = this.readerOf(indexOf(weight, this), part);
    const coming: Promise<Float32Array>[] = [];
    for (const { first, rows } of chunksOf(sidesOf(weight))) {
      const chunk = readRows([first, first + rows]);
      // Its turn may never come, if an earlier one fails.
      chunk.catch(() => undefined);
      if (coming.push(chunk) === CHUNKS_IN_FLIGHT) yield* coming.splice(0, 1);
    }
    yield* coming;
  }

  /** No rank has all three of a layer's matrices, so they are merged here, more slowly than in the engine. */
  async *readMerged(weight: WeightSpec, adapter: SpreadWeights): AsyncIterable<Float32Array> {
    const layer = adapter.layers.find((one) => one.weight === indexOf(weight, this));
    if (!layer) return yield* this.read(weight);
    const [down, up] = await Promise.all(
      [layer.down, layer.up].map((index) =>
        adapter.readerOf(index, "value")([0, adapter.specs[index].shape[0]]),
      ),
    );
    const [height, width] = weight.shape;
    const rank = up.length / height;
    const rowsPerExpert = height / (down.length / width / rank);
    const change = new Float32Array(width);
    let row = 0;
    for await (const values of this.read(weight)) {
      for (let start = 0; start < values.length; start += width, row++) {
        change.fill(0);
        for (let k = 0, from = Math.floor(row / rowsPerExpert) * rank * width; k < rank; k++, from += width) {
          const factor = up[row * rank + k];
          for (let column = 0; column < width; column++) change[column] += factor * down[from + column];
        }
        for (let column = 0; column < width; column++) values[start + column] += layer.scale * change[column];
      }
      yield values;
    }
  }

  clearGradients(): Promise<void> {
    return this.model.unlessLost(this.model.all("clearGradients", this.adapter));
  }

  private async haveRanksRead({ stored }: RowSource): Promise<(holding: Holding, rank: number) => boolean> {
    const stamp = stored && (await stampOf(stored));
    if (!stored || !stamp) return () => false;
    const { job, id } = this.model;
    const isStored = ({ weight }: Holding) => !("paths" in stored && stored.without?.includes(weight.name));
    const sawFiles = await job.call(job.ranks, "readFiles", (rank) => [
      id,
      this.adapter,
      this.holdings[rank].filter(isStored),
      stored,
      stamp,
    ]);
    return (holding, rank) => sawFiles[rank] && isStored(holding);
  }

  /** Puts rows of one weight together, from the first rank that holds each number. */
  private readerOf(index: number, part: WeightPart): (rows: Range) => Promise<Float32Array> {
    const holders = new Map<string, number>();
    for (const [rank, holdings] of this.holdings.entries()) {
      const key = JSON.stringify([holdings[index].rows, holdings[index].columns]);
      if (!holders.has(key)) holders.set(key, rank);
    }
    const width = sidesOf(this.specs[index]).columns;
    return async ([first, end]) => {
      const whole = new Float32Array((end - first) * width);
      const collect = async (rank: number) => {
        const { rows, columns } = this.holdings[rank][index];
        const held = within(rows, [first, end]);
        if (held.length === 0) return;
        const firstOwn = placeOf(rows, first);
        const own = await this.model.on(
          [rank],
          "readWeight",
          index,
          part,
          firstOwn,
          lengthOf(held),
          this.adapter,
        );
        let done = 0;
        for (const [start, stop] of held) {
          forEachRun(stop - start, columns, width, (at, length) => {
            whole.set(own.subarray(done, done + length), (start - first) * width + at);
            done += length;
          });
        }
      };
      await Promise.all([...holders.values()].map(collect));
      return whole;
    };
  }
}
