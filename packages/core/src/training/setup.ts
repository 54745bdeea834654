import type { TransferProgress } from "../contracts/model.js";
import type { Need } from "../loss/token-batch.js";
import type { Registry } from "../registry/index.js";

/** What a Trainer takes besides its options. None of it is needed for plain use. */
export interface TrainerSetup {
  /** A registry with plugin files or options already in it. Closing the Trainer disposes of it. */
  readonly registry?: Registry;
  /** False saves the memory of master weights and optimizer state, and refuses `train`. */
  readonly trainable?: boolean;
  /** @internal The rank to train at, if `loraRank` is not given and the model is not an adapter already. */
  readonly defaultLoraRank?: number;
  /** The models that `init` loads beside the policy, and before it. Any other is loaded on first use. */
  readonly needs?: readonly Need[];
  /** The day that chat templates print, as YYYY-MM-DD. The default is today. */
  readonly date?: string;
  /** An earlier Trainer's `model.tuning`, for this one to round as that one did. */
  readonly tuning?: string;
  /** @internal True for a server: no long prompt or update may hold sampling up. */
  readonly interactive?: boolean;
  /** Cancels `init`. */
  readonly signal?: AbortSignal;
  /** The largest request body that the proxy takes. */
  readonly maxBodyBytes?: number;
  /** The deepest JSON that the proxy takes. */
  readonly maxJsonDepth?: number;
  /** Follows a download. */
  readonly onProgress?: (progress: TransferProgress) => void;
  /** Without it, warnings go to `process.emitWarning`. */
  readonly onWarning?: (text: string) => void;
}
