import { randomUUID } from "node:crypto";
import { setMaxListeners } from "node:events";
import {
  type MaskedSequence,
  type ModelFiles,
  type PassLimits,
  type SampledToken,
  type SampleRequest,
  type TokenScores,
  unlessAborted,
  withAnySignal,
} from "../../../core/src/index.js";
import type { Bounds } from "../bounds.js";
import { type Row, rowsOf, scoresOf } from "./passes.js";
import { checkSampleRequest } from "./sampler.js";
import type { Session } from "./session.js";

/** Enough to keep a server's batches full, and few enough for one connection each. */
export const RUNNING_REQUESTS = 256;

/** A base model on a server: what it and its adapters share. */
export interface Site extends Bounds {
  readonly session: Session;
  readonly files: ModelFiles;
  /** The server's name for it. */
  readonly baseModel: string;
  readonly maxBatchTokens: number;
}

/** What the handles on a base model and on an adapter have in common. */
export abstract class TinkerModel {
  id: string = randomUUID();
  weightVersion = 0;
  readonly vocabSize: number;
  readonly contextLength: number;
  readonly maxBatchTokens: number;
  readonly maxRunningRequests = RUNNING_REQUESTS;
  private readonly ending = new AbortController();
  private closing?: Promise<void>;

  protected constructor(protected readonly site: Site) {
    this.vocabSize = site.vocabSize;
    this.contextLength = site.contextLength;
    this.maxBatchTokens = site.maxBatchTokens;
    setMaxListeners(0, this.ending.signal);
  }

  async *sample(request: SampleRequest): AsyncIterable<readonly SampledToken[]> {
    checkSampleRequest(request, this.site);
    yield await this.whileWanted(request.signal, (signal) => this.draw(request, signal));
  }

  score(sequences: readonly MaskedSequence[], limits: PassLimits = {}): Promise<TokenScores> {
    return this.whileWanted(limits.signal, async (signal) => {
      const rows = rowsOf(sequences, this.site);
      return scoresOf(rows, await this.logprobsOf(rows, { ...limits, signal }));
    });
  }

  close(): Promise<void> {
    this.ending.abort(new Error("The model is closed."));
    this.closing ??= this.release();
    return this.closing;
  }

  /** Lets the caller go at once on an abort or a close. What has been sent to the server runs on. */
  protected whileWanted<T>(
    given: AbortSignal | undefined,
    work: (signal: AbortSignal) => Promise<T>,
  ): Promise<T> {
    return withAnySignal([given, this.ending.signal, this.site.session.signal], async (signal) => {
      signal.throwIfAborted();
      return unlessAborted(work(signal), signal);
    });
  }

  protected abstract draw(request: SampleRequest, signal: AbortSignal): Promise<SampledToken[]>;
  /** By row, the logprob of each token after the first. */
  protected abstract logprobsOf(rows: readonly Row[], limits: PassLimits): Promise<Float32Array[]>;
  protected abstract release(): Promise<void>;
}

/** The error for training a frozen model. */
export function notTrainable(): Error {
  return new Error("This model was not loaded for training.");
}
