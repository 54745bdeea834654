import type { Bytes } from "../chat/vocabulary.js";
import { LimitedWorker } from "../concurrency/limited-worker.js";
import { InputError } from "../errors.js";
import type { Automaton, Cursor, GrammarEngine, Rules } from "./engine.js";
import type { Answer, Question, Values } from "./engine-worker.js";

type Lane = LimitedWorker<Question, Answer>;

/** A grammar that compiles in less than this is let into the thread that most replies use. */
const QUICK_SECONDS = 2;
const MEMORY_MIB = 512;

/**
 * An engine for schemas from strangers, on two threads. Every schema is first compiled on the trial thread,
 * which is replaced if that takes too long. Only a quick one moves to the other, so a slow or a bad schema
 * holds up neither the caller's thread nor the replies that follow quick grammars.
 */
export class ThreadedEngine implements GrammarEngine {
  readonly spent = false;
  private readonly trial: Lane;
  private readonly quick: Lane;
  private ids = 0;

  constructor(
    tokens: readonly Bytes[],
    private readonly maxSeconds: number,
  ) {
    const lane = (): Lane =>
      new LimitedWorker(new URL("engine-worker", import.meta.url), MEMORY_MIB, {
        data: tokens,
        isLast: (answer) => "spent" in answer && answer.spent,
      });
    this.trial = lane();
    this.quick = lane();
  }

  async rules(schemas: readonly unknown[]): Promise<Rules> {
    return (await this.ask(this.trial, { kind: "rules", schemas })) as Rules;
  }

  async compile(ebnf: string): Promise<Automaton> {
    const grammar = this.ids++;
    const compile = { kind: "compile", grammar, ebnf } as const;
    const seconds = (await this.ask(this.trial, compile)) as number;
    const lane = seconds < QUICK_SECONDS ? this.quick : this.trial;
    if (lane !== this.trial) this.free(this.trial, grammar);
    const follow = async <Kind extends "mask" | "continuations">(question: Question & { kind: Kind }) => {
      for (;;) {
        const value = await this.ask(lane, question);
        if (value !== undefined) return value as Values[Kind];
        await this.ask(lane, compile);
      }
    };
    const cursor = (): Cursor => {
      const place = { grammar, cursor: this.ids++ };
      let used = false;
      return {
        continuations: (text, prefix) => {
          used = true;
          return follow({ kind: "continuations", ...place, text, prefix });
        },
        mask: (text) => {
          used = true;
          return follow({ kind: "mask", ...place, text });
        },
        dispose: () => {
          if (used) this.free(lane, place.cursor);
        },
      };
    };
    return { cursor, dispose: () => this.free(lane, grammar) };
  }

  close(): void {
    void this.trial.close();
    void this.quick.close();
  }

  /** Undefined if the thread does not have the grammar. */
  private async ask(lane: Lane, question: Question): Promise<Values[keyof Values]> {
    const answer = await lane.ask(question, this.maxSeconds);
    if (!answer) {
      throw new InputError(
        `The schema cannot be enforced: it takes more than ${this.maxSeconds} seconds ` +
          "(--max-prepare-seconds), or too much memory. Start the server with a higher limit, or leave out " +
          'what is slow to compile: a count such as {1,100} in a "pattern", or a "maxLength" in a union.',
      );
    }
    if ("error" in answer) throw answer.isInput ? new InputError(answer.error) : new Error(answer.error);
    return "value" in answer ? answer.value : undefined;
  }

  private free(lane: Lane, id: number): void {
    // A thread that cannot be asked has gone, with all that it held.
    this.ask(lane, { kind: "free", id }).catch(() => {});
  }
}
