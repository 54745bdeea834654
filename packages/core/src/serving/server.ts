import { once } from "node:events";
import type { IncomingMessage, Server, ServerResponse } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import type { ChatTokenizer } from "../chat/tokenizer.js";
import { messageOf } from "../errors.js";
import { ApiError } from "../proxy/api-error.js";
import { type KeyCheck, keyCheck } from "../proxy/api-key.js";
import { Completions, type ServedModel } from "../proxy/completions.js";
import { Exchange } from "../proxy/exchange.js";
import { type HttpOptions, httpSettings, listen } from "../proxy/listen.js";
import type { AccessLog } from "./access-log.js";
import { Api, type ApiOptions, drainingError } from "./api.js";
import { Call } from "./call.js";
import { arrivalTimeouts, type ClientLimits, Clients } from "./clients.js";
import { Health } from "./health.js";
import { Metrics } from "./metrics.js";
import { OriginGuard, type OriginOptions } from "./origin-guard.js";
import { Router } from "./router.js";

/** How long a response that was cut short gets to tell its client so. */
const FAREWELL_MS = 1000;
/** How long the port stays open after a drain's last response, for the reward that may follow it. */
const LINGER_MS = 1000;

/** What to serve, where, and to whom. */
export interface ServerOptions
  extends HttpOptions,
    OriginOptions,
    Partial<ClientLimits>,
    Pick<ServedModel, "maxPrepareSeconds" | "allowedImageHosts" | "allowedImageFolders">,
    Pick<ApiOptions, "engine" | "models" | "sampling" | "limits">,
    Partial<Pick<ApiOptions, "extensions" | "maxWaitingRequests">> {
  readonly tokenizer: ChatTokenizer;
  /** Without one, no key is asked for. */
  readonly apiKey?: string;
  readonly maxStallSeconds?: number;
  readonly accessLog?: AccessLog;
  onWarning(text: string): void;
}

type Settings = ServerOptions & Required<HttpOptions> & ClientLimits & ApiOptions;

/** The HTTP server of `serve`: it guards each request, follows it to its end, and drains. */
export class ApiServer {
  /** What the `openai` client takes. */
  readonly baseURL: string;
  private readonly answerer: Completions;
  private readonly metrics: Metrics;
  private readonly health: Health;
  private readonly api: Api;
  private readonly router: Router;
  private readonly guard: OriginGuard;
  private readonly checkKey?: KeyCheck;
  private readonly clients: Clients;
  private readonly heartbeat: NodeJS.Timeout;
  /** Each promise resolves once the call's work is done and its response has left. */
  private readonly calls = new Map<Call, Promise<void>>();
  private readonly hurry = new AbortController();
  private stopping?: Promise<void>;

  private constructor(
    private readonly settings: Settings,
    private readonly server: Server,
    /** The server's root, such as `http://127.0.0.1:8000`. */
    readonly url: string,
  ) {
    const { engine, models, tokenizer, apiKey, host, allowedHosts = [], onWarning } = settings;
    this.baseURL = `${url}/v1`;
    const [modelName] = models.names();
    const { maxPrepareSeconds, allowedImageHosts, allowedImageFolders } = settings;
    const limits = { maxPrepareSeconds, allowedImageHosts, allowedImageFolders };
    this.answerer = new Completions({ model: engine, tokenizer, modelName, onWarning, ...limits });
    this.metrics = new Metrics(models.names());
    this.health = new Health(models, engine, onWarning, settings.maxStallSeconds);
    this.api = new Api(settings, this.answerer, this.metrics, this.health);
    this.router = new Router(this.api.handlers());
    this.guard = new OriginGuard({ ...settings, allowedHosts: [...allowedHosts, host] });
    this.checkKey = apiKey === undefined ? undefined : keyCheck(apiKey);
    this.clients = new Clients(server, settings, this.metrics);
    const beat = () => {
      for (const { exchange } of this.calls.keys()) exchange.heartbeat();
    };
    this.heartbeat = setInterval(beat, settings.heartbeatSeconds * 1000).unref();
    server.on("error", (error) => onWarning(`The server lost a connection: ${error.message}`));
    server.on("request", (request, response) => this.receive(request, response, false));
    server.on("checkContinue", (request, response) => this.receive(request, response, true));
  }

