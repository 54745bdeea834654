import { randomUUID } from "node:crypto";
import type { SampleGroup } from "../contracts/backend.js";
import type { SamplingParams } from "../contracts/chat.js";
import type { ModelChoice } from "../contracts/plugins.js";
import { type RandomKey, randomKey } from "../random.js";
import type { Lease } from "../serving/contracts.js";
import { ApiError } from "./api-error.js";
import { type KeyCheck, keyCheck } from "./api-key.js";
import { stopStrings } from "./generate.js";
import { modelNameFor } from "./model-names.js";
import { type CompletionRecord, idStem } from "./record.js";
import type { ChatRequest, SamplingRequest } from "./request.js";
import { ResponseHistory } from "./responses/history.js";
import { hasParallelTurns, inTurnOrder, type TimedRecord } from "./turn-order.js";

/** Limits on a request's size, below the model's own. The limit on a reply is `sampling.maxNewTokens`. */
export interface SessionLimits {
  readonly maxPromptTokens?: number;
  /** Of the prompt and the reply together. */
  readonly maxContextLength?: number;
}

/** How one episode's requests are answered. */
export interface SessionOptions {
  /** Decides every draw and id of the session. It should differ between episodes. */
  readonly key: RandomKey;
  readonly sampling?: SamplingParams;
  /**
   * In training, `sampling` replaces a request's temperature, top-p and top-k. Otherwise it gives defaults.
   */
  readonly training: boolean;
  readonly limits?: SessionLimits;
  /** What it shares with the sessions of the same task. */
  readonly group?: SampleGroup;
  /** Called with true when the session starts to wait on the model, and false when it no longer does. */
  readonly onWaiting?: (waiting: boolean) => void;
}

/** One episode's view of the proxy. */
export interface ProxySession {
  readonly baseURL: string;
  readonly apiKey: string;
  readonly model: string;
  /** See `AgentContext.modelFor`. */
  modelFor(choice?: ModelChoice): string;
  /** Is told of a trained reply that the agent gave another role than its model name had. */
  onRelabel(record: CompletionRecord, role: string): void;
  /** Whether a prompt was refused as too long, or a reply was cut off by the context. */
  readonly ranOutOfContext: boolean;
  /** Set if the backend failed or lacks a feature, which fails the episode whatever the agent made of it. */
  readonly modelFailure?: Error;
  /** See `hasParallelTurns`. */
  readonly hasParallelTurns: boolean;
  /** The first choice of each response that was delivered. See `inTurnOrder` for their order. */
  records(): readonly CompletionRecord[];
  /** The id may be a chat completion's or a Response's. */
  record(responseId: string, choice?: number): CompletionRecord | undefined;
  /** Cancels running requests and refuses new ones. The records stay readable. */
  close(): void;
}

/** A request's place in a session, from when its prompt is known until it has been answered or abandoned. */
export interface Ticket {
  readonly responseId: string;
  readonly key: RandomKey;
  /** Is called whenever sampled tokens have arrived. */
  onTokens?(): void;
  /** Is awaited once every choice is complete, and before the response's end is sent. */
  beforeEnd?(records: readonly CompletionRecord[]): Promise<void>;
  /** Gives the place up. `records` are the choices, if the client was sent them. */
  settle(records?: readonly CompletionRecord[]): void;
}

/** What an endpoint needs to know of a request that it takes on. */
export interface Asked {
  /** `n` counts all of the request's sequences. */
  readonly parameters: Pick<ChatRequest["parameters"], "n" | "seed">;
}

/** What a request is answered under: how it samples, and where it is counted and recorded. */
export abstract class Endpoint {
  /** What `/v1/responses` has delivered. */
  abstract readonly history: ResponseHistory;
  ranOutOfContext = false;
  modelFailure?: Error;
  /** In `serve`, the weights and the name that answer, in the place of the answerer's own. */
  readonly lease?: Omit<Lease, "release">;

  protected constructor(
    readonly settings: Pick<SessionOptions, "sampling" | "limits" | "training" | "group">,
  ) {}

  /** Takes on a request, or throws an `ApiError`. `promptDigest` stands for its tokens and its speaker. */
  abstract admit(promptDigest: string, request: Asked): Ticket;

