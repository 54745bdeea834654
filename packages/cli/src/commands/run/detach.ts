import { fork } from "node:child_process";
import { once } from "node:events";
import {
  closeSync,
  existsSync,
  openSync,
  readFileSync,
  renameSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { LOG_FILE } from "../../../../core/src/host.js";
import {
  InputError,
  messageOf,
  type Problem,
  ProblemsError,
  type ProgressEvent,
} from "../../../../core/src/index.js";
import type { CommandContext } from "../../command.js";
import { problemsOf } from "../../errors.js";
import type { ModelRun } from "./model-runs.js";

/** Tells the background process that it is one, and where its output goes. */
const LOG_VARIABLE = "ESPALIER_DETACHED_LOG";

type Hooks = CommandContext["hooks"];

/** A run that goes on in the background. */
export interface Detached {
  readonly runPath: string;
  readonly logPath: string;
  readonly pid: number;
}

/** What the background process tells its caller, until a run has started. */
type Message =
  | { readonly kind: "progress"; readonly event: ProgressEvent }
  | { readonly kind: "warning"; readonly text: string }
  | { readonly kind: "started"; readonly run: Detached }
  | { readonly kind: "ended"; readonly runs: ModelRun[] }
  | { readonly kind: "failed"; readonly problems: Problem[]; readonly isInput: boolean };

/**
 * Starts this same command in a session of its own, and shows its progress until it begins to train. If it
 * ends before that, this returns its runs or throws its error.
 */
export async function detach(projectDir: string, hooks: Hooks): Promise<Detached | ModelRun[]> {
  // The run's folder is not known yet, and the log is moved there later.
  const { path, descriptor } = openLog(projectDir);
  const child = fork(process.argv[1], process.argv.slice(2), {
    detached: true,
    stdio: ["ignore", descriptor, descriptor, "ipc"],
    env: { ...process.env, [LOG_VARIABLE]: path },
  });
  closeSync(descriptor);

  const outcome = await new Promise<Message | undefined>((resolve, reject) => {
    const stop = () => child.kill("SIGTERM");
    hooks.signal.addEventListener("abort", stop);
    // Ctrl-C calls the run off, but closing the terminal during a long download does not.
    process.prependOnceListener("SIGHUP", () => {
      hooks.signal.removeEventListener("abort", stop);
      hooks.signal.addEventListener("abort", () => reject(hooks.signal.reason));
    });
    child.on("message", (message: Message) => {
      if (message.kind === "progress") hooks.onProgress?.(message.event);
      else if (message.kind === "warning") hooks.onWarning?.(message.text);
      else resolve(message);
    });
    once(child, "close").then(() => resolve(undefined), reject);
  });
  if (outcome?.kind === "started") return outcome.run;
  if (outcome !== undefined || hooks.signal.aborted) rmSync(path, { force: true });
  if (outcome?.kind === "ended") return outcome.runs;
  hooks.signal.throwIfAborted();
  if (outcome?.kind === "failed") {
    const error = new ProblemsError(outcome.problems);
    throw outcome.isInput ? error : new Error(error.message);
  }
  const cause = child.signalCode ?? `status ${child.exitCode}`;
  throw new Error(`The run's process ended with ${cause} before it started. Its output is in ${path}`);
}

function openLog(projectDir: string): { path: string; descriptor: number } {
  const open = (folder: string) => {
    const path = join(folder, `espalier-${Date.now()}-${process.pid}.log`);
    return { path, descriptor: openSync(path, "ax") };
  };
  try {
    return open(projectDir);
  } catch {
    return open(tmpdir());
  }
}

/** The background process's side of `detach`. */
export class Background {
  private hasStarted = false;

  private constructor(private logPath: string) {}

  /** There is one if `detach` started this process. The commands that its agents start do not inherit that. */
  static claim(): Background | undefined {
    const path = process.env[LOG_VARIABLE];
    delete process.env[LOG_VARIABLE];
    return path && process.send ? new Background(path) : undefined;
  }

  /** Does the work, and keeps the caller informed. */
  async report(hooks: Hooks, work: (hooks: Hooks) => Promise<ModelRun[]>): Promise<ModelRun[]> {
    const onProgress = (event: ProgressEvent) => {
      if (event.kind === "start") this.start(event.runPath, hooks);
      else void this.tell({ kind: "progress", event });
      hooks.onProgress?.(event);
    };
    const onWarning = (text: string) => {
      hooks.onWarning?.(text);
      void this.tell({ kind: "warning", text });
    };
    try {
      const runs = await work({ ...hooks, onProgress, onWarning });
      await this.tell({ kind: "ended", runs });
      return runs;
    } catch (error) {
      await this.tell({ kind: "failed", problems: problemsOf(error), isInput: error instanceof InputError });
      throw error;
    }
  }

  private start(runPath: string, hooks: Hooks): void {
    try {
      this.moveLog(join(runPath, LOG_FILE));
    } catch (error) {
      hooks.onWarning?.(`The log stays in ${this.logPath}: ${messageOf(error)}`);
    }
    void this.tell({ kind: "started", run: { runPath, logPath: this.logPath, pid: process.pid } });
    this.hasStarted = true;
  }

  /**
   * A process cannot point its own output at another file, so the open file moves from run to run. It leaves
   * a copy with the last run, and takes in what a resumed run has printed before.
   */
  private moveLog(to: string): void {
    const printed = readFileSync(this.logPath);
    const earlier = existsSync(to) ? readFileSync(to) : Buffer.alloc(0);
    try {
      renameSync(this.logPath, to);
    } catch {
      // The run is on another disk.
      symlinkSync(this.logPath, to);
      return;
    }
    if (this.hasStarted) writeFileSync(this.logPath, printed);
    this.logPath = to;
    writeFileSync(to, this.hasStarted ? earlier : Buffer.concat([earlier, printed]));
  }

  /** The caller may be gone, which is no fault. */
  private async tell(message: Message): Promise<void> {
    if (this.hasStarted || !process.connected) return;
    await new Promise((sent) => process.send?.(message, sent));
  }
}
