import { randomUUID } from "node:crypto";
import { closeSync } from "node:fs";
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
import { KILLED, LimitedRun, PIPED } from "../limited-run.js";
import type { Engine } from "./engine.js";
import { namelessFile } from "./env-file.js";
import type { Image } from "./images.js";
import { CAN_RELAY, type Relay, startRelay } from "./relay.js";

/** What a container is made from. */
export interface ContainerPlan {
  readonly image: Image;
  readonly envFile: string;
  readonly limits: SandboxLimits;
  readonly diskBytes: number;
  readonly runArgs: readonly string[];
}

/**
 * The container's first process. The image's own command runs beside it, so a server stays up and a shell ends at
 * once. It lasts until stdin closes, which also happens when Espalier is killed, and `--rm` does the rest.
 */
const HOLD = `command -v cat >/dev/null || { echo "the image has no cat" >&2; exit 1; }
[ $# -eq 0 ] || "$@" </dev/null >/dev/null 2>&1 &
echo; until cat >/dev/null; do :; done`;

// This shell stays, with the mark in its environment, even if the command clears its own.
const START = '(exec "$@"); exit $?';

/** Killing `docker exec` leaves its command running. This kills each process with a mark, and its group. */
const KILL = `for file in $(grep -l "$1" /proc/[0-9]*/environ 2>/dev/null); do
  pid=\${file#/proc/}; pid=\${pid%/environ}; kill -9 "-$pid" "$pid" 2>/dev/null
done; exit 0`;

/** Both clients copy the host's proxy settings, passwords and all, into a container that does not set its own. */
const NO_PROXIES = ["http", "https", "ftp", "all"]
  .map((scheme) => `${scheme}_proxy=\n${scheme.toUpperCase()}_PROXY=\n`)
  .join("");

/** How a client words its own failure, whose status a command could have too. */
const CLIENT_ERROR = /daemon|docker|podman|error during connect|^Error: /im;

const KILL_WAITS_MS = [200, 1000, 3000];

/** One episode's container. */
export class Container extends CommandSandbox {
  private readonly relays = new Map<number, Promise<Relay>>();
  /** Set when only removing the container could stop a command. */
  private wrecked = false;

  private constructor(
    private readonly engine: Engine,
    private readonly name: string,
    private readonly limits: SandboxLimits,
    private readonly holder: Holder,
  ) {
    super();
  }

  static async open(engine: Engine, plan: ContainerPlan, signal: AbortSignal): Promise<Container> {
    const { name, flags } = await engine.identity();
    signal.throwIfAborted();
    const { reference, command } = plan.image;
    const args = ["run", ...flags, ...runFlags(plan), reference, "-c", HOLD, "sh", ...command];
    requireSpareDescriptors();
    const envFile = namelessFile((plan.limits.network ? "" : NO_PROXIES) + plan.envFile);
    // execa's types know only the first few descriptors.
    const child = execa(engine.program, args, { ...PIPED, stdio: ["pipe", "pipe", "pipe", envFile as 3] });
    closeSync(envFile);
    try {
      return new Container(engine, name, plan.limits, await startHolder(child, engine.program, signal));
    } catch (error) {
      await engine.remove(name);
      throw error;
    }
  }

  async forwardPort(port: number): Promise<number> {
    if (!this.relays.has(port)) {
      if ((await this.exec(["sh", "-c", CAN_RELAY])).exitCode !== 0) {
        throw new SetupError(`To reach port ${port} in the container, its image needs bash or nc.`);
      }
    }
    this.requireOpen();
    const relay = this.relays.get(port) ?? startRelay(this.engine.program, this.name, port);
    this.relays.set(port, relay);
    return (await relay).port;
  }

  protected async run(argv: readonly string[], options: ExecOptions): Promise<ExecResult> {
    // That was the doing of the model's code, so it must not fail the episode and escape its score.
    if (this.wrecked)
      return { exitCode: KILLED, stdout: "", stderr: "An earlier command ended the sandbox." };
    if (this.holder.hasEnded) throw new SetupError(`The container ${this.name} has stopped.`);
    requireSpareDescriptors();
    const mark = `ESPALIER_COMMAND=${randomUUID()}`;
    const args = ["exec", "--interactive", `--env=${mark}`, this.name, "sh", "-c", START, "sh", ...argv];
    const child = execa(this.engine.program, args, { ...PIPED, input: options.stdin ?? "" });
    const kill = async () => {
      if (await this.killMarked(mark, child)) return;
      this.wrecked = true;
      await this.engine.remove(this.name);
      child.kill("SIGKILL");
    };
    const run = new LimitedRun({ stdout: child.stdout, stderr: child.stderr, ended: child, kill });
    const result = await run.result(this.limits, options);
    this.requireOpen();
    if (run.stopped || result.exitCode === 0) return result;
    const mayBeLost = result.exitCode === KILLED || CLIENT_ERROR.test(result.stderr.slice(-1000));
    if (mayBeLost && !this.wrecked && !(await this.engine.isRunning(this.name))) {
      throw new SetupError(`The container ${this.name} has stopped.`);
    }
    // The kernel's answer to a container that is out of memory is SIGKILL.
    return result.exitCode === KILLED ? { ...result, limit: "memory" } : result;
  }

  protected async destroy(): Promise<void> {
    for (const relay of await Promise.allSettled(this.relays.values())) {
      if (relay.status === "fulfilled") relay.value.close();
    }
    await this.engine.remove(this.name);
    this.holder.release();
    await Promise.race([this.holder.ended, sleep(10_000, undefined, { ref: false })]);
  }

  /** It tries again because the command may not have started yet. False if the command is still running. */
  private async killMarked(mark: string, ended: Promise<unknown>): Promise<boolean> {
    for (const ms of KILL_WAITS_MS) {
      await this.engine.call(["exec", this.name, "sh", "-c", KILL, "sh", mark]).catch(() => {});
      if (await Promise.race([ended.then(() => true), sleep(ms, false, { ref: false })])) return true;
    }
    return false;
  }
}

function runFlags({ image, limits, diskBytes, runArgs }: ContainerPlan): string[] {
  const workFolder = [
    `--tmpfs=${WORK_FOLDER}:rw,exec,mode=1777,size=${diskBytes}`,
    `--workdir=${WORK_FOLDER}`,
  ];
  return [
    ...["--rm", "--interactive", "--pull=never", "--log-driver=none", "--no-healthcheck"],
    ...["--cap-drop=ALL", "--security-opt=no-new-privileges", "--env-file=/dev/fd/3"],
    ...(limits.network ? [] : ["--network=none"]),
    // Next to no swap: Podman's manual wants the total above the memory.
    ...[`--memory=${limits.memoryBytes}`, `--memory-swap=${limits.memoryBytes + 2 ** 20}`],
    ...[`--pids-limit=${limits.processes}`, "--ulimit=core=0", `--ulimit=fsize=${diskBytes}`],
    ...(image.hasWorkFolder ? [] : workFolder),
    ...runArgs,
    "--entrypoint=sh",
  ];
}
