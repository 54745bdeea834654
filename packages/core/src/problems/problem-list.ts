import { existsSync } from "node:fs";
import type { Task } from "../contracts/plugins.js";
import { describeTask, originOf } from "../data/origin.js";
import { InputError } from "../errors.js";
import { OptionError } from "../options/parse.js";
import { LineRanges } from "./line-ranges.js";
import { describeProblem, type Problem, ProblemsError } from "./problems.js";

/** Of the rows with one fault, this many are a problem each, and the rest are counted. */
const SHOWN_ROWS = 5;
/** Texts that quote their rows all differ. Past this many that begin alike, they count as one fault. */
const MOST_ALIKE = 20;
const MOST_FAULTS = 200;

/** The rows with one fault. */
interface Fault {
  readonly shown: Problem[];
  /** The rest: how many, and where. */
  more?: { count: number; readonly lines: LineRanges };
  /** What the rest have. */
  readonly name: string;
}

/** Gathers the faults in a command's input, in little memory even if each of a million rows has one. */
export class ProblemList {
  private readonly faults = new Map<string, Fault>();
  private readonly alike = new Map<string, number>();
  private readonly general = new Map<string, Problem>();
  private firstError?: InputError;
  private added = 0;

  /** How many were added, repeats too. */
  get count(): number {
    return this.added;
  }

  add(problem: Problem): void {
    this.added++;
    const { file, line, text } = problem;
    if (file === undefined || line === undefined) {
      if (this.general.size < MOST_FAULTS) this.general.set(describeProblem(problem), problem);
      return;
    }
    const fault = this.faultOf(text);
    if (fault.shown.length < SHOWN_ROWS) return void fault.shown.push(problem);
    fault.more ??= { count: 0, lines: new LineRanges() };
    fault.more.count++;
    fault.more.lines.add(file, line);
  }

  /** Adds what is wrong with a task. The text may begin with the task's name. */
  addFor(task: Task, message: string): void {
    const name = `${describeTask(task)}: `;
    const text = message.startsWith(name) ? message.slice(name.length) : message;
    const origin = originOf(task);
    this.add(origin ? { file: origin.file, line: origin.line, text } : { text: name + text });
  }

  /** Adds an `InputError`, as the fault of a task if one is given. Anything else is thrown again. */
  addError(error: unknown, task?: Task): void {
    if (!(error instanceof InputError)) throw error;
    if (task) {
      this.addFor(task, error.message);
      return;
    }
    this.firstError ??= error;
    for (const problem of problemsOf(error)) this.add(problem);
  }

  /** What `work` gives, or nothing if it throws an `InputError`, which is added. */
  async attempt<T>(work: () => T | Promise<T>): Promise<T | undefined> {
    try {
      return await work();
    } catch (error) {
      this.addError(error);
      return undefined;
    }
  }

  /** Those with no line, as they came; and then the others, by file and line. */
  list(): Problem[] {
    const placed = [...this.faults.values()].flatMap(({ shown, more, name }) => {
      if (!more) return shown;
      const { count, lines } = more;
      const last = shown[SHOWN_ROWS - 1];
      const sentence = /[.?!]$/.test(last.text) ? last.text : `${last.text}.`;
      const text = `${sentence} ${count.toLocaleString("en")} more ${count === 1 ? "row has" : "rows have"} ${name}: ${lines}`;
      return [...shown.slice(0, -1), { ...last, text }];
    });
    const files = [...new Set(placed.map(({ file }) => file))];
    placed.sort((a, b) => files.indexOf(a.file) - files.indexOf(b.file) || (a.line ?? 0) - (b.line ?? 0));
    return [...this.general.values(), ...placed];
  }

  /** All the problems as one error. One that came as an error of its own keeps its class and its cause. */
  toError(): InputError {
    const problems = this.list();
    return problems.length === 1 && this.firstError ? this.firstError : new ProblemsError(problems);
  }

  throwIfAny(): void {
    if (this.added > 0) throw this.toError();
  }

  private faultOf(text: string): Fault {
    let key = text.replace(/\b\d+\b/g, "0");
    let name = "this fault";
    if (!this.faults.has(key)) {
      const start = key.split(" ", 2).join(" ");
      const alike = this.alike.get(start) ?? 0;
      if (this.faults.size >= MOST_FAULTS) [key, name] = ["\0", "other faults"];
      else if (alike >= MOST_ALIKE) [key, name] = [`\0${start}`, "a fault like this"];
      else this.alike.set(start, alike + 1);
    }
    const fault = this.faults.get(key) ?? { shown: [], name };
    this.faults.set(key, fault);
    return fault;
  }
}

function problemsOf(error: InputError): readonly Problem[] {
  if (error instanceof ProblemsError) return error.problems;
  if (error instanceof OptionError) return [{ text: error.withFlags, option: error }];
  const [, file, line, text] = /^(.+?)(?::(\d+))?: (.*)$/s.exec(error.message) ?? [];
  if (file === undefined || !existsSync(file)) return [{ text: error.message }];
  return [line === undefined ? { file, text } : { file, line: Number(line), text }];
}
