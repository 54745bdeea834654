import { buildRecord } from "../../../backends/src/engine/build-record.js";
import { nearest, option, text } from "../../../core/src/host.js";
import { InputError } from "../../../core/src/index.js";
import type { CommandDefinition } from "../command.js";
import { formatColumns } from "../format.js";
import { BUILD_ADVICE } from "../installation.js";
import { shellPath } from "../shell-path.js";
import { createProject, type NewProject } from "./init/create-project.js";
import { TEMPLATES } from "./init/templates.js";

/** Someone who came through npx may not have the command on their path. */
const PROGRAM = process.env.npm_command === "exec" ? "npx espalier" : "espalier";

const NAMES = TEMPLATES.map(({ name }) => name);

const options = {
  template: option(text().optional(), {
    value: "NAME",
    help: `One of ${NAMES.join(", ")}`,
    unset: "list them",
  }),
};

/** `espalier init` */
export const definition: CommandDefinition = {
  groups: () => ({ Project: options }),
  argument: { usage: "[dir]", key: "dir", help: "The folder to create the project in (default: this one)" },
  async run({ template: name, dir }: { template?: unknown; dir?: string }, { hooks, print }) {
    // It is most people's first command, and some package managers run no install script.
    if (!buildRecord()) hooks.onWarning?.(BUILD_ADVICE);
    if (name === undefined && dir === undefined) {
      const templates = TEMPLATES.map(({ name, summary }) => ({ name, summary }));
      const table = formatColumns(templates.map(Object.values));
      return print(templates, `${table}\n\nCreate one: ${PROGRAM} init --template NAME my-project`);
    }
    const template = TEMPLATES.find((each) => each.name === name);
    if (!template) throw noTemplate(name, dir);
    const project = await createProject(template, dir || ".", hooks);
    print(project, summary(project));
  },
};

function noTemplate(name: unknown, dir = ""): InputError {
  const problem = name === undefined ? "Name a template with --template." : `There is no template "${name}".`;
  // `espalier init sft` gives the template's name as the folder.
  const meant = nearest(String(name ?? dir), NAMES);
  const advice = meant
    ? `Did you mean: espalier init --template ${meant}`
    : `The templates are: ${NAMES.join(", ")}.`;
  return new InputError(`${problem} ${advice}`);
}

function summary({ template, dir, files }: NewProject): string {
  const steps = formatColumns([
    [`  ${PROGRAM} test`, "# try it, without training"],
    [`  ${PROGRAM} run`, "# train"],
    [`  ${PROGRAM} ui`, "# see what it learned"],
  ]);
  const enter = dir === process.cwd() ? "" : `  cd ${shellPath(dir)}\n`;
  return `Created the ${template} project in ${dir}:\n  ${files.join("  ")}\n\nNext:\n${enter}${steps}`;
}
