import type { AdapterRequest } from "../../../core/src/index.js";
import { adapterRefusal } from "./advice.js";
import type { MemoryBudget } from "./budget.js";
import { adapterBytes } from "./footprint.js";
import type { Claim, MemoryPool, WeightBytes } from "./pool.js";

/** A loaded model's budget and its claim on the device, which follow its adapters as they come and go. */
export class Allowance {
  /** What the model's own weights have yet to take. */
  readonly own: WeightBytes;
  private readonly claim: Claim;
  private readonly adapters = new Map<WeightBytes, AdapterRequest>();
  /** The shares that the load set aside, and no adapter has come for. */
  private readonly awaited: Set<WeightBytes>;

  constructor(
    public budget: MemoryBudget,
    private readonly pool: MemoryPool,
  ) {
    this.own = { ...budget.footprint.weights };
    for (const request of budget.options.adapters ?? []) this.adapters.set(this.bytesOf(request), request);
    this.awaited = new Set(this.adapters.keys());
    this.claim = { weights: new Set([this.own, ...this.awaited]), pass: budget.workingBytes };
    pool.hold(this.claim);
  }

  /** Whether another model holds some of the device's memory. */
  get isShared(): boolean {
    return this.pool.models > 1;
  }

  /** Returns an adapter's share, which it lowers as it takes the memory. Throws if there is no room. */
  admit(request: AdapterRequest): WeightBytes {
    const share = this.bytesOf(request);
    for (const kept of this.awaited) {
      if (kept.load !== share.load || kept.step !== share.step) continue;
      this.awaited.delete(kept);
      return kept;
    }
    const grown = this.budget.withAdapters([...this.adapters.values(), request]);
    const bytes = share.load + share.backward + share.step;
    if (!grown.fits || bytes > this.pool.availableBytes()) throw adapterRefusal(this.budget, bytes);
    this.budget = grown;
    this.adapters.set(share, request);
    this.claim.weights.add(share);
    return share;
  }

  dismiss(share: WeightBytes): void {
    this.adapters.delete(share);
    this.claim.weights.delete(share);
    this.budget = this.budget.withAdapters([...this.adapters.values()]);
  }

  /** Records how much working memory the model holds now. */
  setWorkingBytes(heldBytes: number): void {
    this.claim.pass = Math.max(0, this.budget.workingBytes - heldBytes);
  }

  release(): void {
    this.pool.release(this.claim);
  }

  private bytesOf(request: AdapterRequest): WeightBytes {
    return adapterBytes(request, this.budget.situation.device, this.budget.options.dtype);
  }
}
