import { once } from "node:events";
import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { Worker } from "node:worker_threads";

const LONGEST_TIMER_MS = 2 ** 31 - 1;
const LOAD_TYPESCRIPT = `const { jiti, url } = require("node:worker_threads").workerData;
require(jiti).createJiti(url).import(url);`;

/**
 * A thread that answers one question at a time, and is replaced when one takes too much time or memory.
 * Its module posts one message when it is ready, and then one for each question. While idle, it lets the
 * process exit.
 */
export class LimitedWorker<Question, Answer> {
  private thread?: Worker;
  private queue: Promise<unknown> = Promise.resolve();
  private readonly closing = new AbortController();

  /** `module` has no extension: it is TypeScript among the sources, and JavaScript once built. */
  constructor(
    private readonly module: URL,
    private readonly memoryMiB: number,
    private readonly options: {
      /** The module reads it as `workerData.data`. */
      readonly data?: unknown;
      /** Whether the thread is to be replaced after this answer. */
      readonly isLast?: (answer: Answer) => boolean;
    } = {},
  ) {}

  /**
   * Undefined if a limit was passed. The clock starts when a ready thread gets the question. If `signal` has
   * been aborted by its turn, the question is dropped, and this rejects.
   */
  ask(question: Question, timeoutSeconds: number, signal?: AbortSignal): Promise<Answer | undefined> {
    const answer = this.queue.then(() => {
      signal?.throwIfAborted();
      return this.run(question, timeoutSeconds);
    });
    this.queue = answer.catch(() => {});
    return answer;
  }

  /** Ends the thread. Questions that have no answer yet get undefined. */
  async close(): Promise<void> {
    this.closing.abort();
    await this.queue;
    await this.thread?.terminate();
  }

  private async run(question: Question, timeoutSeconds: number): Promise<Answer | undefined> {
    const closed = this.closing.signal;
    if (closed.aborted) return undefined;
    this.thread ??= await this.start();
    const thread = this.thread;
    const late = new AbortController();
    // If this thread was busy, an answer that came in time is still waiting: let it in first.
    const expire = () => setImmediate(() => late.abort());
    const timer = setTimeout(expire, Math.min(timeoutSeconds * 1000, LONGEST_TIMER_MS));
    closed.addEventListener("abort", expire);
    if (closed.aborted) expire();
    try {
      thread.postMessage(question);
      const [answer] = await once(thread, "message", { signal: late.signal });
      thread.unref();
      if (this.options.isLast?.(answer)) {
        this.thread = undefined;
        await thread.terminate();
      }
      return answer;
    } catch (error) {
      this.thread = undefined;
      await thread.terminate();
      const { code } = error as NodeJS.ErrnoException;
      if (code === "ABORT_ERR" || code === "ERR_WORKER_OUT_OF_MEMORY") return undefined;
      throw error;
    } finally {
      clearTimeout(timer);
      closed.removeEventListener("abort", expire);
    }
  }

  private async start(): Promise<Worker> {
    const source = new URL(`${this.module.href}.ts`);
    const url = existsSync(source) ? source : new URL(`${this.module.href}.js`);
    // The parent's flags, such as --input-type, may not suit a worker.
    const options = { execArgv: [], resourceLimits: { maxOldGenerationSizeMb: this.memoryMiB } };
    const { data } = this.options;
    const thread = url.pathname.endsWith(".ts")
      ? new Worker(LOAD_TYPESCRIPT, {
          ...options,
          eval: true,
          workerData: { jiti: createRequire(import.meta.url).resolve("jiti"), url: url.href, data },
        })
      : new Worker(url, { ...options, workerData: { data } });
    await once(thread, "message");
    // An error that arrives after its question was given up must not end the process.
    return thread.on("error", () => {});
  }
}
