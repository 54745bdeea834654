import { type Server, type ServerOptions, STATUS_CODES } from "node:http";
import type { Duplex } from "node:stream";
import { errorCode } from "../atomic-file.js";
import { ApiError } from "../proxy/api-error.js";
import type { Call } from "./call.js";
import type { Metrics } from "./metrics.js";

/** What a client may cost. */
export interface ClientLimits {
  /** To send a whole request, and to catch up with a response that it has fallen behind. */
  readonly clientTimeoutSeconds: number;
  /** Of all responses together, written and not yet taken. */
  readonly maxBufferedBytes: number;
}

interface Open {
  readonly end: () => void;
  /** When it was first seen with bytes that the network would not take. */
  behindSince?: number;
}

/** Node's own limits on the time that a request may take to arrive. */
export function arrivalTimeouts({ clientTimeoutSeconds }: ClientLimits): ServerOptions {
  const limit = Math.ceil(clientTimeoutSeconds * 1000);
  return {
    headersTimeout: limit,
    requestTimeout: limit,
    connectionsCheckingInterval: Math.min(Math.ceil(limit / 4), 1000),
  };
}

/** Follows each response until it has left, and ends the connections of clients that stall. */
export class Clients {
  private readonly open = new Map<Call, Open>();
  /** Of each connection, the last request, whose body may still be arriving. */
  private readonly latest = new WeakMap<Duplex, WeakRef<Call>>();
  private readonly timer: NodeJS.Timeout;

  constructor(
    server: Server,
    private readonly limits: ClientLimits,
    private readonly metrics: Metrics,
  ) {
    this.timer = setInterval(() => this.sweep(), arrivalTimeouts(limits).connectionsCheckingInterval).unref();
    server.on("clientError", (error, socket) => this.refuse(error, socket));
  }

  /** Resolves once the response is with the network, or its connection is gone. */
  follow(call: Call): Promise<void> {
    const { exchange, response } = call;
    this.latest.set(exchange.request.socket, new WeakRef(call));
    return new Promise((resolve) => {
      const end = () => {
        if (!this.open.delete(call)) return;
        if (!response.writableEnded) call.failure ??= 499;
        exchange.onClosed();
        resolve();
      };
      this.open.set(call, { end });
      response.on("close", end);
    });
  }

  /** Comes once every connection has been closed. */
  close(): void {
    clearInterval(this.timer);
    for (const { end } of this.open.values()) end();
  }

  private sweep(): void {
    const now = performance.now();
    let unsent = 0;
    for (const [call, state] of this.open) {
      const { socket } = call.exchange.request;
      // A pipelined response that has yet to get its turn is not told of the close.
      if (socket.destroyed) state.end();
      if (socket.destroyed || socket.writableLength === 0) {
        state.behindSince = undefined;
        continue;
      }
      // One that has only just been written gets until the next sweep to leave.
      if (state.behindSince !== undefined) unsent += call.response.writableLength;
      state.behindSince ??= now;
      const isLate = now - state.behindSince > this.limits.clientTimeoutSeconds * 1000;
      if (!isLate && unsent <= this.limits.maxBufferedBytes) continue;
      unsent -= call.response.writableLength;
      call.failure ??= 499;
      this.metrics.countDrop("slow_reader");
      socket.destroy();
    }
  }

  /** Node would answer what it cannot parse, or has waited too long for, with no body. */
  private refuse(cause: Error, socket: Duplex): void {
    const error = this.errorFor(errorCode(cause));
    const call = this.latest.get(socket)?.deref();
    if (error) this.metrics.countDrop(error.status === 408 ? "slow_request" : "malformed");
    const isOpen = call !== undefined && this.open.has(call);
    const isAnswered = call?.response.headersSent && (isOpen || !call.exchange.request.complete);
    if (error && socket.writable && !isAnswered) {
      if (isOpen) call.failure = error.status;
      const body = JSON.stringify(error);
      socket.write(
        `HTTP/1.1 ${error.status} ${STATUS_CODES[error.status]}\r\nconnection: close\r\n` +
          `content-type: application/json\r\ncontent-length: ${Buffer.byteLength(body)}\r\n\r\n${body}`,
      );
    }
    socket.destroy();
  }

  /** Undefined if the client has only gone away. */
  private errorFor(code = ""): ApiError | undefined {
    if (code === "ERR_HTTP_REQUEST_TIMEOUT") {
      const limit = `${this.limits.clientTimeoutSeconds} s (--client-timeout-s)`;
      return new ApiError(408, "request_timeout", `The request did not arrive within ${limit}.`);
    }
    if (code === "HPE_HEADER_OVERFLOW") {
      return new ApiError(431, "headers_too_large", "The request's headers are too large.");
    }
    if (!code.startsWith("HPE_") || code === "HPE_INVALID_EOF_STATE") return undefined;
    return new ApiError(400, "invalid_http", "The request is not valid HTTP.");
  }
}
