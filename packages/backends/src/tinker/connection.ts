import { randomUUID } from "node:crypto";
import { createWriteStream } from "node:fs";
import type { IncomingHttpHeaders } from "node:http";
import { pipeline } from "node:stream/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { request } from "undici";
import { z } from "zod";
import {
  dispatcherFor,
  InputError,
  type LoadOptions,
  messageOf,
  RemoteError,
  retryAfterSeconds,
} from "../../../core/src/index.js";
import { type Address, addressOf } from "./address.js";
import { detailOf, parseJson, Refusal, type Reply } from "./replies.js";
import { PROTOBUF } from "./wire.js";

const SILENCE_SECONDS = 60;
const FIRST_PAUSE_SECONDS = 0.1;
const LONGEST_PAUSE_SECONDS = 30;
/** A server that asks us to wait, for its capacity or for a payment, gets this many times the patience. */
const BUSY_PATIENCE = 12;
const TOKEN_MARGIN_SECONDS = 60;
const DISK_ERRORS = ["ENOSPC", "EDQUOT", "EACCES", "EROFS", "ENOENT"];

/** One request, which must be safe to send twice. */
export interface Call {
  /** A path under the API, or a whole address. */
  readonly to: string | URL;
  /** JSON, or protobuf's bytes. Without one, the request is a GET. */
  readonly body?: object;
  readonly accept?: string;
  readonly signal?: AbortSignal;
  /** Statuses to return as they are, beside the successes. */
  readonly expected?: readonly number[];
  /** Statuses that are not retried, though the protocol says that they may pass. */
  readonly final?: readonly number[];
  /** The server holds it until some work is done, so silence and a gateway's time-out count as 408. */
  readonly isPoll?: boolean;
  /** It is not worth a second try. */
  readonly once?: boolean;
  /** Where the body of a success goes, instead of into memory. */
  readonly file?: string;
}

/** HTTP to one Tinker API. It retries what may pass, follows no redirect, and shows no secret. */
export class Connection {
  /** The server, for messages. */
  readonly name: string;
  /** Whether the key is first exchanged for short-lived tokens. */
  usesTokens = false;
  private readonly address: Address;
  private readonly warned = new Set<string>();
  private token?: { readonly text: string; readonly expiresAt: number };
  private renewal?: Promise<string>;
  private heardAt?: number;

  /** Throws an `InputError` for a bad address or key. It sends nothing. */
  constructor(
    private readonly options: Pick<LoadOptions, "baseUrl" | "apiKey" | "onWarning">,
    private readonly retrySeconds: number,
  ) {
    this.address = addressOf(options);
    this.name = `The Tinker API at ${this.address.api.origin}`;
  }

  /** The address of a path under the API. */
  urlOf(to: string | URL): URL {
    return new URL(to, this.address.api);
  }

  /** A reply's JSON, checked. */
  async json<T>(call: Call, schema: z.ZodType<T>): Promise<T> {
    return this.read(await this.send(call), schema);
  }

  /** Checks the JSON of a reply. */
  read<T>(reply: Reply, schema: z.ZodType<T>): T {
    const parsed = schema.safeParse(parseJson(reply));
    if (parsed.success) return parsed.data;
    const [{ path, message }] = parsed.error.issues;
    throw this.error(`gave a reply that is not the protocol's (${[...path, message].join(": ")})`);
  }

  /** Throws a `Refusal` for a status that will not pass, and a `RemoteError` once its patience is over. */
  async send(call: Call): Promise<Reply> {
    const headers = { "x-idempotency-key": randomUUID() };
    const startedAt = performance.now();
    let mayHaveArrived = false;
    for (let attempt = 0; ; attempt++) {
      const key =
        this.usesTokens && call.to !== "auth/token" ? await this.freshToken(call.signal) : this.address.key;
      const reply = await this.attempt(call, headers, key);
      const { status } = reply;
      if (status > 0 && status < 500) this.heardAt = performance.now();
      if ((status >= 200 && status < 300) || call.expected?.includes(status)) return reply;
      if (call.isPoll && (reply.isSilence || status === 504) && this.isAlive())
        return { ...reply, status: 408 };
      if (status === 401 && this.token && key !== this.address.key && attempt === 0) {
        this.token = { ...this.token, expiresAt: 0 };
        continue;
      }

      const detail = this.hide(detailOf(reply));
      const isFirstContact = this.heardAt === undefined;
      if (status === 0 && isFirstContact && attempt >= 2) {
        throw new InputError(
          `${this.name} is out of reach (${detail}). Check --base-url, and that it is running.`,
        );
      }
      if (call.once || call.final?.includes(status) || !mayPass(reply))
        throw this.refusal(status, detail, mayHaveArrived);
      const isBusy = status === 429 || status === 402;
      mayHaveArrived ||= !isBusy;
      const backoff = Math.min(FIRST_PAUSE_SECONDS * 2 ** attempt, LONGEST_PAUSE_SECONDS);
      const pause = retryAfterSeconds(reply.headers) || backoff;
      const waited = (performance.now() - startedAt) / 1000;
      if (waited + pause > this.retrySeconds * (isBusy ? BUSY_PATIENCE : 1)) {
        throw this.error(`gave no answer in ${attempt + 1} attempts (${detail})`);
      }
      if (status === 402 || waited + pause > 10) this.warn(`is not answering yet (${detail}). Still trying`);
      // The jitter keeps requests that failed together from coming back together.
      await wait(pause * (1 + Math.random() / 4), call.signal);
    }
  }

