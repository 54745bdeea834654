import { inspect } from "node:util";
import { describeProblem, hideRemembered, OptionError } from "../../core/src/host.js";
import { InputError, messageOf, type Problem, ProblemsError } from "../../core/src/index.js";

const MOST_LINES = 2;
/** A problem may show how to mend it. */
const MOST_LINES_OF_A_PROBLEM = 16;
const MOST_CHARACTERS = 1000;

/** What to print for an error, and the status to exit with: 2 for bad flags or input, else 1. */
export function explain(error: unknown, verbose: boolean): { text: string; status: number } {
  const status = error instanceof InputError ? 2 : 1;
  const shown = (text: string, lines: number) => (verbose ? text : shortened(text, lines));
  const problems = problemsOf(error).map(describeProblem).map(hideRemembered);
  const message =
    error instanceof ProblemsError
      ? listed(problems.map((text) => shown(text, MOST_LINES_OF_A_PROBLEM).replaceAll("\n", "\n  ")))
      : shown(problems[0], MOST_LINES);
  return { text: `error: ${message}${verbose ? `\n${hideRemembered(inspect(error))}` : ""}`, status };
}

/** The faults that an error reports, with options named by their flags. */
export function problemsOf(error: unknown): Problem[] {
  if (error instanceof ProblemsError) return error.problems.map(withFlags);
  return [{ text: error instanceof OptionError ? error.withFlags : messageOf(error) }];
}

function withFlags({ file, line, text, option }: Problem): Problem {
  return { file, line, text: option?.withFlags ?? text };
}

function listed(problems: readonly string[]): string {
  return problems.length === 1 ? problems[0] : [`${problems.length} problems:`, ...problems].join("\n");
}

function shortened(message: string, mostLines: number): string {
  const lines = message.split("\n").filter((line) => line.trim() !== "");
  const shown = lines.slice(0, mostLines).join("\n").slice(0, MOST_CHARACTERS);
  return shown === lines.join("\n") ? shown : `${shown} ... (--verbose shows the rest)`;
}
