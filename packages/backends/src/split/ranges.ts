/** The indices from `start` up to `end`. */
export type Range = readonly [start: number, end: number];

/** Some of a value's columns, or of a weight's rows: ranges that rise, and neither touch nor overlap. */
export type Ranges = readonly Range[];

/** How many indices there are. */
export function lengthOf(ranges: Ranges): number {
  return ranges.reduce((sum, [start, end]) => sum + end - start, 0);
}

/** Every index that any of these ranges has. */
export function unionOf(ranges: readonly Range[]): Ranges {
  const joined: [number, number][] = [];
  for (const [start, end] of ranges.toSorted(([a], [b]) => a - b)) {
    const last = joined.at(-1);
    if (last && start <= last[1]) last[1] = Math.max(last[1], end);
    else if (end > start) joined.push([start, end]);
  }
  return joined;
}

/** Whether two lists have the same indices. */
export function isSame(a: Ranges, b: Ranges): boolean {
  return a.length === b.length && a.every(([start, end], i) => start === b[i][0] && end === b[i][1]);
}

/** The indices that lie within a range. */
export function within(ranges: Ranges, [from, to]: Range): Ranges {
  return ranges
    .map(([start, end]): Range => [Math.max(start, from), Math.min(end, to)])
    .filter(([start, end]) => start < end);
}

/** How many of the indices are below this one, which is its place if it is among them. */
export function placeOf(ranges: Ranges, index: number): number {
  return lengthOf(within(ranges, [0, index]));
}

/** The indices at `count` places from `first` on. */
export function take(ranges: Ranges, first: number, count: number): Ranges {
  let before = 0;
  return ranges.flatMap(([start, end]) => {
    const from = start + first - before;
    before += end - start;
    return within([[start, end]], [from, from + count]);
  });
}

/** The same indices in each of `times` stretches of this length. */
export function repeated(ranges: Ranges, times: number, length: number): Ranges {
  const inStretch = (_: unknown, i: number) =>
    ranges.map(([start, end]): Range => [i * length + start, i * length + end]);
  return unionOf(Array.from({ length: times }, inStretch).flat());
}

/** `count` indices in nearly equal parts that begin at multiples of `block`. The first is the largest. */
export function evenParts(count: number, parts: number, block: number): Ranges[] {
  const edge = (part: number) =>
    Math.min(count, Math.ceil((Math.ceil(count / block) * part) / parts) * block);
  return Array.from({ length: parts }, (_, part): Ranges => [[edge(part), edge(part + 1)]]);
}
