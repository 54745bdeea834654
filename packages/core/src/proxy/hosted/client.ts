import { setTimeout as sleep } from "node:timers/promises";
import type { ChatCompletion } from "openai/resources/chat/completions";
import { withAnySignal } from "../../concurrency/signals.js";
import { Slots } from "../../concurrency/slots.js";
import type { HostedModel, HostedRequest, ServerSettings } from "../../contracts/backend.js";
import { InputError, messageOf } from "../../errors.js";
import { HostedError } from "./error.js";
import { post } from "./http.js";
import { type Fault, readReply } from "./reply.js";

/** Where a hosted model is, and how hard to press it. */
export interface HostedClientOptions {
  readonly model: string;
  /** The default is `OPENAI_BASE_URL`, or else OpenAI's. */
  readonly baseUrl?: string;
  /** The environment variable that holds the key. The default is `OPENAI_API_KEY`, which may be unset. */
  readonly keyEnv?: string;
  /** The key itself, which is then not taken from the environment. */
  readonly apiKey?: string;
  /** The most requests under way at once. The default is 16. */
  readonly concurrency?: number;
  /** How often a request is sent again after 429, 5xx or a lost connection. The default is 6. */
  readonly retries?: number;
  /** The time limit of one attempt, without its time in the queue. The default is 600. */
  readonly timeoutSeconds?: number;
}

const OPENAI_URL = "https://api.openai.com/v1";
const LONGEST_BACKOFF_SECONDS = 30;
const LONGEST_WAIT_SECONDS = 600;

/** Asks a model behind an OpenAI-compatible API, with a limit on concurrent requests, and retries. */
export class HostedClient implements HostedModel {
  /** Where it looks for what its options leave out. */
  static readonly server = {
    keyVariable: "OPENAI_API_KEY",
    urlVariable: "OPENAI_BASE_URL",
    defaultUrl: OPENAI_URL,
  } satisfies ServerSettings;

  readonly maxRunningRequests: number;
  private readonly url: URL;
  private readonly keyName: string;
  private readonly headers: Record<string, string> = { "content-type": "application/json" };
  private readonly secrets: string[];
  private readonly slots: Slots;
  private requestCount = 0;
  private hasAnswered = false;

  /** Throws an `InputError` for a bad address or a missing key. It sends nothing. */
  constructor(private readonly options: HostedClientOptions) {
    const { keyVariable, urlVariable } = HostedClient.server;
    const { baseUrl = process.env[urlVariable]?.trim() || OPENAI_URL, keyEnv, concurrency = 16 } = options;
    if (!URL.canParse(baseUrl) || !/^https?:\/\//i.test(baseUrl)) {
      throw new InputError(
        "The base URL must start with http:// or https://, as http://localhost:8000/v1 does.",
      );
    }
    this.url = new URL(baseUrl);
    if (this.url.username || this.url.password) {
      throw new InputError("The base URL cannot hold a user or a password. Put the key in the environment.");
    }
    this.url.pathname = `${this.url.pathname.replace(/\/+$/, "")}/chat/completions`;
    this.keyName = options.apiKey === undefined ? (keyEnv ?? keyVariable) : "the key (espalier login)";
    const key = (options.apiKey ?? process.env[this.keyName])?.trim() ?? "";
    if (key) this.headers.authorization = `Bearer ${key}`;
    else if (keyEnv !== undefined || this.url.origin === new URL(OPENAI_URL).origin) {
      // A key that was given in place of its variable's name must not be shown.
      const name = /^[A-Z][A-Z\d_]*$/.test(this.keyName) ? this.keyName : "the variable that keyEnv names";
      throw new InputError(`${this.url.origin} needs an API key. Set ${name} in the environment.`);
    }
    if (/[^\x20-\x7e]/.test(key)) throw new InputError(`${this.keyName} holds a character that no key has.`);
    // A very short one would match ordinary words.
    this.secrets = [key, ...this.url.searchParams.values()].filter((secret) => secret.length >= 6);
    this.maxRunningRequests = concurrency;
    this.slots = new Slots(concurrency);
  }

