import { setTimeout as sleep } from "node:timers/promises";
import { HubApiError, whoAmI } from "@huggingface/hub";
import { fetch, type RequestInit, type Response } from "undici";
import { z } from "zod";
import { httpDispatcher } from "../http-dispatcher.js";
import { HIDDEN } from "../run/secrets.js";
import type { ClientOptions } from "./client.js";
import { askedWaitSeconds, explainFailure, waitBeforeRetry } from "./failures.js";
import { milliseconds } from "./settings.js";

/** The Hub checks every file before it answers a commit. */
const SILENCE_MS = 600_000;
const MOST_REASON_CHARACTERS = 300;

const identitySchema = z.object({
  name: z.string().regex(/^\w[\w.-]*$/),
  auth: z.object({ accessToken: z.object({ role: z.string() }).optional() }),
});

/** What `@huggingface/hub` passes to its `fetch`. */
interface LibraryRequest {
  readonly method?: string;
  readonly headers?: Record<string, string>;
  readonly body?: string | Blob;
  readonly signal?: AbortSignal;
}

/** Acts on the Hub as a token's owner, by way of `@huggingface/hub`. */
export class HubAccount {
  /** Is told of each piece of a large file that is sent, and with a negative count of a try that failed. */
  onSent?: (bytes: number) => void;
  private readonly dispatcher = httpDispatcher(SILENCE_MS);

  constructor(
    readonly endpoint: string,
    private readonly token: string,
    private readonly options: ClientOptions,
  ) {}

  /** What each call of the library takes. The token is added here, as the library refuses a mirror's. */
  params(signal = this.options.signal) {
    const send = (url: string, request: LibraryRequest = {}) => this.send(url, { signal, ...request });
    return { hubUrl: this.endpoint, accessToken: "", fetch: send as unknown as typeof globalThis.fetch };
  }

  /** Whose token it is, and whether it is known to be for reading alone. */
  async identify(): Promise<{ user: string; isReadOnly: boolean }> {
    const timeout = AbortSignal.timeout(milliseconds("HF_HUB_ETAG_TIMEOUT", 10));
    const signal = AbortSignal.any([timeout, this.options.signal ?? timeout]);
    const answer = await whoAmI(this.params(signal)).catch((error: unknown) => {
      // The library trips over an answer that is not the Hub's.
      if (!(error instanceof SyntaxError || (error instanceof TypeError && !error.cause))) throw error;
    });
    const identity = identitySchema.safeParse(answer).data;
    if (!identity) throw new Error(`${new URL(this.endpoint).host} does not answer as a Hub does`);
    return { user: identity.name, isReadOnly: identity.auth.accessToken?.role === "read" };
  }

  /** Whether the Hub itself, and not its storage, turned the token down. */
  isRefusal(error: unknown): error is HubApiError {
    return error instanceof HubApiError && [401, 403].includes(error.statusCode) && this.isHub(error.url);
  }

  /** Why a call failed, as a clause. The library's own message holds the storage's signed addresses. */
  explain(error: unknown): string {
    if (!(error instanceof HubApiError)) return explainFailure(error, this.endpoint);
    const who = this.isHub(error.url) ? new URL(this.endpoint).host : "the Hub's storage";
    const said = error.data ? error.data.error : error.message;
    const reason = typeof said === "string" ? said.replaceAll(this.token, HIDDEN).replace(/\s+/g, " ") : "";
    return `${who} answered ${error.statusCode}${reason && ` (${reason.slice(0, MOST_REASON_CHARACTERS)})`}`;
  }

  private isHub(url: string): boolean {
    return URL.canParse(url) && new URL(url).origin === new URL(this.endpoint).origin;
  }

  /** Every request of a push may be repeated: files go by their hash, and a repeated commit is empty. */
  private async send(url: string, request: LibraryRequest): Promise<Response> {
    const { signal } = request;
    for (let failures = 0; ; failures++) {
      let sent = 0;
      const count = (bytes: number) => {
        sent += bytes;
        this.onSent?.(bytes);
      };
      let askedSeconds = 0;
      let giveUp: () => Response;
      try {
        const response = await fetch(url, await this.initOf(url, request, count));
        if (response.status !== 429 && response.status < 500) return response;
        askedSeconds = askedWaitSeconds(response);
        giveUp = () => response;
      } catch (error) {
        signal?.throwIfAborted();
        giveUp = () => {
          throw error;
        };
      }
      const wait = waitBeforeRetry(failures, askedSeconds);
      if (wait === undefined) return giveUp();
      count(-sent);
      if (askedSeconds > 0) this.options.onWarning?.(`Waiting ${askedSeconds} s, as the Hub asks.`);
      await sleep(wait, undefined, { signal }).catch(() => signal?.throwIfAborted());
    }
  }

  private async initOf(
    url: string,
    { method, headers: given, body, signal }: LibraryRequest,
    count: (bytes: number) => void,
  ): Promise<RequestInit> {
    const headers = Object.fromEntries(new Headers(given));
    delete headers.authorization;
    if (this.isHub(url)) headers.authorization = `Bearer ${this.token}`;
    const init = { method, headers, signal, dispatcher: await this.dispatcher };
    if (!(body instanceof Blob)) return { ...init, body };
    const pieces = async function* () {
      for await (const piece of body.stream()) {
        count(piece.length);
        yield piece;
      }
    };
    headers["content-length"] = String(body.size);
    // If it might have to follow a redirect, `fetch` would keep the whole file in memory.
    return { ...init, body: pieces(), duplex: "half", redirect: "error", window: null };
  }
}
