/** Runs jobs one at a time, in the order they were given. */
export class Lock {
  private last: Promise<void> = Promise.resolve();
  private release = (): void => {};

  /** Runs a job that holds several locks. Two such jobs must not wait at once. */
  static async runWithAll<T>(locks: readonly Lock[], job: () => T | Promise<T>): Promise<T> {
    await Promise.all(locks.map((lock) => lock.acquire()));
    try {
      return await job();
    } finally {
      for (const lock of locks) lock.release();
    }
  }

  run<T>(job: () => T | Promise<T>): Promise<T> {
    return Lock.runWithAll([this], job);
  }

  /** For the running job: lets others run until `returned` resolves, and then waits for its turn again. */
  async lend(returned: Promise<void>): Promise<void> {
    this.release();
    await returned;
    await this.acquire();
  }

  private async acquire(): Promise<void> {
    const earlier = this.last;
    let release = (): void => {};
    this.last = new Promise((resolve) => {
      release = resolve;
    });
    await earlier;
    this.release = release;
  }
}
