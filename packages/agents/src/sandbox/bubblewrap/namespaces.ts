import { release } from "node:os";
import type { Readable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { execa } from "execa";
import {
  type ExecOptions,
  type ExecResult,
  type SandboxLimits,
  SetupError,
} from "../../../../core/src/index.js";
import { requireSpareDescriptors } from "../../processes/spare-descriptors.js";
import { CommandSandbox, WORK_FOLDER } from "../command-sandbox.js";
import { type Holder, startHolder } from "../holder.js";
import { LimitedRun, PIPED } from "../limited-run.js";
import { inheritedCovers } from "./descriptors.js";
import { ETC_FILES, type Layout, NOBODY, STAGE } from "./layout.js";
import { Report } from "./report.js";
import { seccompFilter } from "./seccomp.js";
import { Usage } from "./usage.js";

/** What every sandbox of a run is made from. The programs are absolute paths. */
export interface Blueprint {
  readonly bwrap: string;
  readonly nsenter: string;
  readonly layout: Layout;
  readonly diskBytes: number;
  /** Whether the machine lets a command turn off the random placing of its memory. */
  readonly fixesAddresses: boolean;
}

const POLL_MS = 50;
const SHOWN_CHARACTERS = 1000;
const IS_ROOT = process.geteuid?.() === 0;

/** Sandboxed code can read the environment of bwrap's own first process. */
const BARE = { extendEnv: false, env: {}, cwd: "/" } as const;

const ISOLATION = [
  ...["--unshare-all", "--unshare-user", "--disable-userns", "--uid", NOBODY, "--gid", NOBODY],
  ...["--hostname", "sandbox", "--new-session", "--die-with-parent", "--cap-drop", "ALL", "--chdir", "/"],
];

// Node.js gives a child sockets, which cannot be opened as /dev/stdin, /dev/stdout or /dev/stderr. The copying is done
// outside the command's namespaces and limits, by the user that the command runs as, who thus owns the pipes.
const THROUGH_PIPES = 'cat | { "$@" 2>&1 >&5 5>&- | cat >&2; } 5>&1 | cat';

// Should the machine run short of memory, the kernel then kills this before it kills the training run.
// Unless Espalier is root, code owns the work folder, and `chmod -R 644 .` would lock every later command out.
const START = `echo 1000 2>/dev/null >/proc/self/oom_score_adj
[ -x ${WORK_FOLDER} ] || chmod u+x ${WORK_FOLDER}; cd ${WORK_FOLDER} && exec "$@"`;

/**
 * One episode's sandbox. A holder process keeps a tmpfs and a PID namespace for as long as its stdin is open, and each
 * command is a bwrap of its own inside them. However Espalier ends, the kernel then frees every file and process.
 */
export class Namespaces extends CommandSandbox {
  private readonly running = new Set<LimitedRun>();
  private readonly usage: Usage;
  private watching = false;

  private constructor(
    private readonly blueprint: Blueprint,
    private readonly limits: SandboxLimits,
    private readonly holder: Holder,
    private readonly initPid: number,
  ) {
    super();
    this.usage = new Usage(`/proc/${initPid}/root`, limits, blueprint.diskBytes);
  }

  static async open(blueprint: Blueprint, limits: SandboxLimits, signal: AbortSignal): Promise<Namespaces> {
    signal.throwIfAborted();
    const files = Object.entries(ETC_FILES);
    const args = [
      ...(IS_ROOT ? [] : ["--unshare-user"]),
      ...["--unshare-pid", "--die-with-parent", "--info-fd", "3", "--dev-bind", "/", "/", "--proc", "/proc"],
      ...blueprint.layout.staging(blueprint.diskBytes),
      ...files.flatMap(([name], index) => ["--perms", "0644", "--file", `${4 + index}`, `${STAGE}/${name}`]),
      // The kernel lets a command mount a /proc only if one is here with no part of it covered.
      ...["--bind", "/proc", `${STAGE}/proc`],
      ...(IS_ROOT ? ["--ro-bind", blueprint.bwrap, `${STAGE}/bwrap`] : []),
      ...["/bin/sh", "-c", "echo; read -r line"],
    ];
    const contents = files.map(([, text]) => new TextEncoder().encode(text));
    const stdio = ["pipe", "pipe", "pipe", "pipe", ...contents] as const;
    requireSpareDescriptors();
    const child = execa(blueprint.bwrap, args, { ...PIPED, ...BARE, stdio });
    const report = new Report(child.stdio[3] as Readable);
    const holder = await startHolder(child, "bubblewrap", signal);
    return new Namespaces(blueprint, limits, holder, Number(await report.childPid));
  }

  protected async run(argv: readonly string[], options: ExecOptions): Promise<ExecResult> {
    if (this.holder.hasEnded) throw new SetupError("The sandbox was killed from outside.");
    requireSpareDescriptors();
    const { bwrap, nsenter, layout, fixesAddresses } = this.blueprint;
    const args = [
      ...[...this.entry(), "/bin/sh", "-c", THROUGH_PIPES, "sh"],
      ...[IS_ROOT ? `${STAGE}/bwrap` : bwrap, ...ISOLATION, "--json-status-fd", "3", "--seccomp", "4"],
      ...(this.limits.network ? ["--share-net"] : []),
      ...layout.view(this.limits.network),
      // Python prints addresses, as in <map object at 0x7f52...>, and orders sets of objects by them.
      ...(fixesAddresses ? ["setarch", "-R"] : []),
      ...["prlimit", ...this.rlimits(), "/bin/sh", "-c", START, "sh", ...argv],
    ];
    // execa's types know only the first few descriptors.
    const stdio = ["pipe", "pipe", "pipe", "pipe", seccompFilter(), ...(inheritedCovers() as 3[])] as const;
    const child = execa(nsenter, args, { ...PIPED, ...BARE, stdio, input: options.stdin ?? "" });
    const report = new Report(child.stdio[3] as Readable | undefined);
    const { stdout, stderr } = child;
    const ended = child.then(({ exitCode, signal, cause }) => ({
      exitCode: report.exitCode ?? exitCode,
      signal,
      cause,
    }));
    const kill = () => this.kill(report).catch(() => this.destroy());
    const run = new LimitedRun({ stdout, stderr, ended, kill });
    this.running.add(run);
    void this.watch();
    const result = await run.result(this.limits, options).finally(() => this.running.delete(run));
    this.requireOpen();
    if (run.stopped || report.exitCode !== undefined) return result;
    // No command can keep bwrap from reporting its end.
    const reason = result.stderr.trim().slice(-SHOWN_CHARACTERS) || "it was killed from outside";
    throw new SetupError(`bubblewrap could not run a command: ${reason}`);
  }

  /** When the first process of a PID namespace is reaped, all the others have gone. */
  protected async destroy(): Promise<void> {
    try {
      if (!this.holder.hasEnded) process.kill(this.initPid, "SIGKILL");
    } catch {
      // It has just ended.
    }
    await this.holder.ended;
  }

  /** Root becomes `nobody`: RLIMIT_NPROC does not bind root, and root owns the devices and system files. */
  private entry(): string[] {
    const user = IS_ROOT ? ["--setuid", NOBODY, "--setgid", NOBODY] : ["--user", "--preserve-credentials"];
    return ["--target", String(this.initPid), "--mount", "--pid", ...user, "--"];
  }

  /** RLIMIT_DATA, unlike RLIMIT_AS, leaves out the address space that V8 and others only reserve. */
  private rlimits(): string[] {
    const { memoryBytes, processes } = this.limits;
    // Before Linux 5.14 this limit counts all of the user's processes on the machine. The extra one is bwrap's.
    const countsByNamespace = release().localeCompare("5.14", "en", { numeric: true }) >= 0;
    return [`--data=${memoryBytes}`, "--core=0", ...(countsByNamespace ? [`--nproc=${processes + 1}`] : [])];
  }

  /** The command's pid is one of the holder's namespace, so the signal is sent from there. */
  private async kill(report: Report): Promise<void> {
    const pid = await report.childPid;
    if (pid === undefined || this.holder.hasEnded) return;
    const args = [...this.entry(), "/bin/sh", "-c", `kill -9 ${pid}; exit 0`];
    requireSpareDescriptors();
    await execa(this.blueprint.nsenter, args, { ...PIPED, ...BARE, stdio: "ignore", reject: true });
  }

  private async watch(): Promise<void> {
    if (this.watching) return;
    this.watching = true;
    while (this.running.size > 0) {
      await sleep(POLL_MS);
      const measured = [...this.running];
      const limit = await this.usage.excess().catch(() => undefined);
      if (limit) for (const run of measured) if (this.running.has(run)) run.stop(limit);
    }
    this.watching = false;
  }
}
