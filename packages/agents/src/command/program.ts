import { setTimeout as sleep } from "node:timers/promises";
import { InputError, SetupError } from "../../../core/src/index.js";
import { requireSpareDescriptors } from "../processes/spare-descriptors.js";
import { groupsUnder, SHELL, signalGroups, supervised } from "../processes/tree.js";

const STDERR_TAIL_CHARACTERS = 2000;
/** How long a program has between SIGTERM and SIGKILL. */
const GRACE_MS = 2000;

/** A command's first word after any NAME=value, if the shell will take that word without expanding it. */
const FIRST_WORD = /^\s*(?:\w+=[\w./:,@+-]*\s+)*((?:[\p{L}\p{N}_./@+~-]|'[^']*'|"[^"$`\\]*")+)(?:\s|$)/u;

/** One run of a shell command. */
export interface Launch {
  readonly command: string;
  readonly env: Readonly<Record<string, string>>;
  readonly stdin: string;
  /** Is hidden wherever stderr has it. */
  readonly secret: string;
  readonly signal: AbortSignal;
}

/** How a program ended. A shell reports death by signal N as the status 128 + N. */
export interface Exit {
  readonly status: number | NodeJS.Signals;
  readonly stderrTail: string;
}

/** Refuses a command that the shell cannot parse, or whose program does not exist. It runs none of it. */
export async function checkCommand(command: string): Promise<void> {
  const { execa } = await import("execa");
  const shell = (...args: string[]) => execa(SHELL, args, { reject: false, stdin: "ignore" });
  const syntax = await shell("-n", "-c", command);
  if (syntax.failed) throw new InputError(`${SHELL} cannot run --agent-command: ${syntax.stderr}`);
  const program = FIRST_WORD.exec(command)?.[1];
  if (!program || /\bPATH=/.test(command)) return;
  // For a path, some shells' `command -v` asks only whether it exists.
  const runnable = `p=$(command -v -- ${program}) && case $p in */*) test -f "$p" -a -x "$p";; esac`;
  if ((await shell("-c", runnable)).failed) {
    throw new InputError(
      `--agent-command: ${program} was not found, or is not executable. Install it, or give its path.`,
    );
  }
}

/** Runs a command in a session of its own, and ends whatever it started. Its stdout is discarded. */
export async function runProgram({ command, env, stdin, secret, signal }: Launch): Promise<Exit> {
  const { execa } = await import("execa");
  signal.throwIfAborted();
  requireSpareDescriptors();
  const child = execa(...supervised([SHELL, "-c", command]), {
    env,
    stdio: ["pipe", "ignore", "pipe", "pipe"],
    detached: true,
    buffer: false,
    reject: false,
  });
  const { pid } = child;
  if (pid === undefined) throw new SetupError(`Cannot start --agent-command: ${(await child).code}.`);

  let stderrTail = "";
  child.stderr.setEncoding("utf8").on("data", (text: string) => {
    stderrTail = (stderrTail + text).replaceAll(secret, "[hidden]").slice(-STDERR_TAIL_CHARACTERS);
  });
  child.stdin.end(stdin);

  let onAbort = () => {};
  const status = await new Promise<Exit["status"] | undefined>((resolve) => {
    onAbort = () => resolve(undefined);
    signal.addEventListener("abort", onAbort);
    child.once("exit", (code, killedBy) => resolve(killedBy ?? code ?? 1));
  });
  signal.removeEventListener("abort", onAbort);

  // The pipes close when the last process that holds them ends, and a daemon could hold them for ever.
  const drained = () => Promise.race([child, sleep(GRACE_MS, undefined, { ref: false })]);
  const groups = groupsUnder(pid);
  if (status === undefined) {
    signalGroups(groups, "SIGTERM");
    await drained();
  }
  signalGroups(groups, "SIGKILL");
  await drained();
  for (const stream of child.stdio) stream?.destroy();
  if (status === undefined) throw signal.reason;
  return { status, stderrTail: stderrTail.trim() };
}
