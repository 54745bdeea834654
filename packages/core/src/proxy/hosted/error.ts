/**
 * Why a hosted model gave no reply. `access`: the address, key, account or model is wrong, so no request can
 * succeed. `context`: the conversation is too long. `request`: this request was refused. `unavailable`: the
 * retries ran out.
 */
export type HostedFailure = "access" | "context" | "request" | "unavailable";

/** A hosted model's failure to reply. Its message holds no secret. */
export class HostedError extends Error {
  override readonly name = "HostedError";

  constructor(
    readonly kind: HostedFailure,
    message: string,
  ) {
    super(message);
  }
}
