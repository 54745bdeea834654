import type { IncomingHttpHeaders } from "node:http";
import { RemoteError } from "../../../core/src/index.js";

/** A whole HTTP response. With the status 0 there was none, and the body says why. */
export interface Reply {
  readonly status: number;
  readonly headers: IncomingHttpHeaders;
  readonly body: Buffer;
  /** The request was sent, and timed out. */
  readonly isSilence?: boolean;
}

/** The server said no, and would again. */
export class Refusal extends RemoteError {
  constructor(
    message: string,
    readonly status: number,
    /** Whether an earlier attempt, whose reply was lost, may have been taken. */
    readonly mayHaveArrived = false,
  ) {
    super(message);
  }
}

/** Whether an error is a refusal with one of these statuses. */
export function isRefusal(error: unknown, ...statuses: number[]): error is Refusal {
  return error instanceof Refusal && statuses.includes(error.status);
}

/** A body's JSON object, if it is one. */
export function parseJson({ body }: Pick<Reply, "body">): Record<string, unknown> | undefined {
  try {
    const value = JSON.parse(body.toString());
    return typeof value === "object" && value !== null ? value : undefined;
  } catch {
    return undefined;
  }
}

/** What a reply says went wrong. */
export function detailOf(reply: Reply): string {
  const json = parseJson(reply);
  const said = json?.detail ?? json?.error ?? json?.message ?? reply.body.toString();
  const text = (typeof said === "string" ? said : JSON.stringify(said)).trim().replace(/\.$/, "");
  return [reply.status || "", text].filter(Boolean).join(": ");
}
