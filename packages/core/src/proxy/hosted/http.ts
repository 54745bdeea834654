import type { IncomingHttpHeaders } from "node:http";
import type { Dispatcher } from "undici";
import { withAnySignal } from "../../concurrency/signals.js";
import { httpDispatcher } from "../../http-dispatcher.js";

/** A whole HTTP response. */
export interface HttpReply {
  readonly status: number;
  readonly headers: IncomingHttpHeaders;
  readonly text: string;
}

/** What to send. */
interface HttpPost {
  readonly headers: Readonly<Record<string, string>>;
  readonly body: string;
  readonly timeoutSeconds: number;
  readonly signal: AbortSignal;
}

const MAX_REPLY_BYTES = 64 * 2 ** 20;
const LONGEST_DELAY_MS = 2 ** 31 - 1;
const LOOPBACK = /^(localhost|\[::1\]|127(\.\d+){3})$/;

let direct: Dispatcher | undefined;
let proxied: Promise<Dispatcher> | undefined;

/** The shared connections for an address: through the environment's proxy, unless it is this machine's. */
export async function dispatcherFor(url: URL): Promise<Dispatcher> {
  const { Agent } = await import("undici");
  direct ??= new Agent({ headersTimeout: 0, bodyTimeout: 0 });
  proxied ??= httpDispatcher(0);
  return LOOPBACK.test(url.hostname) ? direct : proxied;
}

/**
 * One POST. It does not use `fetch`, which gives up after 300 seconds of silence, less than a reasoning model
 * may need. It follows no redirect, so a key goes only where the user sent it.
 */
export async function post(url: URL, { timeoutSeconds, signal, ...sent }: HttpPost): Promise<HttpReply> {
  const { request } = await import("undici");
  const dispatcher = await dispatcherFor(url);
  const deadline = new AbortController();
  const expire = () => deadline.abort(new Error(`no reply within ${timeoutSeconds} s`));
  const timer = setTimeout(expire, Math.min(timeoutSeconds * 1000, LONGEST_DELAY_MS));
  return withAnySignal([signal, deadline.signal], async (signal) => {
    const {
      statusCode: status,
      headers,
      body,
    } = await request(url, { ...sent, method: "POST", dispatcher, signal });
    const chunks: Buffer[] = [];
    let size = 0;
    for await (const chunk of body) {
      size += chunk.length;
      if (size > MAX_REPLY_BYTES) throw new Error("the reply is larger than 64 MiB");
      chunks.push(chunk);
    }
    return { status, headers, text: Buffer.concat(chunks).toString() };
  }).finally(() => clearTimeout(timer));
}

/** The wait that a response asks for: in `retry-after-ms`, or in `Retry-After` as seconds or a date. */
export function retryAfterSeconds(headers: IncomingHttpHeaders, now = Date.now()): number | undefined {
  const { "retry-after-ms": milliseconds, "retry-after": after = "" } = headers;
  const readings = [
    Number(milliseconds) / 1000,
    after ? Number(after) : NaN,
    (Date.parse(after) - now) / 1000,
  ];
  const seconds = readings.find(Number.isFinite);
  return seconds === undefined ? undefined : Math.max(seconds, 0);
}
