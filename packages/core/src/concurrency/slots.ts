/** Lets other work have the caller's slot until `wait` settles. */
export type Lend = <T>(wait: Promise<T>) => Promise<T>;

/** A limit on how much work is under way at once. Of the work that waits, the lowest rank goes first. */
export class Slots {
  private readonly waiting: { readonly rank: number; readonly start: () => void }[] = [];

  /** `lendable` is how many slots may be on loan at once, which bounds all the work that has started. */
  constructor(
    private free: number,
    private lendable = 0,
  ) {}

  /** Waits for a slot, which the caller must `give` back. */
  async take(rank = 0): Promise<void> {
    if (this.free > 0) this.free--;
    else {
      const place = this.waiting.findLastIndex((other) => other.rank <= rank) + 1;
      await new Promise<void>((start) => this.waiting.splice(place, 0, { rank, start }));
    }
  }

  /** Frees a slot. */
  give(): void {
    const next = this.free === 0 ? this.waiting.shift() : undefined;
    if (next) next.start();
    else this.free++;
  }

  /** Runs `work` once a slot is free. After a loan it goes on at once, and work that has not started waits. */
  async run<T>(rank: number, work: (lend: Lend) => Promise<T>): Promise<T> {
    await this.take(rank);
    let waits = 0;
    let state: "held" | "lent" | "over" = "held";
    const reclaim = () => {
      if (state !== "lent") return;
      state = "held";
      this.lendable++;
      this.free--;
    };
    const lend: Lend = (wait) => {
      waits++;
      if (state === "held" && this.lendable > 0) {
        state = "lent";
        this.lendable--;
        this.give();
      }
      return wait.finally(() => --waits === 0 && reclaim());
    };
    try {
      return await work(lend);
    } finally {
      reclaim();
      state = "over";
      this.give();
    }
  }
}
