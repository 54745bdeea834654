import { execa } from "execa";
import { onTestFinished } from "vitest";
import { CLI } from "./cli.js";

/** Starts a Node.js program under `mpirun`, as a user would. Arguments are split at white space. */
export function underMpirun(
  launch: string,
  args: string,
  { program = CLI, ...options }: { cwd: string; env?: Record<string, string>; program?: string },
) {
  const words = (text: string) => text.match(/\S+/g) ?? [];
  const [first, ...rest] = [...words(launch), process.execPath, program, ...words(args)];
  const child = execa(first, rest, {
    ...options,
    env: { OMPI_ALLOW_RUN_AS_ROOT: "1", OMPI_ALLOW_RUN_AS_ROOT_CONFIRM: "1", ...options.env },
    stdin: "ignore",
    reject: false,
  });
  onTestFinished(() => void child.kill());
  return child;
}

/** The start of a command that runs this many ranks on this machine. */
export function mpirun(ranks: number): string {
  return `mpirun -n ${ranks} --oversubscribe --bind-to none --mca btl self,vader --mca oob_tcp_if_include lo`;
}
