import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { inject } from "tsyringe";
import { z } from "zod";
import {
  type Agent,
  type AgentContext,
  type AgentTrajectoryTurn,
  agent,
  PluginOptions,
  SetupError,
  type Task,
} from "../../../core/src/index.js";
import { processSlots } from "./process-limit.js";
import { checkCommand, type Exit, runProgram } from "./program.js";
import { readReport, reportedTurns } from "./report.js";
import { programEnvironment } from "./variables.js";

const options = z.object({
  command: z
    .string()
    .trim()
    .min(1)
    .describe("A shell command to run as the agent, on the host, once per episode")
    .meta({ flag: "agent-command", value: "CMD", selects: true }),
  processes: z.int().min(1).optional().describe("The most copies of --agent-command at once").meta({
    flag: "agent-processes",
    value: "N",
    mayChange: true,
    unset: "one per 2 GiB of memory, up to 8 per core",
  }),
});

declare module "../../../core/src/index.js" {
  interface PluginConfig {
    /** A shell command to run as the agent, on the host, once per episode. */
    agentCommand?: string;
    /** The most copies of `agentCommand` at once. */
    agentProcesses?: number;
  }
}

/** The shell's statuses for a program that it cannot find or cannot execute. */
const NOT_RUNNABLE: readonly Exit["status"][] = [126, 127];

/** Plays an episode with any program that speaks OpenAI's API. */
@agent("command", { options, description: "Runs a program per episode, with the task as JSON on stdin" })
export class CommandAgent implements Agent {
  private playing?: Promise<unknown>;

  constructor(@inject(PluginOptions) private readonly settings: z.output<typeof options>) {}

  checkTasks(): Promise<void> {
    return checkCommand(this.settings.command);
  }

  async run(task: Task, ctx: AgentContext): Promise<AgentTrajectoryTurn[]> {
    if (ctx.tools.definitions.length > 0) {
      ctx.warn("The tools in use do not reach --agent-command. The program must offer and run its own.");
    }
    const slots = processSlots(this.settings.processes);
    await ctx.untimed(slots.take());
    const playing = this.play(task, ctx).finally(() => slots.give());
    this.playing = playing;
    return playing;
  }

  /** After a time-out or Ctrl-C nothing waits for `run`, which is still ending the program. */
  async dispose(): Promise<void> {
    await Promise.allSettled([this.playing]);
  }

  private async play(task: Task, ctx: AgentContext): Promise<AgentTrajectoryTurn[]> {
    ctx.signal.throwIfAborted();
    const folder = await mkdtemp(join(tmpdir(), "espalier-agent-"));
    try {
      const reportFile = join(folder, "report.json");
      const { status, stderrTail } = await runProgram({
        command: this.settings.command,
        env: programEnvironment(ctx, reportFile),
        stdin: `${JSON.stringify(task)}\n`,
        secret: ctx.apiKey,
        signal: ctx.signal,
      });
      const said = quoted(stderrTail);
      if (status !== 0) {
        const Fault = NOT_RUNNABLE.includes(status) ? SetupError : Error;
        throw new Fault(`the program ended with status ${status}.${said}`);
      }
      const calls = ctx.turns();
      if (calls.length === 0) {
        throw new SetupError(`the program ended without a reply from the model at OPENAI_BASE_URL.${said}`);
      }
      return reportedTurns(calls, await readReport(reportFile));
    } finally {
      await rm(folder, { recursive: true, force: true });
    }
  }
}

/** An error is shown by its first lines, and a traceback has its point near the end, so that comes first. */
function quoted(stderr: string): string {
  const lines = stderr.split("\n");
  if (lines.length === 1) return stderr && ` It said: ${stderr}`;
  const point = lines.filter((line) => /^[\w.]*(Error|Exception)\b/.test(line)).at(-1) ?? lines.at(-1);
  return ` It said: ${point}\nIts stderr ends:\n${stderr}`;
}
