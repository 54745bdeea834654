/** Running means by name. A boolean counts as 0 or 1, and any other non-number is left out. */
export class Means {
  private readonly totals = new Map<string, { sum: number; weight: number }>();

  add(name: string, value: unknown, weight = 1): void {
    if (typeof value !== "boolean" && !Number.isFinite(value)) return;
    const before = this.totals.get(name) ?? { sum: 0, weight: 0 };
    this.totals.set(name, { sum: before.sum + weight * Number(value), weight: before.weight + weight });
  }

  /** Adds each of a record's values under its key. */
  addAll(values: Readonly<Record<string, unknown>> = {}, weight = 1): void {
    for (const [name, value] of Object.entries(values)) this.add(name, value, weight);
  }

  byName(): Record<string, number> {
    return Object.fromEntries([...this.totals].map(([name, { sum, weight }]) => [name, sum / weight]));
  }
}

/** Adds numbers up, in their order. */
export function sum(values: readonly number[]): number {
  return values.reduce((total, value) => total + value, 0);
}

/** The mean, or null of no numbers. */
export function meanOrNull(values: readonly number[]): number | null {
  return values.length > 0 ? sum(values) / values.length : null;
}
