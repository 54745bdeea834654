import { type Command, InvalidArgumentError, Option } from "commander";
import {
  describeOptions,
  keyOfFlag,
  type OptionDescription,
  type OptionGroups,
  pluginPathOptions,
  RepeatedFlag,
} from "../../core/src/host.js";
import type { Hooks } from "../../core/src/index.js";
// Registers the built-in plugins.
import "../../index.js";
import type { Interruption } from "./interruption.js";
import { ProgressView } from "./progress.js";
import type { Terminal } from "./terminal.js";

/** A command's ties to the process around it. */
export interface Shell {
  readonly terminal: Terminal;
  readonly interruption: Interruption;
}

/** What a running command is given beside its options. */
export interface CommandContext {
  readonly hooks: Hooks & { readonly signal: AbortSignal };
  /** Whether `--verbose` was given. */
  readonly verbose: boolean;
  /** Whether `--json` was given. */
  readonly json: boolean;
  /** Prints a line to stderr. */
  say(text: string): void;
  /** Prints the result: `value` under `--json`, and `text` otherwise. */
  print(value: unknown, text: string): void;
}

/** One command of the CLI. */
export interface CommandDefinition {
  groups(): OptionGroups;
  /** Its one argument, such as `[dir]` or `<run>`, and the key of `config` that takes it. */
  readonly argument?: { readonly usage: string; readonly key: string; readonly help: string };
  /** If it has no argument, what to tell someone who gives one. */
  readonly noArgument?: string;
  /** True if a plugin in a file that a flag names can give it more flags; `always` if it finds files itself. */
  readonly takesPluginFlags?: boolean | "always";
  /** What to tell the user at the first Ctrl-C. */
  readonly stopNotice?: string;
  /** True if it runs until it is told to stop, so that SIGTERM is its usual end. */
  readonly isService?: boolean;
  /** `config` is as the user typed it. The function in core that takes it also checks it. */
  run(config: never, context: CommandContext): Promise<void>;
}

/** The flags that every command takes. They change what is printed, and nothing else. */
export const outputFlags = {
  "--json": "Print the result as one JSON value",
  "--verbose": "Show more detail, and an error's stack and causes",
};

const FILE_FLAGS = describeOptions(pluginPathOptions).flatMap(({ flags }) => flags);

/** Gives a command its flags and its action. */
export function attach(
  command: Command,
  definition: CommandDefinition,
  shell: Shell,
  args: readonly string[],
): void {
  const config: Record<string, unknown> = {};
  const groups = definition.groups();
  for (const [title, shape] of Object.entries(groups)) {
    command.optionsGroup(`${title}:`);
    for (const option of describeOptions(shape)) addFlags(command, option, config);
  }
  command.optionsGroup("General:").helpOption("-h, --help", "Show this help");
  for (const [flag, help] of Object.entries(outputFlags)) command.option(flag, help);
  const flags = new Set(args.flatMap((arg) => /^--[a-z][a-z\d+-]*(?==|$)/.exec(arg)?.[0] ?? []));
  const { takesPluginFlags } = definition;
  if (takesPluginFlags === "always" || (takesPluginFlags && FILE_FLAGS.some((flag) => flags.has(flag)))) {
    passOnUnknownFlags(command, groups, definition.argument, flags, config);
  }

  const { argument } = definition;
  if (argument) command.argument(argument.usage, argument.help, (text) => (config[argument.key] = text));
  if (definition.noArgument) command.allowExcessArguments();

  command.action(async () => {
    // The argument is not shown, since it may be a key that lost its flag.
    if (definition.noArgument && command.args.length > 0) {
      command.error(`error: ${command.name()} takes only flags. ${definition.noArgument}`);
    }
    const { json = false, verbose = false } = command.opts<{ json?: boolean; verbose?: boolean }>();
    const { terminal, interruption } = shell;
    const view = new ProgressView(terminal);
    terminal.guardStreams({ json });
    await definition.run(config as never, {
      hooks: {
        signal: interruption.listen(definition.stopNotice ?? "Stopping.", definition.isService),
        onProgress: (event) => view.show(event),
        onWarning: (text) => terminal.warn(text),
      },
      verbose,
      json,
      say: (text) => terminal.say(text),
      print: (value, text) => (json ? terminal.json(value) : terminal.result(text)),
    });
  });
}

/**
 * Only core loads the user's files, so only it knows their plugins' flags. So any unknown flag
 * goes into `config` as text, and core refuses it there if no plugin has it.
 */
function passOnUnknownFlags(
  command: Command,
  groups: OptionGroups,
  argument: CommandDefinition["argument"],
  flags: ReadonlySet<string>,
  config: Record<string, unknown>,
): void {
  const known = new Set([...command.options.map(({ long }) => long), "--help", "--version"]);
  const options = Object.values(groups).flatMap((shape) => describeOptions(shape));
  for (const flag of flags) {
    const key = keyOfFlag(flag);
    if (known.has(flag) || key === argument?.key || flag.startsWith("--no-")) continue;
    const meant = options.find((option) => option.key === key)?.flags[0];
    command.addOption(new Option(`${flag} [X]`).hideHelp());
    const uses = new RepeatedFlag();
    command.on(`option:${flag.slice(2)}`, (text: string | null) => {
      // `--learning-rate` would otherwise pass for the key of `--lr`.
      if (meant) command.error(`error: unknown option '${flag}'\n(Did you mean ${meant}?)`);
      uses.push(text ?? true);
      config[key] = uses;
    });
  }
}

/** Each use of a flag updates `config` in turn, so a repeated one takes its last value. */
function addFlags(command: Command, option: OptionDescription, config: Record<string, unknown>): void {
  const notes = [
    option.required && "required",
    option.repeatable && "repeatable",
    option.fallback !== undefined && `default: ${option.fallback}`,
  ].filter(Boolean);
  const help = notes.length > 0 ? `${option.help} (${notes.join("; ")})` : option.help;
  for (const flag of option.flags) {
    const usage = option.value ? `${flag} <${option.value}>` : flag;
    const parse = (text: string) => {
      // Commander would take the next flag for the value of one that lacks its own.
      if (text && command.options.some(({ long }) => long === text)) {
        throw new InvalidArgumentError(`Give ${flag} a value.`);
      }
      config[option.key] = option.read(text, config[option.key]);
      return text;
    };
    const description = flag === option.flags[0] ? help : `The same as ${option.flags[0]}`;
    command.addOption(new Option(usage, description).argParser(parse));
  }
  if (option.negation) {
    const turnOff = () => (config[option.key] = false);
    command.addOption(new Option(option.negation, `Turn ${option.flags[0]} off`).argParser(turnOff));
  }
}