  /** Starts listening. Throws an `InputError` if the address or the model cannot be used. */
  static async start(options: ServerOptions): Promise<ApiServer> {
    options.tokenizer.requireText();
    const http = httpSettings(options);
    const { extensions = [], maxWaitingRequests = 1024, clientTimeoutSeconds = 60 } = options;
    const { maxBufferedBytes = Math.max(256 * 2 ** 20, http.maxBodyBytes) } = options;
    const limits = { maxWaitingRequests, clientTimeoutSeconds, maxBufferedBytes };
    const { server, url } = await listen(http, arrivalTimeouts(limits));
    return new ApiServer({ ...options, ...http, ...limits, extensions }, server, url);
  }

  /** The clients' requests that run or wait. */
  get activeRequests(): number {
    return this.api.queue.requests;
  }

  /**
   * Samples nothing new, gives what runs so long to finish, and stops. A later call can shorten the wait.
   * It leaves the models and the extensions open.
   */
  stop(drainSeconds: number): Promise<void> {
    const timer = setTimeout(() => this.hurry.abort(), drainSeconds * 1000);
    this.stopping ??= this.shutDown();
    return this.stopping.finally(() => clearTimeout(timer));
  }

  private async shutDown(): Promise<void> {
    const { server, settings } = this;
    const late = once(this.hurry.signal, "abort");
    this.api.draining = true;
    for (const extension of settings.extensions) this.warnOfFailure(() => extension.onDrain?.());
    // It goes on listening, for probes to see the 503 and for the feedback on the last responses.
    const lingers = this.activeRequests > 0 && settings.extensions.some(({ routes }) => routes?.length);
    await Promise.race([late, this.ended(({ samples }) => samples)]);
    if (lingers) await Promise.race([late, sleep(LINGER_MS, undefined, { ref: false })]);
    const closed = once(server.close(), "close");
    await Promise.race([late, this.ended()]);

    const cut = [...this.calls.keys()].filter(({ samples }) => samples);
    if (cut.length > 0) settings.onWarning(`Stopping cut ${cut.length} of the responses short.`);
    for (const { exchange } of this.calls.keys()) exchange.cancel.abort(drainingError());
    await Promise.race([sleep(FAREWELL_MS, undefined, { ref: false }), this.ended()]);
    server.closeAllConnections();
    clearInterval(this.heartbeat);
    this.clients.close();
    await Promise.all([closed, this.ended(), this.health.close()]);
    this.answerer.close();
  }

  private async ended(matters: (call: Call) => boolean = () => true): Promise<void> {
    const running = () => [...this.calls].flatMap(([call, done]) => (matters(call) ? done : []));
    for (let rest = running(); rest.length > 0; rest = running()) await Promise.all(rest);
  }

  private receive(request: IncomingMessage, response: ServerResponse, awaitsContinue: boolean): void {
    const call = new Call(new Exchange(request, response, awaitsContinue), response);
    response.setHeader("x-content-type-options", "nosniff");
    if (this.api.draining) response.setHeader("connection", "close");
    const left = this.clients.follow(call);
    const answered = this.route(call).catch((error) => this.fail(call, error));
    const done = Promise.all([left, answered]).then(() => {
      this.calls.delete(call);
      this.metrics.count(call);
      this.settings.accessLog?.write(call);
    });
    this.calls.set(call, done);
  }

  private async route(call: Call): Promise<void> {
    const { request } = call.exchange;
    const answer = this.router.find(call);
    this.guard.checkOrigin(request, call.response);
    if (this.guard.answerPreflight(request, call.response)) return;
    if (call.route !== "/health") {
      // A page that has rebound its name still lacks the key, so with one, any gateway's Host will do.
      if (this.checkKey) this.checkKey(request.headers.authorization);
      else this.guard.checkHost(request);
    }
    await answer();
  }

  private fail(call: Call, thrown: unknown): void {
    let error = ApiError.from(thrown);
    call.failure ??= error.status;
    if (error.status === 500) {
      this.settings.onWarning(`The request ${call.id} failed: ${error.message}`);
      if (call.samples) this.health.check();
      // The cause may name the server's files.
      error = new ApiError(500, error.code, `The server failed. Its log has the cause, under ${call.id}.`);
    }
    call.exchange.fail(error);
  }

  private warnOfFailure(work: () => void): void {
    try {
      work();
    } catch (error) {
      this.settings.onWarning(`While draining: ${messageOf(error)}`);
    }
  }
}
