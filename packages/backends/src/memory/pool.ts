/** The bytes of one set of weights, by the call that first takes them. */
export interface WeightBytes {
  /** The compute copies and, in training, the master copies. */
  load: number;
  /** The gradients. */
  backward: number;
  /** Adam's moments. */
  step: number;
}

/** What a model and its adapters have yet to take. Each part is lowered as that memory is taken. */
export interface Claim {
  readonly weights: Set<WeightBytes>;
  /** Working memory, which is taken in proportion to the largest pass so far. */
  pass: number;
}

/**
 * A device's memory, which its models share. A model takes its memory as it first uses it, so the device
 * reports as free what an earlier model is counting on. A claim keeps that from being promised twice.
 */
export class MemoryPool {
  private readonly claims = new Set<Claim>();

  constructor(private readonly freeBytes: () => number) {}

  /** How many models draw on it. */
  get models(): number {
    return this.claims.size;
  }

  availableBytes(): number {
    let bytes = this.freeBytes();
    for (const { weights, pass } of this.claims) {
      bytes -= pass;
      for (const { load, backward, step } of weights) bytes -= load + backward + step;
    }
    return Math.max(0, bytes);
  }

  hold(claim: Claim): void {
    this.claims.add(claim);
  }

  release(claim: Claim): void {
    this.claims.delete(claim);
  }
}
