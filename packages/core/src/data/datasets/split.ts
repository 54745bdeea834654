import { InputError } from "../../errors.js";

/** One term of a split such as `train[:10%]+test`. */
interface SplitPart {
  /** Undefined for the default split. */
  readonly name?: string;
  readonly from?: number;
  readonly to?: number;
  readonly inPercent: boolean;
  /** True if every percent has the same number of rows, and the rows that are left over are in none. */
  readonly dropsRemainder: boolean;
}

const BOUND = String.raw`\s*(?:(-?\d[\d_]*)(%)?)?\s*`;
const PART = new RegExp(
  String.raw`^(\w[\w.-]*)?(?:\[${BOUND}:${BOUND}\])?(?:\((closest|pct1_dropremainder)\))?$`,
);

/** Reads a split as the `datasets` library writes one. A slice with no name is of the default split. */
export function parseSplit(split: string | undefined): SplitPart[] {
  if (split === undefined) return [{ inPercent: false, dropsRemainder: false }];
  const fault = (problem: string) => new InputError(`The split ${JSON.stringify(split)} ${problem}`);
  return split.split("+").map((term) => {
    const match = PART.exec(term.trim());
    if (!match?.[0]) {
      throw fault("cannot be read. Write it like test, train[:100], train[-10%:] or train+validation.");
    }
    const [, name, start, startUnit, end, endUnit, rounding] = match;
    const [from, to] = [start, end].map((bound) => (bound ? Number(bound.replaceAll("_", "")) : undefined));
    const inPercent = Boolean(startUnit ?? endUnit);
    if (inPercent && [from, to].some((bound) => Math.abs(bound ?? 0) > 100)) {
      throw fault("has a percentage past 100. If one bound has a %, both are percentages.");
    }
    return { name, from, to, inPercent, dropsRemainder: rounding === "pct1_dropremainder" };
  });
}

/** Whether a slice's place depends on the number of rows. */
export function needsRowCount({ from = 0, to = 0, inPercent }: SplitPart): boolean {
  return inPercent || from < 0 || to < 0;
}

/** The rows that a slice takes, from the first up to but not including the second. */
export function rowRange(part: SplitPart, rows: number): [number, number] {
  const place = (bound: number) => {
    const row = part.inPercent ? rowAtPercent(bound, rows, part.dropsRemainder) : bound;
    return row < 0 ? Math.max(0, rows + row) : Math.min(row, rows);
  };
  return [part.from === undefined ? 0 : place(part.from), part.to === undefined ? rows : place(part.to)];
}

function rowAtPercent(percent: number, rows: number, dropsRemainder: boolean): number {
  if (dropsRemainder) return percent * Math.floor(rows / 100);
  const exact = (percent * rows) / 100;
  // Python rounds a half to the even side.
  return Math.abs(exact % 1) === 0.5 ? 2 * Math.round(exact / 2) : Math.round(exact);
}
