import { setTimeout as sleep } from "node:timers/promises";
import type { Dispatcher } from "undici";
import { z } from "zod";
import {
  BoundedCache,
  httpDispatcher,
  messageOf,
  retryAfterSeconds,
  SetupError,
  Slots,
} from "../../../../core/src/index.js";

/** Where a wiki's API is, and how to treat it. */
export interface ApiSettings {
  readonly url: string;
  readonly userAgent: string;
  readonly concurrency: number;
  readonly retries: number;
}

const SILENCE_MILLISECONDS = 15_000;
const MAX_PAUSE_MILLISECONDS = 300_000;
const CACHE_CHARACTERS = 2 ** 25;
/** The wiki is busy, and the same request may work later. */
const BUSY = /^(maxlag|ratelimited|readonly|internal_api_error|cirrussearch-.*(too-busy|backend)-error)/;
/** The model's query is at fault. */
const BAD_QUERY = /^(cirrussearch-|missingparam)/;

const replySchema = z.object({
  error: z.object({ code: z.string(), info: z.string().default("") }).optional(),
  batchcomplete: z.unknown().optional(),
  query: z.unknown().optional(),
});

type Attempt = { readonly query: unknown } | { readonly busy: string; readonly pauseSeconds?: number };

/** Reads from the MediaWiki Action API as its etiquette asks: named, cached, in turn, and backing off. */
export class ActionApi {
  private readonly cache = new BoundedCache<{ query: unknown }>(
    CACHE_CHARACTERS,
    (key, value) => key.length + JSON.stringify(value).length,
  );
  private readonly slots: Slots;
  /** Why the last request to use up its retries failed. */
  private outage?: SetupError;
  /** A pause that the server asked of one request holds for all of them. */
  private pausedUntil = 0;
  private dispatcher?: Promise<Dispatcher>;

  constructor(private readonly settings: ApiSettings) {
    this.slots = new Slots(settings.concurrency);
  }

  /** The `query` of the reply. A wiki that cannot answer is a `SetupError`: it is not the model's fault. */
  async query(parameters: Record<string, string>, signal: AbortSignal): Promise<unknown> {
    const key = JSON.stringify(parameters);
    const known = this.cache.get(key);
    if (known) return known.query;
    const earlierOutage = this.outage;
    return this.slots.run(0, async () => {
      // A group's episodes often ask the same thing together, and one of them may have just been answered.
      const answered = this.cache.get(key);
      if (answered) return answered.query;
      // If each request in the queue went through its own retries, a step would take hours to fail.
      if (this.outage !== earlierOutage) throw this.outage;
      return this.cache.set(key, await this.persist(parameters, signal)).query;
    });
  }

  private async persist(
    parameters: Record<string, string>,
    signal: AbortSignal,
  ): Promise<{ query: unknown }> {
    for (let tries = 1; ; tries++) {
      for (let left = this.pausedUntil - Date.now(); left > 0; left = this.pausedUntil - Date.now()) {
        if (left > MAX_PAUSE_MILLISECONDS) throw this.unusable("it asked for a pause of over 5 minutes");
        await sleep(left, undefined, { signal });
      }
      const attempt = await this.attempt(parameters, signal);
      if ("query" in attempt) return attempt;
      const pause = attempt.pauseSeconds;
      if (pause !== undefined) this.pausedUntil = Math.max(this.pausedUntil, Date.now() + pause * 1000);
      if (tries > this.settings.retries) {
        this.outage = this.unusable(attempt.busy);
        throw this.outage;
      }
      if (pause === undefined) await sleep(Math.min(500 * 2 ** tries, 30_000), undefined, { signal });
    }
  }

  private async attempt(parameters: Record<string, string>, signal: AbortSignal): Promise<Attempt> {
    const { fetch } = await import("undici");
    this.dispatcher ??= httpDispatcher(SILENCE_MILLISECONDS);
    const url = new URL(this.settings.url);
    const all = { action: "query", format: "json", formatversion: "2", maxlag: "5", ...parameters };
    for (const [name, value] of Object.entries(all)) url.searchParams.set(name, value);
    const init = {
      signal,
      dispatcher: await this.dispatcher,
      headers: { "user-agent": this.settings.userAgent },
    };

    let response: Awaited<ReturnType<typeof fetch>>;
    let body: string;
    try {
      response = await fetch(url, init);
      body = await response.text();
    } catch (error) {
      signal.throwIfAborted();
      return { busy: messageOf((error as Error).cause ?? error) };
    }
    const { status, ok, headers } = response;
    const pauseSeconds = retryAfterSeconds(Object.fromEntries(headers));
    if (status === 429 || status >= 500) return { busy: `HTTP ${status}`, pauseSeconds };
    if (!ok) throw this.unusable(`HTTP ${status}`);

    const reply = replyIn(body);
    if (!reply) throw this.unusable("its reply is not the Action API's, whose address ends in api.php");
    const { error, query } = reply;
    if (!error) return { query };
    // These errors come with status 200.
    if (BUSY.test(error.code)) return { busy: error.code, pauseSeconds };
    throw BAD_QUERY.test(error.code) ? new Error(error.info) : this.unusable(`${error.code}: ${error.info}`);
  }

  /** The rest of the address may hold a key. */
  private unusable(reason: string): SetupError {
    return new SetupError(`Cannot search the wiki at ${new URL(this.settings.url).host}: ${reason}.`);
  }
}

function replyIn(body: string): z.output<typeof replySchema> | undefined {
  try {
    const reply = replySchema.parse(JSON.parse(body));
    return Object.keys(reply).length > 0 ? reply : undefined;
  } catch {
    return undefined;
  }
}
