import type { RunEpisodesOptions } from "../episodes/index.js";
import { count, option, positive, text, texts, toggle } from "./define.js";
import { append } from "./describe.js";
import type { OptionsOutput } from "./parse.js";

const MIB = 2 ** 20;

/** Which tools an agent is offered, and the limits on a call. */
export const toolOptions = {
  tool: option(texts(), {
    value: "NAME",
    help: "A tool for rows that name none",
    unset: "all in your files",
    repeat: append,
  }),
  toolTimeout: option(positive.default(60), {
    value: "SECONDS",
    help: "The time limit of one call to a tool",
  }),
  maxToolResponse: option(count().default(MIB), {
    value: "BYTES",
    help: "The most of a tool's result that the model is shown",
    unset: "1 MiB",
  }),
};

/** `SandboxLimits`, as `runEpisodes` takes them. */
export const sandboxLimitOptions = {
  network: toggle(),
  // Below a tool's own limit, so that the model is told what the command printed until then.
  timeoutSeconds: positive.default(30),
  memoryBytes: count().default(1024 * MIB),
  processes: count().default(256),
  outputBytes: count().default(MIB),
};

/** Where untrusted code runs, and what it may use. */
export const sandboxOptions = {
  sandbox: option(text().optional(), {
    value: "NAME",
    help: "The kind of sandbox",
    unset: "the best usable one that suits the rows",
  }),
  sandboxNetwork: option(sandboxLimitOptions.network, { help: "Let sandboxes reach the network" }),
  sandboxTimeout: option(sandboxLimitOptions.timeoutSeconds, {
    value: "SECONDS",
    help: "The time limit of a command that sets none",
  }),
  sandboxMemoryMib: option(count().default(sandboxLimitOptions.memoryBytes.parse(undefined) / MIB), {
    value: "MIB",
    help: "The most memory of one sandbox",
  }),
  sandboxProcesses: option(sandboxLimitOptions.processes, {
    value: "N",
    help: "The most processes in one sandbox",
  }),
  sandboxOutputBytes: option(sandboxLimitOptions.outputBytes, {
    value: "BYTES",
    help: "The most that a command may print, or a file that is read may hold",
    unset: "1 MiB",
  }),
  sandboxConcurrency: option(count().optional(), {
    value: "N",
    help: "The most sandboxes that run commands at once; waiting counts toward no time limit",
    unset: "one for each core",
    mayChange: true,
  }),
};

/** These flags, as `runEpisodes` takes them. */
export function toolSettingsOf(
  flags: OptionsOutput<typeof toolOptions & typeof sandboxOptions>,
): RunEpisodesOptions {
  return {
    tools: flags.tool,
    toolTimeoutSeconds: flags.toolTimeout,
    maxToolResponse: flags.maxToolResponse,
    sandbox: flags.sandbox,
    sandboxConcurrency: flags.sandboxConcurrency,
    sandboxLimits: {
      network: flags.sandboxNetwork,
      timeoutSeconds: flags.sandboxTimeout,
      memoryBytes: flags.sandboxMemoryMib * MIB,
      processes: flags.sandboxProcesses,
      outputBytes: flags.sandboxOutputBytes,
    },
  };
}
