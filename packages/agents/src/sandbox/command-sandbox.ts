import { posix } from "node:path";
import type { ExecOptions, ExecResult, OpenSandbox } from "../../../core/src/index.js";

/** The work folder, unless an image has its own. */
export const WORK_FOLDER = "/sandbox";

/** Set for every command: output that repeats, and libraries that do not start a thread for each of the host's cores. */
export const STEADY_ENVIRONMENT = {
  PYTHONHASHSEED: "0",
  PYTHONUNBUFFERED: "1",
  PYTHONDONTWRITEBYTECODE: "1",
  OMP_NUM_THREADS: "1",
  OPENBLAS_NUM_THREADS: "1",
};

const READ = `[ -e "$1" ] || { echo "there is no such file" >&2; exit 1; }
[ -f "$1" ] || { echo "it is not a regular file" >&2; exit 1; }
exec cat "$1"`;

// A link or a FIFO is replaced. A regular file keeps its mode.
const WRITE = `if [ -L "$1" ] || [ ! -f "$1" ] || [ ! -w "$1" ]; then mkdir -p "$2" && rm -f "$1" || exit; fi
exec cat > "$1"`;

/**
 * A sandbox whose files are read and written by commands inside it. The host never opens a path that sandboxed
 * code controls, so a link can lead nowhere that the code could not go itself.
 */
export abstract class CommandSandbox implements OpenSandbox {
  private closing?: Promise<void>;

  protected abstract run(argv: readonly string[], options: ExecOptions): Promise<ExecResult>;
  protected abstract destroy(): Promise<void>;

  async exec(argv: readonly string[], options: ExecOptions = {}): Promise<ExecResult> {
    options.signal?.throwIfAborted();
    this.requireOpen();
    return this.run(argv, options);
  }

  async readFile(path: string): Promise<string> {
    const result = await this.exec(["sh", "-c", READ, "sh", asOperand(path)]);
    if (result.exitCode === 0) return result.stdout;
    throw new Error(`Cannot read ${path} in the sandbox: ${reasonOf(result)}.`);
  }

  async writeFile(path: string, content: string | Uint8Array): Promise<void> {
    const file = asOperand(path);
    const result = await this.exec(["sh", "-c", WRITE, "sh", file, posix.dirname(file)], { stdin: content });
    if (result.exitCode !== 0) throw new Error(`Cannot write ${path} in the sandbox: ${reasonOf(result)}.`);
  }

  close(): Promise<void> {
    this.closing ??= this.destroy();
    return this.closing;
  }

  protected requireOpen(): void {
    if (this.closing) throw new Error("The sandbox has been closed.");
  }
}

/** So that no name is taken for a flag. */
function asOperand(path: string): string {
  return path.startsWith("/") ? path : `./${path}`;
}

function reasonOf({ limit, stderr, exitCode }: ExecResult): string {
  if (limit === "output") return "it is larger than --sandbox-output-bytes";
  return limit ? `it met the limit on ${limit}` : stderr.trim() || `exit status ${exitCode}`;
}
