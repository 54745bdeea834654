import type { IncomingHttpHeaders } from "node:http";
import type { ModelHandle } from "../contracts/backend.js";
import type { CompletionRecord } from "../proxy/record.js";
import type { Reading } from "./readings.js";

/** Weights that stay as they are, and in memory, until `release`. One response has one lease. */
export interface Lease {
  readonly model: ModelHandle;
  /** The response's `model`. */
  readonly name: string;
  /** The response's `system_fingerprint`, which differs if the weights do. */
  readonly fingerprint: string;
  /** How many optimizer steps the server's learning had put into these weights, or 0. */
  readonly weightVersion: number;
  release(): void;
}

/** The models that a request's `model` can name. */
export interface ServedModels {
  /** The default first. */
  names(): readonly string[];
  /** Undefined if the name is not one of these. Without a name, the default. */
  lease(name?: string): Lease | undefined;
}

/** A response that is complete, and whose end the client has yet to be sent. */
export interface ServedResponse {
  /** The id that the client sees. */
  readonly id: string;
  /** From `x-episode-id`. */
  readonly episodeId?: string;
  readonly lease: Omit<Lease, "release">;
  readonly choices: readonly CompletionRecord[];
}

/** A request to an extension's route, which has passed the key and the origin check. */
export interface RouteRequest {
  /** The values of the path's `:names`, decoded. */
  readonly params: Readonly<Record<string, string>>;
  readonly query: URLSearchParams;
  readonly headers: IncomingHttpHeaders;
  /** The JSON object that was posted, within the server's limits. Empty if there was none. */
  readonly body: Readonly<Record<string, unknown>>;
}

/** Answers 200 with JSON, or throws an `ApiError`. */
export interface Route {
  readonly method: "GET" | "POST" | "DELETE";
  /** Such as `/v1/episodes/:id`. */
  readonly path: string;
  answer(request: RouteRequest): object | Promise<object>;
}

/** A part of the server that a flag turns on, such as recording or learning. */
export interface ServerExtension {
  readonly routes?: readonly Route[];
  /** It comes before the response's end is sent, so that the client's next request can rely on it. */
  onResponse?(response: ServedResponse): void | Promise<void>;
  readings?(): readonly Reading[];
  /** The server has begun to drain, so background work should end. Routes are still answered. */
  onDrain?(): void;
  /** Comes after the last request, and before the model is freed. */
  close(): Promise<void>;
}
