const MOST_RANGES = 12;

/** Many places in files, said briefly: `a.jsonl:3, 7-9, b.jsonl:1, ...`. It keeps only the first few. */
export class LineRanges {
  private readonly ranges: { readonly file: string; readonly first: number; last: number }[] = [];
  private isCut = false;

  /** Whether further places would make no difference. */
  get isFull(): boolean {
    return this.isCut;
  }

  add(file: string, line: number): void {
    if (this.isCut) return;
    const range = this.ranges.at(-1);
    if (range?.file === file && range.last === line - 1) range.last = line;
    else if (this.ranges.length < MOST_RANGES) this.ranges.push({ file, first: line, last: line });
    else this.isCut = true;
  }

  toString(): string {
    const parts = this.ranges.map(({ file, first, last }, index) => {
      const lines = first === last ? `${first}` : `${first}-${last}`;
      return file === (this.ranges[index - 1]?.file ?? "") ? lines : `${file}:${lines}`;
    });
    return [...parts, ...(this.isCut ? ["..."] : [])].join(", ");
  }
}
