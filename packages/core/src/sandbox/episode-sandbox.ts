import { setMaxListeners } from "node:events";
import { unlessAborted, withAnySignal } from "../concurrency/signals.js";
import type { Slots } from "../concurrency/slots.js";
import type { Task } from "../contracts/plugins.js";
import type { ExecOptions, ExecResult, OpenSandbox, Sandbox, SandboxLimits } from "../contracts/sandbox.js";
import { Countdown, Watchdog } from "../episodes/watchdog.js";
import { messageOf, SetupError } from "../errors.js";
import { checkExec, checkPath, checkPort, checkWrite } from "./arguments.js";
import type { ChosenSandbox } from "./choose.js";

/** What all the sandboxes of a run share. */
export interface SandboxSupply {
  /** The plugin, prepared for this task. */
  choose(task: Task): Promise<ChosenSandbox>;
  readonly limits: SandboxLimits;
  /** A sandbox holds one while it opens or runs commands. */
  readonly busy: Slots;
}

/** One user of a sandbox: an agent, or one call to a tool or a reward. */
export interface SandboxUser {
  /** Ends this user's commands. */
  readonly signal: AbortSignal;
  /** Stops this user's clocks, while the sandbox opens or waits its turn. */
  untimed<T>(wait: Promise<T>): Promise<T>;
}

/** Long enough to pull an image. */
const OPEN_SECONDS = 600;

/** One episode's sandbox, from its first use until it is closed. */
export class EpisodeSandbox {
  /** Why it could not be opened, or could no longer run commands. */
  failure?: SetupError;
  private readonly closing = new AbortController();
  private opening?: Promise<OpenSandbox>;
  /** The plugin's own answer, which must be closed even if it comes too late to be used. */
  private opened?: Promise<OpenSandbox>;
  private closed?: Promise<void>;
  private turn?: { readonly taken: Promise<void>; users: number };

  constructor(
    private readonly supply: SandboxSupply,
    private readonly task: Task,
  ) {
    // Every running command listens to it.
    setMaxListeners(0, this.closing.signal);
  }

  /** The handle that a user is given. */
  handleFor(user: SandboxUser): Sandbox {
    return new Handle(this, user);
  }

  /** Runs `work` on the open sandbox. */
  async use<T>(user: SandboxUser, work: (sandbox: OpenSandbox) => Promise<T>): Promise<T> {
    this.throwIfEnded(user.signal);
    this.opening ??= this.open();
    const sandbox = await user.untimed(unlessAborted(this.opening, user.signal));
    this.throwIfEnded(user.signal);
    return work(sandbox);
  }

  /** Runs a command once it is this sandbox's turn. */
  async exec(user: SandboxUser, argv: readonly string[], options: ExecOptions): Promise<ExecResult> {
    const signals = [user.signal, options.signal];
    for (const signal of signals) signal?.throwIfAborted();
    try {
      return await withAnySignal([...signals, this.closing.signal], (signal) =>
        this.use({ ...user, signal }, (sandbox) =>
          this.inTurn(signal, user.untimed, () => sandbox.exec(argv, { ...options, signal })),
        ),
      );
    } catch (error) {
      if (error instanceof SetupError) this.failure ??= error;
      throw error;
    }
  }

  /** Ends every command and closes the sandbox, if it was ever opened. It may be called twice. */
  close(): Promise<void> {
    this.closed ??= (async () => {
      this.closing.abort(new Error("The sandbox is closed: its episode has ended."));
      await (await this.opened?.catch(() => undefined))?.close();
    })();
    return this.closed;
  }

  private async open(): Promise<OpenSandbox> {
    const { signal } = this.closing;
    let name: string | undefined;
    try {
      const chosen = await this.supply.choose(this.task);
      name = chosen.name;
      const open = () => {
        this.opened = (async () => chosen.provider.open(this.task, this.supply.limits, signal))();
        return this.opened;
      };
      return await this.inTurn(signal, undefined, () =>
        new Watchdog().guard(new Countdown(OPEN_SECONDS), () => unlessAborted(open(), signal)),
      );
    } catch (cause) {
      signal.throwIfAborted();
      const prefix = name === undefined ? "" : `The sandbox "${name}" could not be opened: `;
      this.failure = new SetupError(prefix + messageOf(cause), { cause });
      throw this.failure;
    }
  }

  /** A sandbox's commands share one turn, so that one which waits for another cannot wait for ever. */
  private async inTurn<T>(
    signal: AbortSignal,
    untimed: SandboxUser["untimed"] = (wait) => wait,
    work: () => Promise<T>,
  ): Promise<T> {
    this.turn ??= { taken: this.supply.busy.take(), users: 0 };
    const { turn } = this;
    turn.users++;
    try {
      await untimed(unlessAborted(turn.taken, signal));
      this.throwIfEnded(signal);
      return await work();
    } finally {
      if (--turn.users === 0) {
        this.turn = undefined;
        turn.taken.then(() => this.supply.busy.give());
      }
    }
  }

  private throwIfEnded(signal: AbortSignal): void {
    signal.throwIfAborted();
    this.closing.signal.throwIfAborted();
  }
}

/** Its fields are private to the language too, so that an episode can still be compared and logged. */
class Handle implements Sandbox {
  readonly #sandbox: EpisodeSandbox;
  readonly #user: SandboxUser;

  constructor(sandbox: EpisodeSandbox, user: SandboxUser) {
    this.#sandbox = sandbox;
    this.#user = user;
  }

  async exec(argv: readonly string[], options: ExecOptions = {}): Promise<ExecResult> {
    checkExec(argv, options);
    return this.#sandbox.exec(this.#user, [...argv], options);
  }

  async readFile(path: string): Promise<string> {
    checkPath("readFile", path);
    return this.#sandbox.use(this.#user, (open) => open.readFile(path));
  }

  async writeFile(path: string, content: string | Uint8Array): Promise<void> {
    checkWrite(path, content);
    return this.#sandbox.use(this.#user, (open) => open.writeFile(path, content));
  }

  async forwardPort(port: number): Promise<number> {
    checkPort(port);
    return this.#sandbox.use(this.#user, (open) => {
      if (open.forwardPort) return open.forwardPort(port);
      throw new SetupError("This kind of sandbox cannot forward a port. Choose another with --sandbox.");
    });
  }
}
