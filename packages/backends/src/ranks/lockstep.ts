/** A pass that waits for the other replicas'. */
interface Waiting<Pass, Result> {
  readonly pass: Pass;
  resolve(result: Result): void;
  reject(error: unknown): void;
}

/** Makes replicas, which each work through passes of their own, run them in rounds. */
export class Lockstep<Pass extends { readonly backward: boolean }, Result> {
  private working = 0;
  private readonly waiting = new Map<number, Waiting<Pass, Result>>();

  constructor(
    private readonly replicas: number,
    /** Runs passes of one kind, by replica. A replica that has none takes part with an empty one. */
    private readonly runRound: (passes: ReadonlyMap<number, Pass>) => Promise<readonly Result[]>,
  ) {}

  /** Runs one job for each replica. It waits for all of them, and then throws if any has. */
  async run<T>(job: (replica: number) => Promise<T>): Promise<T[]> {
    this.working = this.replicas;
    const jobs = Array.from({ length: this.replicas }, (_, replica) =>
      job(replica).finally(() => {
        this.working--;
        this.startRound();
      }),
    );
    await Promise.allSettled(jobs);
    return Promise.all(jobs);
  }

  /** For a job: runs a pass once every job that has not ended has one to run. */
  submit(replica: number, pass: Pass): Promise<Result> {
    return new Promise((resolve, reject) => {
      this.waiting.set(replica, { pass, resolve, reject });
      this.startRound();
    });
  }

  private startRound(): void {
    if (this.waiting.size === 0 || this.waiting.size < this.working) return;
    // A forward pass readies a piece's ancestors, so those go first and the pieces then run together.
    const backward = [...this.waiting.values()].every(({ pass }) => pass.backward);
    const members = [...this.waiting].filter(([, { pass }]) => pass.backward === backward);
    const results = this.runRound(new Map(members.map(([replica, { pass }]) => [replica, pass])));
    for (const [replica, { resolve, reject }] of members) {
      this.waiting.delete(replica);
      results.then((all) => resolve(all[replica]), reject);
    }
  }
}
