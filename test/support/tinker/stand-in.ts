import { once } from "node:events";
import { createServer, type IncomingMessage, type Server, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { buffer } from "node:stream/consumers";
import { Cluster, type Dialect } from "./cluster.js";
import { type Answer, Protocol, refuse } from "./protocol.js";

/** The key that a stand-in takes. */
export const KEY = "tml-not-a-real-key-4711";

/** An answer in the place of the work, or a connection that is cut before or after it. */
export type Fault = Answer | "lose request" | "lose reply" | undefined;

/** A Tinker API on this machine, with a second origin for downloads. */
export class StandIn {
  /** Is asked about each request. `repeat` counts earlier ones with the same bytes and idempotency key. */
  fault: (route: string, repeat: number) => Fault = () => undefined;
  readonly routes: string[] = [];
  /** The key that came with each request to the other origin. */
  readonly storageKeys: unknown[] = [];
  /** The one short-lived token that is good. */
  token = "";
  readonly url: string;
  readonly protocol: Protocol;
  private readonly repeats = new Map<string, number>();

  private constructor(
    private readonly dialect: Dialect,
    readonly cluster: Cluster,
    private readonly servers: Server[],
  ) {
    const [api, storage] = servers.map(
      (server) => `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    );
    this.url = api;
    this.protocol = new Protocol(dialect, cluster, storage);
    for (const server of servers) {
      server.on("request", (request, response) => this.serve(request, response, server === servers[0]));
    }
  }

  static async start(dialect: Dialect): Promise<StandIn> {
    const servers = [0, 1].map(() => createServer().listen(0, "127.0.0.1"));
    await Promise.all(servers.map((server) => once(server, "listening")));
    return new StandIn(dialect, await Cluster.start(dialect), servers);
  }

  /** Forgets the adapters and the futures, and keeps what was saved. */
  restart(): void {
    this.cluster.adapters.clear();
    this.protocol.futures.clear();
    for (const server of this.servers) server.closeAllConnections();
  }

  async close(): Promise<void> {
    for (const server of this.servers) server.close().closeAllConnections();
    await this.cluster.close();
  }

  private async serve(request: IncomingMessage, response: ServerResponse, isApi: boolean): Promise<void> {
    const route = (request.url ?? "").replace(isApi ? "/api/v1/" : "/", "");
    const bytes = await buffer(request).catch(() => undefined);
    if (!bytes) return;
    const key = request.headers["x-api-key"];
    if (!isApi) this.storageKeys.push(key);
    this.routes.push(route);
    const identity = `${route} ${request.headers["x-idempotency-key"]} ${bytes.toString("base64")}`;
    const repeat = this.repeats.get(identity) ?? 0;
    this.repeats.set(identity, repeat + 1);
    const fault = this.fault(route, repeat);
    if (fault === "lose request") return void response.destroy();
    const given = typeof fault === "object" ? fault : isApi ? this.admit(route, key) : undefined;
    const { status = 200, headers, body = {} } = given ?? (await this.protocol.answer(route, bytes));
    if (fault === "lose reply") return void response.destroy();
    const isBytes = body instanceof Uint8Array;
    response.writeHead(status, {
      "content-type": `application/${isBytes ? "x-protobuf" : "json"}`,
      ...headers,
    });
    response.end(isBytes ? body : JSON.stringify(body));
  }

  /** The service exchanges the key for tokens. A server might quote a wrong key, as this one does. */
  private admit(route: string, key: unknown): Answer | undefined {
    const takesKey = this.dialect === "skyrl" || ["client/config", "auth/token"].includes(route);
    if (key !== (takesKey ? KEY : this.token)) return refuse(401, `Unknown key ${key}`);
    if (route !== "auth/token") return undefined;
    const claims = { exp: Date.now() / 1000 + 3600, serial: this.routes.length };
    this.token ||= `eyJ.${Buffer.from(JSON.stringify(claims)).toString("base64url")}.signed`;
    return { body: { jwt: this.token } };
  }
}
