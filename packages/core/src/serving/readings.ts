/** One number for `/metrics`. */
export interface Reading {
  /** Without the `espalier_` in front. */
  readonly name: string;
  readonly help: string;
  readonly type: "counter" | "gauge";
  readonly labels?: Readonly<Record<string, string>>;
  readonly value: number;
}

/** A reading that can go up and down. */
export function gauge(name: string, help: string, value: number, labels?: Reading["labels"]): Reading {
  return { name, help, type: "gauge", value, labels };
}

/** A reading that only rises. */
export function total(name: string, help: string, value: number, labels?: Reading["labels"]): Reading {
  return { name, help, type: "counter", value, labels };
}

/** A `total` for each value of one label. */
export function totalsBy(
  name: string,
  help: string,
  label: string,
  counts: Iterable<readonly [string, number]>,
): Reading[] {
  return Array.from(counts, ([key, value]) => total(name, help, value, { [label]: key }));
}
