import type { Rank } from "./rank.js";

/** What the process that runs the command may ask of a rank. */
export type Method = Exclude<keyof Rank, "answer">;

/** One call. A rank answers its calls one at a time, in the order they were sent. */
export interface Request {
  readonly id: number;
  readonly method: Method;
  readonly args: readonly unknown[];
}

/** What is kept of an error that a rank threw. See `NativeModel` for the codes. */
export interface Failure {
  readonly message: string;
  readonly name: string;
  readonly code?: string;
  readonly midExchange?: boolean;
}

/** The answer to a request. */
export interface Reply {
  readonly id: number;
  readonly value?: unknown;
  readonly failure?: Failure;
}

/** What a link tells its user. */
export interface LinkListener {
  onMessage(rank: number, message: Buffer): void;
  /** Without a rank, `reason` is a whole sentence. */
  onLost(reason: string, rank?: number): void;
}

/** A way to reach every rank of a job. Messages are in V8's serialization format. */
export interface Link {
  readonly size: number;
  listener?: LinkListener;
  send(rank: number, message: Buffer): void;
  /** Whether it keeps this process alive. */
  keepAlive(keep: boolean): void;
  /** Ends the ranks, which must be idle. */
  close(): Promise<void>;
  /** Ends the ranks, whatever they are doing. */
  abort(): void;
}
