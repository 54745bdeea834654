import { once } from "node:events";
import type { Server } from "node:http";
import { unescape as unescapePath } from "node:querystring";
import type { Answerer } from "./answerer.js";
import { ApiError } from "./api-error.js";
import { Completions, type ServedModel } from "./completions.js";
import { Exchange } from "./exchange.js";
import { type GenerationRoute, generationRoutes } from "./generation-routes.js";
import { type HttpOptions, httpSettings, listen } from "./listen.js";
import { modelEntry, modelNotFound } from "./model-list.js";
import { DEFAULT_ROLE, modelChoiceOf, modelNameFor } from "./model-names.js";
import { brief, parseBody } from "./request-body.js";
import { closedError, type ProxySession, Session, type SessionOptions } from "./session.js";

/** A model that something other than this process samples. */
interface AnsweredModel extends Pick<ServedModel, "modelName" | "models" | "onWarning"> {
  readonly answerer: Answerer;
}

/** What to serve, and where. */
export type ProxyOptions = (ServedModel | AnsweredModel) & HttpOptions;

const ROUTE = /^\/sessions\/(\d+)\/v1(\/.*)$/;

/** An OpenAI-compatible server over a policy. Each episode gets its own base URL and key. */
// biome-ignore lint/suspicious/noShadowRestrictedNames: nothing that imports this uses JavaScript's Proxy
export class Proxy {
  private readonly routes: ReadonlyMap<string, GenerationRoute>;
  private readonly sessions = new Map<string, Session>();
  private readonly exchanges = new Map<Exchange, Promise<void>>();
  private readonly heartbeat: NodeJS.Timeout;
  private readonly startedAt = Math.floor(Date.now() / 1000);
  private readonly checkedLabels = new Set<string>();
  private sessionCount = 0;
  private closing?: Promise<void>;

  private constructor(
    private readonly options: ProxyOptions & Required<HttpOptions>,
    private readonly answerer: Answerer,
    private readonly server: Server,
    /** The server's root, such as `http://127.0.0.1:8000`. */
    readonly url: string,
  ) {
    this.routes = generationRoutes(answerer);
    const beat = () => {
      for (const exchange of this.exchanges.keys()) exchange.heartbeat();
    };
    this.heartbeat = setInterval(beat, options.heartbeatSeconds * 1000).unref();
    server.on("error", (error) => options.onWarning?.(`The server lost a connection: ${error.message}`));
    server.on("request", (request, response) => {
      const exchange = new Exchange(request, response);
      this.exchanges.set(
        exchange,
        this.route(exchange)
          .catch((error) => this.fail(exchange, error))
          .then(() => void this.exchanges.delete(exchange)),
      );
    });
  }

  /** Starts listening. Throws an `InputError` if the address cannot be used. */
  static async start(options: ProxyOptions): Promise<Proxy> {
    const answerer = "answerer" in options ? options.answerer : new Completions(options);
    const http = httpSettings(options);
    const { server, url } = await listen(http);
    return new Proxy({ ...options, ...http }, answerer, server, url);
  }

  /** See `Answerer.imageProcessor`. */
  get imageProcessor(): Answerer["imageProcessor"] {
    return this.answerer.imageProcessor;
  }

  /** Opens a base URL for one episode. */
  openSession(options: SessionOptions): ProxySession {
    if (this.closing) throw new Error("The proxy is closed.");
    this.answerer.requireText();
    const id = String(++this.sessionCount);
    const baseURL = `${this.url}/sessions/${id}/v1`;
    const session = new Session(
      options,
      baseURL,
      this.options.modelName,
      () => this.sessions.delete(id),
      // Only a warning is at stake, and a model that cannot be found fails the requests that need it.
      (record, label) => void this.checkLabel(record.role, label).catch(() => {}),
    );
    this.sessions.set(id, session);
    return session;
  }

  /** Cancels every request and stops listening. It leaves the model open, and may be called twice. */
  close(): Promise<void> {
    this.closing ??= this.shutDown();
    return this.closing;
  }

  private async shutDown(): Promise<void> {
    clearInterval(this.heartbeat);
    const closed = once(this.server.close(), "close");
    for (const session of this.sessions.values()) session.close();
    this.server.closeAllConnections();
    await Promise.all([closed, ...this.exchanges.values()]);
    this.answerer.close();
  }

  /** Warns, once, if turns that are labelled with a role do not train that role's model. */
  private async checkLabel(askedAs: string | undefined, label: string): Promise<void> {
    const { models, onWarning } = this.options;
    const pair = JSON.stringify([askedAs, label]);
    if (!models || this.checkedLabels.has(pair)) return;
    this.checkedLabels.add(pair);
    const role = label === DEFAULT_ROLE ? undefined : label;
    if ((await models.find({ role: askedAs })) === (await models.find({ role }))) return;
    const sampler = askedAs ? `the model of "${askedAs}"` : "the shared policy";
    onWarning?.(
      `Turns with the role "${label}" were sampled by ${sampler}, so they train that, and not the model ` +
        `of "${label}". Send ctx.modelFor({ role: "${label}" }) as the request's model.`,
    );
  }

  private async route(exchange: Exchange): Promise<void> {
    const { method, url = "", headers } = exchange.request;
    const [path] = url.split("?", 1);
    const reading = method === "GET" || method === "HEAD";
    if (reading && path === "/health") return exchange.sendJson({ status: "ok" });
    const [, sessionId, action] = ROUTE.exec(path) ?? [];
    if (sessionId) {
      const session = this.sessions.get(sessionId);
      if (!session) throw closedError();
      session.authorize(headers.authorization);
      const route = method === "POST" && this.routes.get(action);
      if (route) return this.complete(session, exchange, route);
      if (reading && /^\/models(\/|$)/.test(action)) return exchange.sendJson(this.describeModels(action));
    }
    const posts = [...this.routes.keys()].map((known) => `POST /v1${known}`).join(", ");
    const known = `${posts}, GET /v1/models, GET /v1/models/:id, GET /health`;
    throw new ApiError(404, "unknown_url", `Nothing answers ${method} ${brief(path)}. Use ${known}.`);
  }

  private async complete(session: Session, exchange: Exchange, route: GenerationRoute): Promise<void> {
    const text = await exchange.readBody(this.options.maxBodyBytes);
    if (session.closed) throw closedError();
    const body = parseBody(text, this.options.maxJsonDepth);
    session.running.add(exchange.cancel);
    try {
      await route.answer(session, body, exchange);
    } finally {
      session.running.delete(exchange.cancel);
    }
  }

  private describeModels(action: string): object {
    const id = this.options.modelName;
    const asked = unescapePath(action.slice("/models/".length));
    if (!asked) return { object: "list", data: [modelEntry(id, this.startedAt)] };
    if (asked === modelNameFor(id, modelChoiceOf(id, asked))) return modelEntry(asked, this.startedAt);
    throw modelNotFound([id]);
  }

  private fail(exchange: Exchange, thrown: unknown): void {
    const error = ApiError.from(thrown);
    if (error.status >= 500 && !this.closing) this.options.onWarning?.(`A request failed: ${error.message}`);
    exchange.fail(error);
  }
}
