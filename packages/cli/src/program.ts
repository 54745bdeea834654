import { createRequire } from "node:module";
import { Command } from "commander";
import type { Shell } from "./command.js";

/** Each command's summary, and its module. Only the command in use is loaded, so that help is quick. */
export const commands = {
  init: { summary: "Create a project folder from a template", load: () => import("./commands/init.js") },
  test: {
    summary: "Play a few episodes of a project, without training",
    load: () => import("./commands/test.js"),
  },
  run: { summary: "Train a project folder", load: () => import("./commands/run.js") },
  status: { summary: "List the runs, or describe one", load: () => import("./commands/status.js") },
  stop: { summary: "Have a run save and exit", load: () => import("./commands/stop.js") },
  export: {
    summary: "Write a run's model to a folder, or push it to the Hub",
    load: () => import("./commands/export.js"),
  },
  download: { summary: "The same as export", load: () => import("./commands/export.js") },
  ui: { summary: "Open the dashboard of some runs", load: () => import("./commands/ui.js") },
  data: {
    summary: "Show the tasks of a data file as they are read",
    load: () => import("./commands/data.js"),
  },
  train: {
    summary: "Train a model on an agent's episodes, or on rows of data",
    load: () => import("./commands/train.js"),
  },
  eval: {
    summary: "Run an agent and its rewards without training",
    load: () => import("./commands/eval.js"),
  },
  serve: {
    summary: "Serve a model through an OpenAI-compatible API",
    load: () => import("./commands/serve.js"),
  },
  versions: {
    summary: "List the versions that a server has learned, or roll back",
    load: () => import("./commands/versions.js"),
  },
  traffic: {
    summary: "Describe recorded traffic, or show or delete an episode",
    load: () => import("./commands/traffic.js"),
  },
  login: {
    summary: "Save a Hub token, or a remote backend's address and key, in a profile",
    load: () => import("./commands/login.js"),
  },
  logout: { summary: "Remove a profile, or a part of it", load: () => import("./commands/logout.js") },
  orgs: { summary: "List the profiles, or switch to one", load: () => import("./commands/orgs.js") },
  plugins: { summary: "List the registered plugins", load: () => import("./commands/plugins.js") },
  check: {
    summary: "Report the hardware and tools found, or whether a model is supported and fits",
    load: () => import("./commands/check.js"),
  },
  build: {
    summary: "Compile the engine, if the install did not or the machine has changed",
    load: () => import("./commands/build.js"),
  },
};

/** The command line, with the flags of the command that `args` names. */
export async function buildProgram(args: readonly string[], shell: Shell): Promise<Command> {
  const { version } = createRequire(import.meta.url)("espalier-rl/package.json");
  // What follows the sign in an unknown flag, such as `--token=`, may be a secret.
  const shown = (error: string) => error.replace(/^(error: unknown option '[^=']*)=.*'/, "$1'").trimEnd();
  const program = new Command("espalier")
    .description("Reinforcement learning for language-model agents")
    .version(version)
    .configureOutput({ outputError: (text) => shell.terminal.say(shown(text)) })
    .exitOverride();
  const named = args.find((arg) => !arg.startsWith("-") && arg !== "help");
  for (const [name, { summary, load }] of Object.entries(commands)) {
    const command = program.command(name).description(summary);
    if (name !== named) continue;
    const [{ attach }, { definition }] = await Promise.all([import("./command.js"), load()]);
    attach(command, definition, shell, args);
  }
  return program;
}
