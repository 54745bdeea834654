import { HubApiError } from "@huggingface/hub";
import type { Response } from "undici";
import { messageOf } from "../errors.js";

/** The waits between tries in a row that bring no new byte. */
const RETRY_MILLISECONDS = [100, 500, 2000];
/** The Hub counts requests in windows of five minutes. */
const LONGEST_WAIT_SECONDS = 300;

/** The milliseconds until the next try after so many earlier failures, or nothing if it is time to give up. */
export function waitBeforeRetry(failures: number, askedSeconds: number): number | undefined {
  if (failures >= RETRY_MILLISECONDS.length || askedSeconds > LONGEST_WAIT_SECONDS) return undefined;
  return Math.max(askedSeconds * 1000, RETRY_MILLISECONDS[failures]);
}

/** The wait that a 429 or 503 asks for. The Hub's rate limiter gives it as `t` in `RateLimit`. */
export function askedWaitSeconds({ status, headers }: Response): number {
  const limit = status === 429 ? headers.get("ratelimit")?.match(/\bt=(\d+)/)?.[1] : undefined;
  return Number(headers.get("retry-after") ?? limit) || 0;
}

/** Why a request to the Hub failed, as a clause. */
export function explainFailure(error: unknown, endpoint: string): string {
  const { host } = new URL(endpoint);
  if (error instanceof HubApiError) {
    const limited = error.statusCode === 429 ? ", too many requests (a token in HF_TOKEN allows more)" : "";
    return `${host} answered ${error.statusCode}${limited}`;
  }
  if (!(error instanceof Error)) return messageOf(error);
  if (error.name === "TimeoutError") return `${host} did not answer in time`;
  return error.cause ? `the connection to ${host} failed (${causeOf(error)})` : error.message;
}

function causeOf(error: Error): string {
  const cause = error instanceof AggregateError ? error.errors[0] : error.cause;
  return cause instanceof Error ? causeOf(cause) : error.message;
}
