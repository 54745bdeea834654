import { setMaxListeners } from "node:events";
import { deserialize, serialize } from "node:v8";
import { InputError } from "../../../core/src/index.js";
import type { Failure, Link, Method, Reply } from "./protocol.js";
import type { Rank } from "./rank.js";

/** Once a rank has failed before an exchange, the others have this long to fail too, and not to wait in it. */
const AGREEMENT_MS = 10_000;

type Result<M extends Method> = Awaited<ReturnType<Rank[M]>>;

interface Call {
  readonly ranks: readonly number[];
  readonly exchanges: boolean;
  readonly replies: Map<number, Reply>;
  timer?: NodeJS.Timeout;
  resolve(values: never[]): void;
  reject(error: unknown): void;
}

/** Calls on a job's ranks. If one is lost, or ranks may be waiting for each other for ever, the job ends. */
export class Job {
  /** Every rank's number. */
  readonly ranks: readonly number[];
  /** By rank, once they are known. */
  hosts: readonly string[] = [];
  private readonly failure = new AbortController();
  private readonly calls = new Map<number, Call>();
  private lastId = 0;

  constructor(private readonly link: Link) {
    this.ranks = Array.from({ length: link.size }, (_, rank) => rank);
    setMaxListeners(0, this.failure.signal);
    link.listener = {
      onMessage: (rank, message) => this.receive(rank, deserialize(message)),
      onLost: (reason, rank) => this.end(rank === undefined ? reason : `${this.nameOf(rank)} ${reason}.`),
    };
  }

  /** Aborts, with the reason, when the job ends before its time. */
  get lost(): AbortSignal {
    return this.failure.signal;
  }

  /** A number that nothing else in this job has. */
  newId(): number {
    return ++this.lastId;
  }

  /** Such as "Rank 3 on node7". */
  nameOf(rank: number): string {
    return `Rank ${rank}${new Set(this.hosts).size > 1 ? ` on ${this.hosts[rank]}` : ""}`;
  }

  /**
   * Sends a call to all of these ranks before it returns, so that each has its calls in one order. It settles
   * once all have answered. `exchanges` says that they wait for each other in it.
   */
  call<M extends Method>(
    ranks: readonly number[],
    method: M,
    argsOf: (rank: number) => Readonly<Parameters<Rank[M]>>,
    exchanges = false,
  ): Promise<Result<M>[]> {
    return new Promise((resolve, reject) => {
      this.lost.throwIfAborted();
      const id = this.newId();
      const written = new Map<readonly unknown[], Buffer>();
      const messages = ranks.map(argsOf).map((args) => {
        const message = written.get(args) ?? serialize({ id, method, args });
        written.set(args, message);
        return message;
      });
      if (this.calls.size === 0) this.link.keepAlive(true);
      this.calls.set(id, { ranks, exchanges, replies: new Map(), resolve, reject });
      for (const [i, rank] of ranks.entries()) this.link.send(rank, messages[i]);
    });
  }

  close(): Promise<void> {
    return this.link.close();
  }

  private receive(rank: number, reply: Reply): void {
    const call = this.calls.get(reply.id);
    if (!call) return;
    call.replies.set(rank, reply);
    const { failure } = reply;
    const giveUp = (cause: Failure) => {
      call.reject(errorOf({ ...cause, message: `${this.nameOf(rank)} failed: ${cause.message}` }));
      this.end(`${this.nameOf(rank)} failed: ${cause.message}`);
    };
    if (failure?.midExchange) giveUp(failure);
    else if (call.replies.size === call.ranks.length) this.settle(reply.id, call);
    else if (failure && call.exchanges) call.timer ??= setTimeout(() => giveUp(failure), AGREEMENT_MS);
  }

  private settle(id: number, { ranks, replies, timer, resolve, reject }: Call): void {
    clearTimeout(timer);
    this.calls.delete(id);
    if (this.calls.size === 0) this.link.keepAlive(false);
    const failed = ranks.flatMap((rank) => {
      const failure = replies.get(rank)?.failure;
      return failure && failure.code !== "EPEER" ? [{ rank, failure }] : [];
    });
    if (failed.length === 0) {
      resolve(ranks.map((rank) => replies.get(rank)?.value as never));
      return;
    }
    const [{ rank, failure }] = failed;
    const isEveryones =
      failed.length === ranks.length && failed.every((one) => one.failure.message === failure.message);
    reject(
      errorOf(isEveryones ? failure : { ...failure, message: `${this.nameOf(rank)}: ${failure.message}` }),
    );
  }

  private end(reason: string): void {
    if (this.lost.aborted) return;
    this.link.abort();
    this.link.keepAlive(false);
    this.failure.abort(new Error(`${reason} The job cannot go on without all of its ranks.`));
    for (const { timer, reject } of this.calls.values()) {
      clearTimeout(timer);
      reject(this.lost.reason);
    }
    this.calls.clear();
  }
}

function errorOf({ name, message, code }: Failure): Error {
  return Object.assign(
    name === "InputError" ? new InputError(message) : new Error(message),
    code && { code },
  );
}
