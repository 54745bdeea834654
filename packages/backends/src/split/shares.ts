import { type AdapterSource, InputError, type WeightSpec } from "../../../core/src/index.js";
import type { NativeAdapter, NativeWeight } from "../engine/addon.js";
import { sidesOf } from "../engine/weight-set.js";
import { isSame, lengthOf, type Ranges, unionOf } from "./ranges.js";
import type { Cut } from "./rules.js";

/** The numbers of a weight that one rank holds. A vector is one row. */
export interface Share {
  readonly rows: Ranges;
  readonly columns: Ranges;
}

/** Some weights, as the ranks of one replica hold them. */
export class WeightShares {
  /** By weight: each rank's share, or null if each has all of it and gets all of its gradient. */
  private readonly settled = new Map<number, readonly Share[] | null>();

  constructor(
    readonly specs: readonly WeightSpec[],
    readonly ranks: number,
  ) {}

  /** Records one use of a weight, and throws if another needs other shares. */
  use(index: number, cut: Cut | undefined): void {
    const shares = cut ? this.cut(index, cut) : null;
    const earlier = this.settled.get(index);
    if (earlier !== undefined && JSON.stringify(earlier) !== JSON.stringify(shares)) this.refuse(index);
    this.settled.set(index, shares);
  }

  shareOf(index: number, rank: number): Share {
    return this.settled.get(index)?.[rank] ?? this.all(index);
  }

  /** The weights as one rank's engine takes them. */
  weightsOf(rank: number): NativeWeight[] {
    return this.specs.map(({ name, shape, frozen, auxiliary, float32 }, index) => {
      const { rows, columns } = this.shareOf(index, rank);
      const own = [lengthOf(rows), lengthOf(columns)].slice(-shape.length);
      const shares = this.settled.get(index);
      const role = shares ? { copies: this.copiesOf(index, shares) } : { repeated: true };
      return { name, shape: own, frozen, auxiliary, float32, ...role };
    });
  }

  /** An adapter's shares: B is cut as its layer's rows are, and A as its columns. */
  ofAdapter({ weights, layers }: Pick<AdapterSource, "weights" | "layers">): WeightShares {
    const adapter = new WeightShares(weights, this.ranks);
    for (const { weight, down, up } of layers) {
      const shares = this.settled.get(weight);
      adapter.use(down, shares ? { columns: shares.map(({ columns }) => columns) } : undefined);
      adapter.use(up, shares ? { rows: shares.map(({ rows }) => rows) } : undefined);
    }
    return adapter;
  }

  private all(index: number): Share {
    const { rows, columns } = sidesOf(this.specs[index]);
    return { rows: [[0, rows]], columns: [[0, columns]] };
  }

  private cut(index: number, cut: Cut): Share[] {
    const all = this.all(index);
    const isVector = this.specs[index].shape.length === 1;
    return Array.from({ length: this.ranks }, (_, rank) => {
      if (cut === "copied") return all;
      if ("columns" in cut) return { ...all, columns: cut.columns[rank] };
      return { ...all, [isVector ? "columns" : "rows"]: cut.rows[rank] };
    });
  }

  /** Ranks must hold each number once, but for equal runs of neighbours that hold the very same ones. */
  private copiesOf(index: number, shares: readonly Share[]): number {
    const matches = (a: Share, b: Share) => isSame(a.rows, b.rows) && isSame(a.columns, b.columns);
    const sizeOf = ({ rows, columns }: Share) => lengthOf(rows) * lengthOf(columns);
    const copies = shares.filter((share) => matches(share, shares[0])).length;
    const distinct = shares.filter((_, rank) => rank % copies === 0);
    const covered = {
      rows: unionOf(distinct.flatMap(({ rows }) => rows)),
      columns: unionOf(distinct.flatMap(({ columns }) => columns)),
    };
    const isPartition =
      shares.every((share, rank) => matches(share, distinct[Math.floor(rank / copies)])) &&
      matches(covered, this.all(index)) &&
      distinct.reduce((sum, share) => sum + sizeOf(share), 0) === sizeOf(covered);
    return isPartition ? copies : this.refuse(index);
  }

  private refuse(index: number): never {
    throw new InputError(
      `The weight ${this.specs[index].name} is used in a way that --tp-size ${this.ranks} cannot split. ` +
        "Use --world-size alone, with --shard-weights if memory is short.",
    );
  }
}

/** An adapter as one rank's engine takes it. */
export function adapterOf(
  { layers, valueHead }: NativeAdapter,
  shares: WeightShares,
  rank: number,
): NativeAdapter {
  return { weights: shares.weightsOf(rank), layers, valueHead };
}
