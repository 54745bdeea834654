import type { ChatCompletion } from "openai/resources/chat/completions";
import type { ModelHandle, SampleGroup } from "../contracts/backend.js";
import type { SamplingParams } from "../contracts/chat.js";
import type { ModelChoice } from "../contracts/plugins.js";
import type { CompletionRecord } from "./record.js";
import type { Ticket } from "./session.js";

/** A request that has been admitted, and is ready to be sampled. */
export interface Job {
  readonly ticket: Ticket;
  readonly speaker: ModelChoice;
  readonly model: ModelHandle;
  readonly sampling: SamplingParams;
  readonly group?: SampleGroup;
  /** The most tokens of a prompt and its reply together. */
  readonly context: number;
  /** What the response, and each of its chunks, begins with. */
  readonly head: Pick<ChatCompletion, "id" | "created" | "model" | "system_fingerprint">;
}

/** A job's choices, all complete. */
export interface Outcome {
  readonly records: readonly CompletionRecord[];
  /** Sends the response, or the end of its stream. */
  respond(): void;
}
