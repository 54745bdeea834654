import { setMaxListeners } from "node:events";
import { z } from "zod";
import { InputError, type LoadOptions, messageOf } from "../../../core/src/index.js";
import type { TinkerSettings } from "./backend.js";
import { type Call, Connection, wait } from "./connection.js";
import { detailOf, isRefusal, parseJson, Refusal, type Reply } from "./replies.js";
import { PROTOBUF } from "./wire.js";

/** The release of the official client whose protocol this is. Servers choose their behaviour by it. */
const SDK_VERSION = "0.43.0";
const HEARTBEAT_SECONDS = 10;
const FAREWELL_SECONDS = 5;
/** A server that answers a poll at once, and with no result, is asked no more often than this. */
const POLL_SECONDS = 0.05;
/** A proxy may give a 400 of its own, so a failure is believed only when it is repeated. */
const BAD_POLLS = 3;

const configSchema = z.object({
  pjwt_auth_enabled: z.boolean().default(false),
  fwdbwd_max_chunk_len: z.int().positive().default(1024),
  fwdbwd_max_chunk_bytes_count: z.int().positive().default(5_000_000),
});
const message = z.string().nullish();
const sessionSchema = z.object({ session_id: z.string(), warning_message: message, error_message: message });
const futureSchema = z.object({ request_id: z.string() });

/** A session on a server, which is kept alive until it is closed. */
export class Session {
  private readonly closing = new AbortController();
  private readonly heartbeat: NodeJS.Timeout;
  private models = 0;
  private samplers = 0;

  private constructor(
    readonly connection: Connection,
    readonly id: string,
    readonly config: z.output<typeof configSchema>,
    readonly settings: TinkerSettings,
  ) {
    setMaxListeners(0, this.signal);
    // Its answers are also how a long wait for a result is told from a server that has gone.
    const seconds = Math.min(HEARTBEAT_SECONDS, settings.retrySeconds / 4);
    const beat = { to: "session_heartbeat", body: { session_id: id, type: "session_heartbeat" }, once: true };
    this.heartbeat = setInterval(() => this.send(beat).catch(() => undefined), seconds * 1000).unref();
  }

  /** Throws an `InputError` if there is no such server, or it does not take the key. */
  static async open(options: LoadOptions, settings: TinkerSettings): Promise<Session> {
    const connection = new Connection(options, settings.retrySeconds);
    const version = { sdk_version: SDK_VERSION };
    const config = await connection
      .json({ to: "client/config", body: version }, configSchema)
      .catch((error) => {
        if (!(error instanceof Refusal)) throw error;
        throw new InputError(`${error.message} Check --base-url and TINKER_API_KEY.`);
      });
    connection.usesTokens = config.pjwt_auth_enabled;
    const body = { ...version, tags: [], user_metadata: { client: "espalier" }, type: "create_session" };
    const session = await connection.json({ to: "create_session", body }, sessionSchema);
    for (const said of [session.warning_message, session.error_message]) {
      if (said) connection.warn(`says: ${said.replace(/\.$/, "")}`);
    }
    return new Session(connection, session.session_id, config, settings);
  }

  /** Aborts when the session is closed. */
  get signal(): AbortSignal {
    return this.closing.signal;
  }

  /** The fields that name the session's next model, by which a server knows a request that it has had. */
  nextModel() {
    return { session_id: this.id, model_seq_id: this.models++ };
  }

  /** The same for its next sampler. */
  nextSampler() {
    return { sampling_session_seq_id: this.samplers++ };
  }

  /** One request, which ends when the session does. */
  send(call: Call): Promise<Reply> {
    return this.connection.send({ signal: this.signal, ...call });
  }

  /** A reply's JSON, checked. */
  async json<T>(call: Call, schema: z.ZodType<T>): Promise<T> {
    return this.connection.read(await this.send(call), schema);
  }

  /** Asks for some work, and returns the id of its future. */
  async submit(call: Call): Promise<string> {
    return (await this.json(call, futureSchema)).request_id;
  }

  /** Waits for a future whose result is JSON. */
  async result<T>(future: string, schema: z.ZodType<T>): Promise<T> {
    return this.connection.read(await this.poll(future), schema);
  }

  /** Waits for a future whose result is protobuf. `decode` may throw, to say what is wrong with it. */
  async decoded<T>(future: string, decode: (bytes: Uint8Array) => T): Promise<T> {
    const { headers, body } = await this.poll(future, PROTOBUF);
    if (!headers["content-type"]?.includes(PROTOBUF)) {
      throw this.connection.error(
        "does not answer in protobuf. It must take the tinker client 0.25 or later",
      );
    }
    try {
      return decode(body);
    } catch (error) {
      throw this.connection.error(`gave a result that cannot be used (${messageOf(error)})`);
    }
  }

  /** Sends a request that only frees something, and which the session's end would make up for. */
  async farewell(to: string, body: object): Promise<void> {
    const signal = AbortSignal.timeout(FAREWELL_SECONDS * 1000);
    await this.connection.send({ to, body, signal, once: true }).catch(() => undefined);
  }

  /** Ends every request that is under way. `release` then frees what the session holds. */
  async close(release?: () => Promise<unknown>): Promise<void> {
    clearInterval(this.heartbeat);
    this.closing.abort(new Error("The model is closed."));
    await release?.();
    await this.farewell(`sessions/${this.id}/finish`, { reason: { type: "success" }, detail: null });
  }

  /** Asking for a result changes nothing, so it is safe however often it is done. */
  private async poll(future: string, accept?: string): Promise<Reply> {
    const body = { request_id: future, allow_metadata_only: false };
    for (let badPolls = 0; ; await wait(POLL_SECONDS, this.signal)) {
      const reply = await this.send({
        to: "retrieve_future",
        body,
        accept,
        isPoll: true,
        expected: [408],
      }).catch((error: unknown) => {
        if (!isRefusal(error, 400) || ++badPolls >= BAD_POLLS) throw error;
      });
      if (!reply) continue;
      const json = reply.headers["content-type"]?.includes(PROTOBUF) ? undefined : parseJson(reply);
      if (String(json?.queue_state).startsWith("paused")) {
        this.connection.warn(`has paused our work (${json?.queue_state_reason ?? json?.queue_state})`);
      }
      if (reply.status === 408 || json?.type === "try_again") continue;
      if (!json?.error) return reply;
      throw new Refusal(this.connection.error(`failed (${detailOf({ ...reply, status: 0 })})`).message, 400);
    }
  }
}