  /** The settings for a request, and whether they overrule what it asked for. */
  samplingFor({ parameters }: SamplingRequest): { sampling: SamplingParams; overruled: boolean } {
    const own = this.settings.sampling ?? {};
    const run = { temperature: own.temperature ?? 1, topP: own.topP ?? 1, topK: own.topK || undefined };
    const asked = {
      temperature: parameters.temperature ?? run.temperature,
      topP: parameters.top_p ?? run.topP,
      // 0 and -1 both mean no limit, by the custom of other servers.
      topK: Math.max(parameters.top_k ?? run.topK ?? 0, 0) || undefined,
    };
    const { temperature, topP, topK } = this.settings.training ? run : asked;
    const unlimited = Number.POSITIVE_INFINITY;
    const askedTokens = parameters.max_completion_tokens ?? parameters.max_tokens ?? unlimited;
    return {
      sampling: {
        temperature,
        // A top-p of 0 keeps only the likeliest token.
        topP: topP > 0 && topP < 1 ? topP : undefined,
        topK: topP === 0 ? 1 : topK,
        maxNewTokens: Math.min(askedTokens, own.maxNewTokens ?? unlimited),
        stop: [...stopStrings(own.stop), ...stopStrings(parameters.stop)],
        ignoreEos: own.ignoreEos,
      },
      overruled: temperature !== asked.temperature || topP !== asked.topP || topK !== asked.topK,
    };
  }
}

/** The answer to a request whose session has ended. */
export function closedError(): ApiError {
  return new ApiError(404, "session_closed", "This base URL is closed: its episode or server has ended.");
}

/** An episode's endpoint, whose replies are repeatable and recorded. */
export class Session extends Endpoint implements ProxySession {
  readonly history = new ResponseHistory(true);
  readonly authorize: KeyCheck;
  /** The requests being answered. */
  readonly running = new Set<AbortController>();
  closed = false;
  /** By response id. A request takes its id on arrival, and fills its entry when it is answered. */
  private readonly responses = new Map<string, readonly CompletionRecord[]>();
  private readonly delivered: TimedRecord[] = [];
  private events = 0;
  private waiting = 0;

  constructor(
    private readonly options: SessionOptions,
    readonly baseURL: string,
    readonly model: string,
    private readonly onClose: () => void,
    readonly onRelabel: ProxySession["onRelabel"],
    readonly apiKey: string = randomUUID(),
  ) {
    super(options);
    this.authorize = keyCheck(apiKey);
  }

  admit(promptDigest: string, request: Asked): Ticket {
    const { key: sessionKey, sampling, training, onWaiting } = this.options;
    const { seed } = request.parameters;
    // An abandoned request frees its repeat number, so that a retry gets the reply that it would have got.
    let repeat = 0;
    let key: RandomKey;
    let responseId: string;
    do {
      key = randomKey(sessionKey, sampling?.seed ?? "", promptDigest, repeat++, seed ?? "");
      responseId = `chatcmpl-${hexOf(key)}`;
    } while (this.responses.has(responseId));
    this.responses.set(responseId, []);
    const began = this.events++;
    if (this.waiting++ === 0) onWaiting?.(true);
    return {
      responseId,
      key: seed === undefined || training ? key : randomKey(sessionKey, promptDigest, seed),
      settle: (records) => {
        if (records) this.responses.set(responseId, records);
        else this.responses.delete(responseId);
        if (records) this.delivered.push({ record: records[0], began, ended: this.events++ });
        if (--this.waiting === 0 && !this.closed) onWaiting?.(false);
      },
    };
  }

  get hasParallelTurns(): boolean {
    return hasParallelTurns(this.delivered);
  }

  modelFor(choice?: ModelChoice): string {
    return modelNameFor(this.model, choice);
  }

  records(): readonly CompletionRecord[] {
    return inTurnOrder(this.delivered);
  }

  record(responseId: string, choice = 0): CompletionRecord | undefined {
    return this.responses.get(`chatcmpl-${idStem(responseId)}`)?.[choice];
  }

  close(): void {
    this.closed = true;
    for (const request of this.running) request.abort(closedError());
    this.onClose();
  }
}

/** A key as 16 hexadecimal digits. */
export function hexOf(key: RandomKey): string {
  return key[0].toString(16).padStart(8, "0") + key[1].toString(16).padStart(8, "0");
}
