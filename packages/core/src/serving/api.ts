import type { ModelHandle } from "../contracts/backend.js";
import type { Answerer } from "../proxy/answerer.js";
import { ApiError } from "../proxy/api-error.js";
import { type GenerationRoute, generationRoutes } from "../proxy/generation-routes.js";
import { modelEntry, modelNotFound } from "../proxy/model-list.js";
import { invalid, parseBody, type RequestBody } from "../proxy/request-body.js";
import type { SessionOptions } from "../proxy/session.js";
import type { Call } from "./call.js";
import type { Lease, Route, ServedModels, ServerExtension } from "./contracts.js";
import type { Health } from "./health.js";
import { engineReadings, type Metrics } from "./metrics.js";
import { PublicEndpoint } from "./public-endpoint.js";
import { BodyBudget, RequestQueue } from "./queue.js";
import { gauge, type Reading } from "./readings.js";
import type { Handler } from "./router.js";

const EPISODE_ID = /^[!-~]{1,256}$/;

/** What the routes serve, and their limits. */
export interface ApiOptions extends Pick<SessionOptions, "sampling" | "limits"> {
  /** Any model on the one base. It gives the engine's limits and numbers, and is never sampled. */
  readonly engine: ModelHandle;
  readonly models: ServedModels;
  readonly extensions: readonly ServerExtension[];
  readonly maxWaitingRequests: number;
  readonly maxBodyBytes: number;
  readonly maxBufferedBytes: number;
  readonly maxJsonDepth: number;
}

/** What each route of `serve` does, once a request has passed the guards. */
export class Api {
  /** While it is true, nothing new is sampled. */
  draining = false;
  readonly queue: RequestQueue;
  private readonly bodies: BodyBudget;
  private readonly startedAt = Math.floor(Date.now() / 1000);

  constructor(
    private readonly options: ApiOptions,
    private readonly answerer: Answerer,
    private readonly metrics: Metrics,
    private readonly health: Health,
  ) {
    this.queue = new RequestQueue(answerer.maxRunningRequests, options.maxWaitingRequests);
    this.bodies = new BodyBudget(options.maxBufferedBytes);
  }

  handlers(): Handler[] {
    const { models, extensions } = this.options;
    const listModels = () => ({ object: "list", data: models.names().map((name) => this.describe(name)) });
    const routes: Route[] = [
      { method: "GET", path: "/v1/models", answer: listModels },
      { method: "GET", path: "/v1/models/*id", answer: ({ params }) => this.describe(params.id) },
      ...extensions.flatMap((extension) => extension.routes ?? []),
    ];
    return [
      ...[...generationRoutes(this.answerer)].map(
        ([action, route]): Handler => ({
          method: "POST",
          path: `/v1${action}`,
          handle: (call) => this.generate(call, route),
        }),
      ),
      ...routes.map(
        (route): Handler => ({
          method: route.method,
          path: route.path,
          handle: (call, params) => this.answer(call, route, params),
        }),
      ),
      { method: "GET", path: "/metrics", handle: (call) => this.sendMetrics(call) },
      { method: "GET", path: "/health", handle: (call) => this.sendHealth(call) },
    ];
  }

  /** Each refusal comes before the work that it saves: the body is read last, and then tokenized. */
  private async generate(call: Call, route: GenerationRoute): Promise<void> {
    if (this.draining) throw drainingError();
    const episodeId = episodeIdOf(call);
    const place = this.queue.enter();
    call.samples = true;
    try {
      await this.withBody(call, async (body) => {
        const lease = this.lease(body.values.model);
        try {
          call.model = lease.name;
          call.fingerprint = lease.fingerprint;
          const endpoint = new PublicEndpoint(this.options, {
            call,
            lease,
            place,
            episodeId,
            idPrefix: route.idPrefix,
            extensions: this.options.extensions,
            onFirstToken: () => {
              this.metrics.countFirstToken(call);
              this.health.noteProgress();
            },
          });
          await route.answer(endpoint, body, call.exchange);
        } finally {
          lease.release();
        }
      });
    } finally {
      place.release();
    }
  }

  private lease(asked: unknown): Lease {
    const { models } = this.options;
    const name = asked ?? undefined;
    if (name !== undefined && typeof name !== "string") throw invalid("model", "expected a model's name");
    // Clients often hard-code a name, which does no harm while there is nothing to choose.
    const lease = models.lease(name) ?? (models.names().length === 1 ? models.lease() : undefined);
    if (!lease) throw modelNotFound(models.names());
    return lease;
  }

  private async answer(call: Call, route: Route, params: Record<string, string>): Promise<void> {
    const { exchange } = call;
    const { headers, url = "" } = exchange.request;
    const query = new URLSearchParams(url.replace(/^[^?]*/, ""));
    const send = async ({ values: body }: RequestBody) =>
      exchange.sendJson(await route.answer({ params, query, headers, body }));
    const hasBody = Number(headers["content-length"]) > 0 || headers["transfer-encoding"] !== undefined;
    await (route.method === "POST" && hasBody ? this.withBody(call, send) : send({ values: {} }));
  }

  /** A body counts against the budget for as long as its request needs it. */
  private async withBody({ exchange }: Call, use: (body: RequestBody) => Promise<void>): Promise<void> {
    const { maxBodyBytes, maxJsonDepth } = this.options;
    const share = this.bodies.open();
    try {
      await use(parseBody(await exchange.readBody(maxBodyBytes, share.grow), maxJsonDepth));
    } finally {
      share.release();
    }
  }

  private describe(name: string): object {
    const names = this.options.models.names();
    if (!names.includes(name)) throw modelNotFound(names);
    return modelEntry(name, this.startedAt);
  }

  private sendHealth({ exchange }: Call): void {
    const status = this.draining ? "draining" : this.health.poll() ? "ok" : "failing";
    exchange.sendJson({ status }, status === "ok" ? 200 : 503);
  }

  private async sendMetrics({ response }: Call): Promise<void> {
    const text = await this.metrics.render(this.readings());
    response.writeHead(200, { "content-type": this.metrics.contentType }).end(text);
  }

  private readings(): Reading[] {
    const { engine, extensions } = this.options;
    const stats = engine.stats?.();
    return [
      gauge("active_requests", "Requests that hold a place in the queue", this.queue.requests),
      gauge("queue_sequences", "Sequences of those requests, running or waiting", this.queue.sequences),
      gauge("queue_capacity", "The number of sequences at which requests get 429", this.queue.capacity),
      gauge("buffered_body_bytes", "Bytes of bodies that count against the budget", this.bodies.bytes),
      gauge("draining", "1 once the server has been told to stop", Number(this.draining)),
      gauge("failing", "1 while the model cannot sample", Number(!this.health.poll())),
      ...(stats ? engineReadings(stats) : []),
      ...extensions.flatMap((extension) => extension.readings?.() ?? []),
    ];
  }
}

/** The answer to a request that a server which is stopping does not take, or cannot finish. */
export function drainingError(): ApiError {
  return new ApiError(503, "server_draining", "The server is shutting down. Send the request again.");
}

function episodeIdOf({ exchange }: Call): string | undefined {
  const given = exchange.request.headers["x-episode-id"];
  if (given === undefined || (typeof given === "string" && EPISODE_ID.test(given))) return given;
  throw invalid("x-episode-id", "expected 1 to 256 ASCII characters, with no space");
}
