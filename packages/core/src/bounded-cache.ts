/**
 * A cache that keeps what was used lately, up to a total weight. It holds two generations and drops the older
 * one whole, so that a hit costs one lookup.
 */
export class BoundedCache<Value> {
  private recent = new Map<string, Value>();
  private older = new Map<string, Value>();
  private recentWeight = 0;

  constructor(
    private readonly capacity: number,
    private readonly weigh: (key: string, value: Value) => number = (key) => key.length,
    private readonly onEvict?: (value: Value) => void,
  ) {}

  get(key: string): Value | undefined {
    const recent = this.recent.get(key);
    if (recent !== undefined) return recent;
    const older = this.older.get(key);
    if (older === undefined) return undefined;
    this.older.delete(key);
    return this.set(key, older);
  }

  /** Stores a value under a key that `get` has just missed, and returns it. */
  set(key: string, value: Value): Value {
    const weight = this.weigh(key, value);
    if (weight > this.capacity / 2) return value;
    if (this.recentWeight + weight > this.capacity / 2) this.age();
    // A key is often a slice of a request body, which it would otherwise keep in memory.
    this.recent.set(structuredClone(key), value);
    this.recentWeight += weight;
    return value;
  }

  clear(): void {
    this.age();
    this.age();
  }

  private age(): void {
    if (this.onEvict) for (const value of this.older.values()) this.onEvict(value);
    this.older = this.recent;
    this.recent = new Map();
    this.recentWeight = 0;
  }
}
