import { type ParseArgsConfig, parseArgs } from "node:util";
import { InputError, messageOf } from "espalier-rl";

/** The values of a command line's flags. An unknown or malformed one is refused with the usage. */
export function splitFlags<Options extends ParseArgsConfig["options"]>(
  args: string[],
  options: Options,
  usage: string,
): ReturnType<typeof parseArgs<{ args: string[]; options: Options }>>["values"] {
  try {
    return parseArgs({ args, options }).values;
  } catch (error) {
    throw new InputError(`${messageOf(error)}\n\n${usage}`);
  }
}

/** Runs a script's work. Bad input ends it with its message and status 2, and no stack. */
export async function runScript(work: () => Promise<void>): Promise<void> {
  try {
    await work();
  } catch (error) {
    if (!(error instanceof InputError)) throw error;
    console.error(error.message);
    process.exitCode = 2;
  }
}

/** Rows of cells as a Markdown table, with no newline at its end. */
export function markdownTable(head: readonly unknown[], rows: readonly (readonly unknown[])[]): string {
  return [head, head.map(() => "---"), ...rows].map((cells) => `| ${cells.join(" | ")} |`).join("\n");
}