  /** An error about this server. `text` goes on from its name. */
  error(text: string): RemoteError {
    return new RemoteError(`${this.name} ${this.hide(text)}.`);
  }

  /** Tells the user about this server, once for each text. */
  warn(text: string): void {
    if (this.warned.has(text) || this.warned.size >= 100) return;
    this.warned.add(text);
    this.options.onWarning?.(`${this.name} ${this.hide(text)}.`);
  }

  private isAlive(): boolean {
    return performance.now() - (this.heardAt ?? -Infinity) < this.retrySeconds * 1000;
  }

  private hide(text: string): string {
    // A very short one would match ordinary words.
    const secrets = [this.address.key, this.token?.text ?? ""].filter(({ length }) => length >= 6);
    const hidden = secrets.reduce((rest, secret) => rest.replaceAll(secret, "[hidden]"), text);
    return hidden.replace(/\s+/g, " ").slice(0, 500);
  }

  private refusal(status: number, detail: string, mayHaveArrived: boolean): Error {
    if (status === 401) {
      const advice = this.address.key ? "Check" : "Set";
      return new InputError(`${this.name} did not let us in (${detail}). ${advice} TINKER_API_KEY.`);
    }
    return new Refusal(`${this.name} refused a request (${detail}).`, status, mayHaveArrived);
  }

  /** A failure to get any reply has the status 0. */
  private async attempt(call: Call, given: IncomingHttpHeaders, key: string): Promise<Reply> {
    const { body, signal, file, accept = "application/json" } = call;
    const url = this.urlOf(call.to);
    const isBytes = body instanceof Uint8Array;
    const silence = 1000 * Math.min(SILENCE_SECONDS, this.retrySeconds / 2);
    try {
      const response = await request(url, {
        method: body ? "POST" : "GET",
        headers: {
          accept,
          ...(body && { ...given, "content-type": isBytes ? PROTOBUF : "application/json" }),
          ...(key && url.origin === this.address.api.origin && { "x-api-key": key }),
        },
        body: isBytes ? body : JSON.stringify(body),
        dispatcher: await dispatcherFor(url),
        headersTimeout: Math.ceil(silence),
        bodyTimeout: Math.ceil(silence),
        signal,
      });
      const { statusCode: status, headers } = response;
      if (!file || status !== 200)
        return { status, headers, body: Buffer.from(await response.body.arrayBuffer()) };
      await pipeline(response.body, createWriteStream(file));
      return { status, headers, body: Buffer.alloc(0) };
    } catch (error) {
      signal?.throwIfAborted();
      const { code = "" } = error as NodeJS.ErrnoException;
      if (file && DISK_ERRORS.includes(code)) throw error;
      const isSilence = code === "UND_ERR_HEADERS_TIMEOUT";
      return { status: 0, headers: {}, body: Buffer.from(messageOf(error) || code), isSilence };
    }
  }

  private async freshToken(signal?: AbortSignal): Promise<string> {
    if (this.token && this.token.expiresAt - Date.now() / 1000 > TOKEN_MARGIN_SECONDS) return this.token.text;
    this.renewal ??= this.json({ to: "auth/token", body: {}, signal }, z.object({ jwt: z.string() }))
      .then(({ jwt }) => {
        const claims = parseJson({ body: Buffer.from(jwt.split(".")[1] ?? "", "base64url") });
        this.token = { text: jwt, expiresAt: Number(claims?.exp ?? Infinity) };
        return jwt;
      })
      .finally(() => {
        this.renewal = undefined;
      });
    return this.renewal;
  }
}

/** Sleeps, or throws the signal's reason. */
export async function wait(seconds: number, signal?: AbortSignal): Promise<void> {
  await sleep(seconds * 1000, undefined, { signal }).catch(() => signal?.throwIfAborted());
}

/** A 400 with no body is a load balancer's. */
function mayPass({ status, headers, body }: Reply): boolean {
  const advice = headers["x-should-retry"];
  if (advice === "true" || advice === "false") return advice === "true";
  return [0, 402, 408, 409, 429].includes(status) || status >= 500 || (status === 400 && body.length === 0);
}
