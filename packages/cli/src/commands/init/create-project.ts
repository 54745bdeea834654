import { lstatSync, statSync } from "node:fs";
import { basename, join, resolve } from "node:path";
import { errorCode } from "../../../../core/src/host.js";
import { type Hooks, InputError, messageOf } from "../../../../core/src/index.js";
import { findPluginFile } from "../../project/folder.js";
import { PLUGIN_STEMS } from "../../project/plugin-files.js";
import { editorFiles, PROJECT_TSCONFIG, refreshEditorFiles } from "./editor-files.js";
import { createFiles } from "./new-files.js";
import { type Template, templateFiles } from "./templates.js";

/** What `espalier init` made. */
export interface NewProject {
  readonly template: string;
  readonly dir: string;
  readonly files: readonly string[];
  /** The folder's own files that were left in place of the template's. */
  readonly kept: readonly string[];
}

/** Files that a repository may well have, and that a project runs without. With each, what to do about it. */
const DISPENSABLE: Readonly<Record<string, string>> = {
  "README.md": "To read the template's, run init in an empty folder.",
  ".gitignore": "Add runs/ and .env to it.",
  "tsconfig.json": 'For types in an editor, add "extends": "./.espalier/tsconfig.json" to it.',
};

const BAD_PLACE = ["EACCES", "EEXIST", "ENAMETOOLONG", "ENOENT", "ENOTDIR", "EPERM", "EROFS"];

/** Writes a template's project into a folder: all of it or nothing, and never over a file. */
export async function createProject(template: Template, dir: string, hooks: Hooks = {}): Promise<NewProject> {
  const files = await templateFiles(template);
  // npm leaves a file of this name out of a package, so no template can hold one.
  files.set(".gitignore", "runs/\n.env\nnode_modules/\n");
  if (PLUGIN_STEMS.some((stem) => files.has(`${stem}.ts`))) files.set("tsconfig.json", PROJECT_TSCONFIG);
  try {
    if (statSync(dir, { throwIfNoEntry: false })?.isDirectory() === false) {
      throw new InputError(`${dir} is a file. Name a folder for the project.`);
    }
    const exists = (name: string) => lstatSync(join(dir, name), { throwIfNoEntry: false }) !== undefined;
    const kept = [...files.keys()].filter(exists).sort();
    const clashes = kept.filter((name) => !(name in DISPENSABLE));
    if (clashes.length > 0) {
      throw new InputError(
        `${resolve(dir)} already has ${clashes.join(", ")}, so nothing was written. ` +
          `Name a new folder: espalier init --template ${template.name} my-project`,
      );
    }
    const strays = PLUGIN_STEMS.filter((stem) => !files.has(`${stem}.ts`)).flatMap(
      (stem) => findPluginFile(dir, stem) ?? [],
    );
    for (const name of kept) files.delete(name);
    const forEditor = [...editorFiles()].filter(([name]) => !exists(name));
    await createFiles(dir, new Map([...forEditor, ...files]), hooks.signal);
    await refreshEditorFiles(dir);

    for (const name of kept) hooks.onWarning?.(`Your ${name} was left as it is. ${DISPENSABLE[name]}`);
    for (const path of strays) {
      hooks.onWarning?.(`The project will load your ${basename(path)}, which is not part of the template.`);
    }
    return { template: template.name, dir: resolve(dir), files: [...files.keys()].sort(), kept };
  } catch (cause) {
    const code = errorCode(cause);
    if (code === undefined) throw cause;
    const Fault = BAD_PLACE.includes(code) ? InputError : Error;
    throw new Fault(`Cannot create a project in ${dir}, so nothing was written: ${messageOf(cause)}`, {
      cause,
    });
  }
}
