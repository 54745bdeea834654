import { InputError } from "../errors.js";
import type { OptionError } from "../options/parse.js";

/** One fault in the user's input, and where it is. */
export interface Problem {
  readonly file?: string;
  /** From 1. In a file without lines, such as Parquet, the row's number. */
  readonly line?: number;
  /** What is wrong and what to do, without the place. */
  readonly text: string;
  /** @internal If the fault is in the options: the error, which can name them by their flags. */
  readonly option?: OptionError;
}

/** `file:line: text`, which editors and terminals turn into a link. */
export function describeProblem({ file, line, text }: Problem): string {
  if (file === undefined) return text;
  return line === undefined ? `${file}: ${text}` : `${file}:${line}: ${text}`;
}

/** Several faults at once, so that the user can fix them all before trying again. */
export class ProblemsError extends InputError {
  constructor(readonly problems: readonly Problem[]) {
    super(problems.map(describeProblem).join("\n"));
  }
}
