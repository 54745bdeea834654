import { basename, dirname, resolve } from "node:path";
import { option, toggle } from "../../../core/src/host.js";
import { InputError, launchOf, ProblemsError } from "../../../core/src/index.js";
import type { CommandContext, CommandDefinition } from "../command.js";
import { problemsOf } from "../errors.js";
import { counted } from "../format.js";
import { checkProject, type ProjectCheck } from "../project/check.js";
import { projectOptionGroups } from "../project/config/keys.js";
import { findProject } from "../project/folder.js";
import { readProject } from "../project/load.js";
import { shellPath } from "../shell-path.js";
import { refreshEditorFiles } from "./init/editor-files.js";
import { Background, type Detached, detach } from "./run/detach.js";
import { type ModelRun, runModels } from "./run/model-runs.js";
import { trainSummary } from "./train.js";

const runOptions = {
  check: option(toggle(), { help: "Only check the config, the rows and the names in them" }),
  detach: option(toggle(), { help: "Once training has started, leave it running in the background" }),
};

type Hooks = CommandContext["hooks"];

/** `espalier run` */
export const definition: CommandDefinition = {
  groups: () => ({ Run: runOptions, ...projectOptionGroups() }),
  argument: { usage: "[dir]", key: "dir", help: "The project folder, or a config file in it (default: .)" },
  takesPluginFlags: "always",
  stopNotice: "Stopping, and saving the last whole step.",
  async run(config: { dir?: string; check?: boolean; detach?: boolean }, context) {
    const { dir = ".", check, detach: isDetached, ...flags } = config;
    if (check) return runCheck(dir, flags, context);
    const background = Background.claim();
    if (isDetached && !background) {
      if (launchOf()) throw new InputError("mpirun or srun would end a detached run. Leave out --detach.");
      const outcome = await detach(findProject(dir).dir, context.hooks);
      return Array.isArray(outcome) ? printRuns(outcome, context) : printDetached(outcome, context);
    }
    const work = (hooks: Hooks) => runProject(dir, flags, hooks);
    if (!background) return printRuns(await work(context.hooks), context);
    // --json was for the caller. The log is for people.
    printRuns(await background.report(context.hooks, work), { print: (_, text) => context.say(text) });
  },
};

async function enter(dir: string, flags: object, { onWarning }: Hooks) {
  const found = findProject(dir);
  await refreshEditorFiles(found.dir, found.file);
  return readProject(dir, flags, { enter: true, onWarning });
}

async function runProject(dir: string, flags: object, hooks: Hooks): Promise<ModelRun[]> {
  const read = await enter(dir, flags, hooks);
  // Training checks the rows itself, so a sound project's are read only once.
  if (read.project && read.problems.length === 0) return runModels(read.project, hooks);
  throw new ProblemsError((await checkProject(read, hooks)).problems);
}

async function runCheck(
  dir: string,
  flags: object,
  { hooks, json, print, say }: CommandContext,
): Promise<void> {
  const warnings: string[] = [];
  const onWarning = (text: string) => {
    warnings.push(text);
    hooks.onWarning?.(text);
  };
  const read = await enter(dir, flags, { ...hooks, onWarning }).catch((error) => {
    if (!(error instanceof InputError)) throw error;
    return { project: undefined, problems: problemsOf(error) };
  });
  const found = await checkProject(read, { ...hooks, onWarning });
  const models = read.project?.configs.map(({ modelPath }) => modelPath) ?? [];
  const ok = found.problems.length === 0;
  for (const note of found.notes) say(`note: ${note}`);
  if (ok || json) print({ ok, ...found, models, warnings }, checkSummary(found, models));
  if (!ok) throw new ProblemsError(found.problems);
}

function checkSummary({ rows, totalSteps }: ProjectCheck, models: readonly string[]): string {
  const facts = [
    rows && counted(rows, "row"),
    totalSteps && counted(totalSteps, "step"),
    `for ${models.join(", ")}`,
  ];
  return `No problems: ${facts.filter(Boolean).join(", ")}.`;
}

function printRuns(runs: readonly ModelRun[], { print }: Pick<CommandContext, "print">): void {
  const summary = (run: ModelRun) => (run.state === "failed" ? `Failed. ${run.error}` : trainSummary(run));
  const last = runs[runs.length - 1];
  const text =
    runs.length > 1 ? runs.map((run) => `${run.model}: ${summary(run)}`).join("\n") : summary(last);
  print({ ...last, runs }, text);
  const failed = runs.filter(({ state }) => state === "failed").map(({ model }) => model);
  if (failed.length > 0) throw new Error(`Training failed for ${failed.join(", ")}.`);
}

function printDetached({ runPath, logPath, pid }: Detached, { print }: CommandContext): void {
  const name = basename(runPath);
  const run = dirname(runPath) === resolve("runs") ? name : shellPath(runPath);
  const lines = [
    `Started ${name} in the background.`,
    `  espalier status ${run}`,
    `  tail -f ${shellPath(logPath)}`,
    `  espalier stop ${run}`,
  ];
  print({ state: "running", name, runPath, logPath, pid }, lines.join("\n"));
}
