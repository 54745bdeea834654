import { existsSync, readdirSync, statSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { parseEnv } from "node:util";
import { RECORD_FILE, RUNS_FOLDER, utf16Decoder } from "../../../core/src/host.js";
import { InputError, messageOf } from "../../../core/src/index.js";
import { shellPath } from "../shell-path.js";

const CONFIG_FILES = ["config.yml", "config.yaml"];
const PLUGIN_EXTENSIONS = [".ts", ".mts", ".js", ".mjs"];

/** The project that a command's argument means: a folder, or a config file in one. The file may be missing. */
export function findProject(given: string): { dir: string; file: string } {
  const path = resolve(given);
  if (!existsSync(path)) {
    const advice = otherMeaning(resolve(RUNS_FOLDER, given)) ?? "Make a project with: espalier init";
    throw new InputError(`There is no folder ${given}. ${advice}`);
  }
  if (!statSync(path).isDirectory()) {
    if (/\.ya?ml$/i.test(path)) return { dir: dirname(path), file: path };
    throw new InputError(`${given} is a file. Give the project's folder, or its ${CONFIG_FILES[0]}.`);
  }
  const [file, other] = CONFIG_FILES.map((name) => join(path, name)).filter(existsSync);
  if (other) throw new InputError(`${given} has both ${CONFIG_FILES.join(" and ")}. Remove one.`);
  return { dir: path, file: file ?? join(path, CONFIG_FILES[0]) };
}

/** Whether a folder has a config file. */
export function isProject(dir: string): boolean {
  return CONFIG_FILES.some((name) => existsSync(join(dir, name)));
}

/** What to do about a folder that has no config file. */
export function noProjectAdvice(dir: string): string {
  const above = [dirname(dir), dirname(dirname(dir))].find(isProject);
  const advice = above && `Did you mean the project in ${shellPath(above)}?`;
  return otherMeaning(dir) ?? advice ?? "Give a project's folder, or make one with: espalier init";
}

/** Other commands take a run or a model where these take a project. */
function otherMeaning(dir: string): string | undefined {
  const holds = (name: string) => existsSync(join(dir, name));
  if (holds(RECORD_FILE)) {
    const score = holds("model") ? ` Its model is --ckpt ${shellPath(join(dir, "model"))}` : "";
    return `That is a run: give its project's folder instead.${score}`;
  }
  if (!holds("tokenizer.json")) return undefined;
  return `That is a model, so give the project's folder and --ckpt ${shellPath(dir)}`;
}

/** The project's `rewards`, `tools`, `agent` or `algorithm` file, if it has one. */
export function findPluginFile(dir: string, stem: string): string | undefined {
  return PLUGIN_EXTENSIONS.map((extension) => join(dir, stem + extension)).find(existsSync);
}

/** The files that look meant for that one, such as `tool.ts` or `Tools.ts`. */
export function lookalikeFiles(dir: string, stem: string): string[] {
  const pattern = new RegExp(String.raw`^${stem.replace(/s$/, "")}s?\.(m?[jt]s|tsx|ts\.txt)$`, "i");
  return readdirSync(dir)
    .filter((name) => pattern.test(name))
    .sort()
    .map((name) => join(dir, name));
}

/** A file's text. */
export async function readText(path: string): Promise<string> {
  try {
    const bytes = await readFile(path);
    return (utf16Decoder(bytes) ?? new TextDecoder()).decode(bytes);
  } catch (error) {
    throw new InputError(`Cannot read ${path}: ${messageOf(error)}`);
  }
}

/** Adds the variables of the project's `.env` file to the environment, where they are not set already. */
export async function loadEnvFile(dir: string): Promise<void> {
  const path = join(dir, ".env");
  // A Python environment is often a folder of this name.
  if (!statSync(path, { throwIfNoEntry: false })?.isFile()) return;
  for (const [name, value] of Object.entries(parseEnv(await readText(path)))) process.env[name] ??= value;
}
