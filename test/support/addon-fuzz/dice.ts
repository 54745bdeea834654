/** Just past what a check allows, or far past it. None is a size that could be allocated, and fill memory. */
const EDGES = [
  0,
  -1,
  1,
  2,
  3,
  63,
  65,
  1025,
  2 ** 31 - 1,
  -(2 ** 31),
  2 ** 32,
  0.5,
  1e39,
  Number.NaN,
  Infinity,
];

const STRANGERS = [
  undefined,
  null,
  true,
  "",
  "value",
  7,
  7n,
  Symbol(),
  {},
  [],
  [[]],
  () => 1,
  new Uint8Array(4),
];

const ARRAY_TYPES = [Int32Array, Uint32Array, Float32Array, Float64Array] as const;

/** Seeded choices, and seeded damage to a value that was right. */
export class Dice {
  constructor(readonly next: () => number) {}

  chance(probability: number): boolean {
    return this.next() < probability;
  }

  /** From `least` to `most`, both included. */
  int(least: number, most: number): number {
    return least + Math.floor(this.next() * (most - least + 1));
  }

  pick<T>(items: ArrayLike<T>): T {
    return items[this.int(0, items.length - 1)];
  }

  times<T>(count: number, make: (index: number) => T): T[] {
    return Array.from({ length: count }, (_, index) => make(index));
  }

  floats(count: number): Float32Array {
    return Float32Array.from(this.times(count, () => this.next() - 0.5));
  }

  /** A copy in which one part, at any depth, is wrong. */
  damage(value: unknown): unknown {
    if (this.chance(0.05)) return this.pick(STRANGERS);
    if (typeof value === "number") return this.chance(0.5) ? value + this.pick([-1, 1]) : this.pick(EDGES);
    if (typeof value === "boolean") return !value;
    if (typeof value === "string") return this.pick(["add", "embed", "combine", "features", "gradient", ""]);
    if (Array.isArray(value)) return this.damageList(value);
    for (const type of ARRAY_TYPES) if (value instanceof type) return this.damageArray(value);
    if (typeof value !== "object" || value === null) return this.pick(EDGES);
    const [key, part] = this.pick(Object.entries(value)) ?? ["window", [1]];
    if (this.chance(0.97)) return { ...value, [key]: this.damage(part) };
    const get = () => {
      throw new Error("A getter threw.");
    };
    return Object.defineProperty({ ...value }, key, { get });
  }

  private damageList(list: readonly unknown[]): unknown[] {
    const index = this.int(0, list.length - 1);
    if (list.length === 0) return [this.pick(EDGES)];
    if (this.chance(0.8)) return list.with(index, this.damage(list[index]));
    return list.toSpliced(index, this.int(0, 1), ...this.times(this.int(0, 1), () => this.pick(list)));
  }

  private damageArray(array: Int32Array | Uint32Array | Float32Array | Float64Array): unknown {
    const copy = array.slice();
    const index = this.int(0, copy.length - 1);
    if (this.chance(0.75)) {
      copy[index] = this.pick([this.pick(EDGES), this.pick(copy), copy[index] + 1, copy[index] - 1]);
      return copy;
    }
    const detached = () => {
      structuredClone(copy.buffer, { transfer: [copy.buffer] });
      return copy;
    };
    const retyped = () => new (this.pick(ARRAY_TYPES))(Array.from(copy));
    return this.pick([detached, retyped, () => copy.subarray(1), () => copy.subarray(0, index)])();
  }
}
