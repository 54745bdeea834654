import { basename, parse } from "node:path";
import { hasValue } from "../../../core/src/host.js";
import { InputError, type PluginKind, type Problem, type Registry } from "../../../core/src/index.js";
import type { Method } from "./config/idle-keys.js";
import { findPluginFile, lookalikeFiles } from "./folder.js";
import { portingAdvice } from "./python-files.js";

/** The files that need not be named, with the kind that each may default-export and the option for that. */
const OWN_FILES: readonly { stem: string; kind?: PluginKind; option?: string }[] = [
  { stem: "tools" },
  { stem: "algorithm" },
  { stem: "agent", kind: "agent", option: "agentFn" },
  { stem: "rewards", kind: "reward", option: "rewardFnPath" },
];
/** Their names, less the extension. */
export const PLUGIN_STEMS = OWN_FILES.map(({ stem }) => stem);
const NAMED_FILES = { agentFn: "agent", rewardFnPath: "reward", datasetLoaderFn: "datasetLoader" } as const;

/** What came of loading a project's plugin files. */
export interface PluginFiles {
  /** The options that name them, less any file that failed to load. */
  readonly options: Record<string, unknown>;
  readonly problems: Problem[];
}

/** Loads the project's own plugin files, and those that `given` names. */
export async function loadProjectPlugins(
  registry: Registry,
  dir: string,
  given: Readonly<Record<string, unknown>>,
  { playsEpisodes }: Method,
): Promise<PluginFiles> {
  const plugin: string[] = [];
  const options: Record<string, unknown> = { plugin };
  const problems: Problem[] = [];
  const load = (path: string, kind?: PluginKind) =>
    registry.loadFile(path, kind).catch((error) => {
      if (!(error instanceof InputError)) throw error;
      problems.push({ text: error.message });
      return undefined;
    });

  for (const path of [given.plugin ?? []].flat().map(String)) if (await load(path)) plugin.push(path);
  for (const { stem, kind, option } of OWN_FILES) {
    const path = findPluginFile(dir, stem);
    if (path === undefined || (option && given[option] !== undefined)) continue;
    const found = await load(path);
    if (!found) continue;
    // agent.ts may hold only an environment.
    const holdsOthers = found.length > 0 && found.every((each) => each.kind !== kind);
    const isOfKind = holdsOthers ? await registry.loadFile(path, kind).catch(() => false) : true;
    if (!option || !playsEpisodes || !isOfKind) plugin.push(path);
    else if (await load(path, kind)) options[option] = path;
  }
  for (const [option, kind] of Object.entries(NAMED_FILES)) {
    const path = given[option];
    if (typeof path === "string" && (await load(path, kind))) options[option] = path;
  }
  return { options, problems };
}

/** A warning for each file that looks as if it loads by itself, and does not. */
export function overlookedFiles(dir: string, { options }: PluginFiles): string[] {
  const loaded = Object.values(options).flat();
  return OWN_FILES.flatMap(({ stem }) => {
    const own = findPluginFile(dir, stem);
    const idle = lookalikeFiles(dir, stem).filter((path) => path !== own && !loaded.includes(path));
    return idle.flatMap((path) => {
      const [name, list] = [basename(path), "list it under plugin_files"];
      if (!own) return `${name} does not load by itself. Rename it ${stem}.ts, or ${list}.`;
      // Another name, such as tool.ts, may well be a module that the project's own file imports.
      if (parse(path).name !== stem) return [];
      return `${name} does not load, since ${basename(own)} does. Remove one, or ${list}.`;
    });
  });
}

/** A warning if `tools.ts` declares no tool, and no agent of the user's could be calling its functions. */
export function idleToolsFile(dir: string, registry: Registry): string[] {
  const path = findPluginFile(dir, "tools");
  const kinds = ["tool", "agent", "environment"] as const;
  if (!path || kinds.some((kind) => registry.list(kind).some(({ source }) => source === "file"))) return [];
  return [
    `${basename(path)} gives the model no tool. Put @tool("name", { description, parameters }) on a class.`,
  ];
}

/** How to port each Python file that the run would miss. */
export async function unportedFiles(
  dir: string,
  given: Readonly<Record<string, unknown>>,
  registry: Registry,
  { hasTeacher, playsEpisodes }: Method,
): Promise<Problem[]> {
  if (!playsEpisodes) return [];
  const lacks = (kind: "reward" | "tool") =>
    !hasValue(given[kind]) && registry.list(kind).every(({ source }) => source !== "file");
  const advice = [
    !hasTeacher && lacks("reward") ? await portingAdvice(dir, "reward") : undefined,
    lacks("tool") ? await portingAdvice(dir, "tool") : undefined,
  ];
  return advice.filter((problem) => problem !== undefined);
}