  /** The model's whole reply. Throws a `HostedError`, or the signal's reason. */
  complete(request: HostedRequest, given?: AbortSignal): Promise<ChatCompletion> {
    const { model, retries = 6 } = this.options;
    const body = JSON.stringify({ ...request, model });
    const rank = this.requestCount++;
    return withAnySignal([given], async (signal) => {
      for (let attempt = 0; ; attempt++) {
        const outcome = await this.slots.run(rank, async () => {
          const reply = await this.send(body, signal);
          if ("completion" in reply) return reply;
          this.refuseUnlessPassing(reply, attempt, retries);
          // Holding the slot eases the load on a busy server. For one that is down, the queue waits together.
          if (reply.kind === "busy") await pause(reply, attempt, signal);
          return reply;
        });
        if ("completion" in outcome) return outcome.completion;
        if (outcome.kind !== "busy") await pause(outcome, attempt, signal);
      }
    });
  }

  private async send(body: string, signal: AbortSignal): Promise<{ completion: ChatCompletion } | Fault> {
    const { timeoutSeconds = 600 } = this.options;
    const hide = (text: string) => this.secrets.reduce((rest, key) => rest.replaceAll(key, "[hidden]"), text);
    signal.throwIfAborted();
    try {
      const reply = readReply(
        await post(this.url, { headers: this.headers, body, timeoutSeconds, signal }),
        hide,
      );
      this.hasAnswered ||= "completion" in reply;
      return reply;
    } catch (error) {
      signal.throwIfAborted();
      const { code = "" } = error as NodeJS.ErrnoException;
      const kind = /ECONNREFUSED|ENOTFOUND|EPROTO|CERT|SIGNATURE|^HPE_/.test(code) ? "unreachable" : "down";
      return { kind, detail: hide(messageOf(error) || code) };
    }
  }

  /** Throws unless the fault may pass, and there is an attempt left to see if it has. */
  private refuseUnlessPassing(
    { kind, detail, waitSeconds = 0 }: Fault,
    attempt: number,
    retries: number,
  ): void {
    const who = `${this.options.model} at ${this.url.origin}`;
    const said = detail.replace(/\.$/, "");
    const noAccess = (advice: string) => new HostedError("access", `Cannot use ${who} (${said}). ${advice}`);
    if (kind === "key") throw noAccess(`${this.headers.authorization ? "Check" : "Set"} ${this.keyName}.`);
    if (kind === "account") throw noAccess("Check the account's credit.");
    if (kind === "missing" && !this.hasAnswered) {
      throw noAccess(`Check the model's name, ${this.keyName}, and the base URL, which usually ends in /v1.`);
    }
    if (kind === "unreachable" && !this.hasAnswered && attempt >= Math.min(retries, 1)) {
      throw noAccess("Check the base URL, and that the server is running.");
    }
    if (kind === "context") throw new HostedError(kind, `The conversation is too long for ${who} (${said}).`);
    if (kind === "request" || kind === "missing") {
      throw new HostedError("request", `${who} refused the request (${said}).`);
    }
    if (waitSeconds > LONGEST_WAIT_SECONDS) {
      throw new HostedError(
        "unavailable",
        `${who} asks for a wait of ${Math.ceil(waitSeconds)} s (${said}).`,
      );
    }
    if (attempt < retries) return;
    const attempts = attempt === 0 ? "" : ` in ${attempt + 1} attempts`;
    throw new HostedError("unavailable", `${who} gave no reply${attempts} (${said}).`);
  }
}

/** The jitter keeps requests that failed together from coming back together. No result depends on it. */
async function pause({ waitSeconds }: Fault, attempt: number, signal: AbortSignal): Promise<void> {
  const seconds = waitSeconds ?? Math.min(2 ** attempt, LONGEST_BACKOFF_SECONDS);
  await sleep(seconds * (1000 + 250 * Math.random()), undefined, { signal }).catch(() =>
    signal.throwIfAborted(),
  );
}
