import type { ModelHandle } from "../contracts/backend.js";
import { messageOf } from "../errors.js";
import { randomKey } from "../random.js";
import type { ServedModels } from "./contracts.js";

/** An engine that has shown no work for this long is asked for a token. */
const QUIET_SECONDS = 30;
/** Longer than any one pass, optimizer step or save should keep that token waiting. */
const STALL_SECONDS = 300;

/**
 * Tells an engine that has broken or hangs from one request that has failed. Only a token
 * that the server asks for itself decides, so no client's request can make it look dead.
 */
export class Health {
  private isFailing = false;
  private workedTokens = 0;
  /** When the engine last showed progress, or was last asked to. */
  private quietSince = performance.now();
  private readonly stopping = new AbortController();
  private probing?: Promise<void>;

  constructor(
    private readonly models: ServedModels,
    private readonly engine: Pick<ModelHandle, "stats">,
    private readonly onWarning: (text: string) => void,
    private readonly stallSeconds = STALL_SECONDS,
  ) {}

  /** Whether the model can sample, as far as is known. It never waits, and begins an attempt if one is due. */
  poll(): boolean {
    const stats = this.engine.stats?.();
    const workedTokens = stats ? stats.prefilledTokens + stats.sampledTokens : 0;
    if (workedTokens !== this.workedTokens) this.noteProgress();
    this.workedTokens = workedTokens;
    const quietSeconds = (performance.now() - this.quietSince) / 1000;
    if (this.probing && quietSeconds > this.stallSeconds) {
      this.noteFailure(`It has computed no token for ${this.stallSeconds} seconds (--max-stall-seconds).`);
    }
    // A load balancer sends a failing server nothing else that could show it to have recovered.
    if (this.isFailing || quietSeconds > QUIET_SECONDS) this.check();
    return !this.isFailing;
  }

  /** Takes note that the engine works, so that an attempt which waits behind clients is not a hang. */
  noteProgress(): void {
    this.quietSince = performance.now();
  }

  /** Begins an attempt, unless one is under way. */
  check(): void {
    if (this.stopping.signal.aborted || this.probing) return;
    this.quietSince = performance.now();
    this.probing = this.sampleOneToken()
      .then(
        () => {
          this.isFailing = false;
        },
        (error: unknown) => this.noteFailure(error),
      )
      .finally(() => {
        this.probing = undefined;
      });
  }

  /** Resolves once no attempt holds a model. */
  async close(): Promise<void> {
    this.stopping.abort();
    await this.probing;
  }

  private async sampleOneToken(): Promise<void> {
    const lease = this.models.lease();
    if (!lease) throw new Error("There is no default model.");
    const request = { prompt: [0], maxNewTokens: 1, temperature: 0, stopTokens: [], key: randomKey(0) };
    try {
      for await (const _ of lease.model.sample({ ...request, signal: this.stopping.signal })) return;
    } finally {
      lease.release();
    }
  }

  private noteFailure(error: unknown): void {
    if (this.isFailing || this.stopping.signal.aborted) return;
    this.isFailing = true;
    this.onWarning(`The model cannot sample, so /health answers 503 until it can: ${messageOf(error)}`);
  }
}
