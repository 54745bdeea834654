import { InputError, messageOf, RemoteError } from "../errors.js";

/** A failure to answer a request, in the terms of OpenAI's error object. */
export class ApiError extends Error {
  override readonly name = "ApiError";

  constructor(
    readonly status: number,
    readonly code: string,
    message: string,
    readonly param: string | null = null,
  ) {
    super(message);
  }

  /** Bad input is the client's fault, and anything else that is thrown is the server's. */
  static from(thrown: unknown, param?: string): ApiError {
    if (thrown instanceof ApiError) return thrown;
    if (thrown instanceof InputError) return new ApiError(400, "invalid_value", thrown.message, param);
    // The backend has retried already, and a client would retry a 5xx.
    if (thrown instanceof RemoteError) return new ApiError(424, "model_unavailable", thrown.message);
    return new ApiError(500, "internal_error", messageOf(thrown));
  }

  /** The response's body. */
  toJSON(): object {
    const { message, param, code, status } = this;
    const type =
      status === 429 ? "rate_limit_error" : status >= 500 ? "server_error" : "invalid_request_error";
    return { error: { message, type, param, code } };
  }
}

/** The answer to a prompt of more than `maxTokens` tokens. Frameworks know it by its first words. */
export function promptTooLong(bounds: { context: number; maxTokens: number }, param: string): ApiError {
  const message =
    `The maximum context length is ${bounds.context} tokens, of which a prompt may have ` +
    `${bounds.maxTokens}. This one has more. Shorten it.`;
  return new ApiError(400, "context_length_exceeded", message, param);
}
