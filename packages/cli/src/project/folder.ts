import { existsSync, readdirSync, statSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { parseEnv } from "node:util";
import { utf16Decoder } from "../../../core/src/host.js";
import { InputError, messageOf } from "../../../core/src/index.js";

const CONFIG_FILES = ["config.yml", "config.yaml"];
const PLUGIN_EXTENSIONS = [".ts", ".mts", ".js", ".mjs"];

/** The project that a command's argument means: a folder, or a config file in one. The file may be missing. */
export function findProject(given: string): { dir: string; file: string } {
  const path = resolve(given);
  if (!existsSync(path))
    throw new InputError(`There is no folder ${given}. Make a project with: espalier init`);
  if (!statSync(path).isDirectory()) {
    if (/\.ya?ml$/i.test(path)) return { dir: dirname(path), file: path };
    throw new InputError(`${given} is a file. Give the project's folder, or its ${CONFIG_FILES[0]}.`);
  }
  const [file, other] = CONFIG_FILES.map((name) => join(path, name)).filter(existsSync);
  if (other) throw new InputError(`${given} has both ${CONFIG_FILES.join(" and ")}. Remove one.`);
  return { dir: path, file: file ?? join(path, CONFIG_FILES[0]) };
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
