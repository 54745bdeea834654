import { createHash, randomBytes } from "node:crypto";
import { readFile, readlink } from "node:fs/promises";
import { hostname } from "node:os";
import { SetupError } from "../../../../core/src/index.js";
import { requireSpareDescriptors } from "../../processes/spare-descriptors.js";

const LABEL = "espalier.machine";
const QUICK_CALL_MS = 60_000;

/** The `docker` or `podman` program, and the containers that Espalier has made with it. */
export class Engine {
  constructor(readonly program: string) {}

  /** Runs a subcommand and returns its stdout. Without a signal, it has a minute. */
  async call(args: readonly string[], signal?: AbortSignal): Promise<string> {
    const { execa } = await import("execa");
    const until = signal ? { cancelSignal: signal } : { timeout: QUICK_CALL_MS, detached: true };
    requireSpareDescriptors();
    const result = await execa(this.program, args, { reject: false, stdin: "ignore", ...until });
    signal?.throwIfAborted();
    if (!result.failed) return result.stdout;
    const lastLines = result.stderr?.trim().split("\n").slice(-10).join("\n");
    const reason = lastLines || (result.timedOut ? "it did not answer" : result.code) || result.exitCode;
    throw new SetupError(`${this.program} ${args[0]} failed: ${reason}`, { cause: result.code });
  }

  /** A new container's name, and the flags by which a later run can tell that its owner has died. */
  async identity(): Promise<{ name: string; flags: string[] }> {
    const name = `espalier-${process.pid}-${randomBytes(6).toString("hex")}`;
    return { name, flags: [`--name=${name}`, `--label=${await machineLabel()}`] };
  }

  /** It may have removed itself already. One that stays is removed by the next run. */
  async remove(name: string): Promise<void> {
    await this.call(["rm", "--force", "--volumes", name]).catch(() => {});
  }

  /** Removes the containers of this machine's runs that are no longer alive. */
  async removeLeftovers(): Promise<void> {
    for (const name of await this.list("--all")) {
      const owner = /^espalier-(\d+)-[0-9a-f]+$/.exec(name)?.[1];
      if (owner && !isAlive(Number(owner))) await this.remove(name);
    }
  }

  /** It rejects if the engine does not answer. */
  async isRunning(name: string): Promise<boolean> {
    return (await this.list()).includes(name);
  }

  private async list(...flags: string[]): Promise<string[]> {
    const filter = `--filter=label=${await machineLabel()}`;
    return (await this.call(["ps", ...flags, filter, "--format={{.Names}}"])).split("\n");
  }
}

/** Short, and fit for a tag or a label. */
export function digestOf(text: string): string {
  return createHash("sha256").update(text).digest("hex").slice(0, 12);
}

/**
 * Machines and containers may share an engine, and a pid means something only in its own namespace. Machines made from
 * one image have the same name, and every Linux numbers its first namespace alike, so the boot tells them apart.
 */
async function machineLabel(): Promise<string> {
  const marks = [readFile("/proc/sys/kernel/random/boot_id", "utf8"), readlink("/proc/self/ns/pid")];
  const found = await Promise.all(marks.map((mark) => mark.catch(() => "")));
  return `${LABEL}=${digestOf([hostname(), ...found].join())}`;
}

function isAlive(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return (error as NodeJS.ErrnoException).code !== "ESRCH";
  }
}
