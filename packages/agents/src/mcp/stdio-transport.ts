import type { ChildProcess } from "node:child_process";
import { setTimeout as sleep } from "node:timers/promises";
import { getDefaultEnvironment } from "@modelcontextprotocol/sdk/client/stdio.js";
import { deserializeMessage, serializeMessage } from "@modelcontextprotocol/sdk/shared/stdio.js";
import type { Transport } from "@modelcontextprotocol/sdk/shared/transport.js";
import type { JSONRPCMessage } from "@modelcontextprotocol/sdk/types.js";
import { execa } from "execa";
import { requireSpareDescriptors } from "../processes/spare-descriptors.js";
import { groupsUnder, signalGroups, supervised } from "../processes/tree.js";
import { MAX_MESSAGE_BYTES, NoAnswer } from "./no-answer.js";
import type { Secrets } from "./secrets.js";
import type { Program } from "./servers.js";

const GRACE_MILLISECONDS = 1000;
const KEPT_LOG_CHARACTERS = 16_384;
const SHOWN_LOG_CHARACTERS = 1000;

/** MCP over a child's stdio. The SDK's own transport ends only the child, which is often just `npx`. */
export class StdioTransport implements Transport {
  onclose?: () => void;
  onmessage?: (message: JSONRPCMessage) => void;
  private child?: ChildProcess;
  /** A process that the server started is remembered, since it cannot be traced once the server has gone. */
  private readonly groups = new Set<number>();
  private ended?: Promise<void>;
  private ending?: string;
  private log = "";
  private line = "";

  constructor(
    private readonly program: Program,
    private readonly secrets: Secrets,
  ) {}

  async start(): Promise<void> {
    const { argv, env, cwd } = this.program;
    requireSpareDescriptors();
    const child = execa(...supervised(argv), {
      cwd,
      env: { ...getDefaultEnvironment(), ...env },
      extendEnv: false,
      // Its own group can be ended as one, and does not get the Ctrl-C after which a run still saves.
      detached: true,
      stdio: ["pipe", "pipe", "pipe", "pipe"],
      buffer: false,
      reject: false,
    });
    this.child = child as unknown as ChildProcess;
    if (child.pid === undefined)
      throw new NoAnswer(`no process could be made (${(await child).code})`, false);
    child.stdout.setEncoding("utf8").on("data", (text: string) => this.read(text));
    child.stderr.setEncoding("utf8").on("data", (text: string) => this.note(text));
    child.once("exit", (code, signal) => {
      this.ending ??= signal ? `it was ended by ${signal}` : `it exited with status ${code}`;
      signalGroups(this.findGroups(), "SIGTERM");
    });
    this.ended = this.untilEnded(this.child);
  }

  send(message: JSONRPCMessage): Promise<void> {
    return new Promise((resolve, reject) => {
      const refuse = async () => {
        await this.close();
        reject(new NoAnswer(this.explain(), false));
      };
      if (this.ending || !this.child?.stdin) return void refuse();
      // A line that was not written whole cannot have been acted on.
      this.child.stdin.write(serializeMessage(message), (error) => (error ? refuse() : resolve()));
    });
  }

  /** Closes its input, then terminates it, then kills it, as the specification says. */
  async close(): Promise<void> {
    this.findGroups();
    this.child?.stdin?.end();
    const timers = (["SIGTERM", "SIGKILL"] as const).map((signal, index) =>
      setTimeout(() => signalGroups(this.findGroups(), signal), (index + 1) * GRACE_MILLISECONDS),
    );
    await this.ended;
    timers.forEach(clearTimeout);
  }

  /** Why it gives no answer, with the last that it printed. */
  explain(reason = this.ending ?? "it closed its input"): string {
    // Keys are hidden first, since the cut could leave half of one.
    const log = this.secrets.hide(this.log).trim().slice(-SHOWN_LOG_CHARACTERS);
    return log ? `${reason}. It printed:\n${log}` : reason;
  }

  private async untilEnded(child: ChildProcess): Promise<void> {
    await new Promise((resolve) => child.once("exit", resolve));
    // Its last words may still be in the pipes, which its children can hold open.
    const outputs = [child.stdout, child.stderr].filter((stream) => stream && !stream.closed);
    const drained = outputs.map((stream) => new Promise((resolve) => stream?.once("close", resolve)));
    await Promise.race([Promise.all(drained), sleep(GRACE_MILLISECONDS, undefined, { ref: false })]);
    signalGroups(this.findGroups(), "SIGKILL");
    for (const stream of child.stdio) stream?.destroy();
    this.child = undefined;
    this.onclose?.();
  }

  private findGroups(): number[] {
    if (!this.child?.pid) return [];
    for (const group of groupsUnder(this.child.pid)) this.groups.add(group);
    return [...this.groups];
  }

  private read(text: string): void {
    const lines = text.split("\n");
    lines[0] = this.line + lines[0];
    this.line = lines.pop() ?? "";
    for (const line of lines) {
      try {
        this.onmessage?.(deserializeMessage(line));
      } catch {
        // Servers do print banners on stdout, though they must not.
        this.note(`${line}\n`);
      }
    }
    if (this.line.length > MAX_MESSAGE_BYTES) {
      this.line = "";
      this.ending ??= `it sent a line of more than ${MAX_MESSAGE_BYTES / 2 ** 20} MiB`;
      signalGroups(this.findGroups(), "SIGKILL");
    }
  }

  private note(text: string): void {
    this.log = (this.log + text).slice(-KEPT_LOG_CHARACTERS);
  }
}
