import { existsSync } from "node:fs";
import { basename, dirname, isAbsolute } from "node:path";
import { pluginPathOptions } from "../../../core/src/host.js";
import { type Problem, ProblemsError, Registry, type TrainConfig } from "../../../core/src/index.js";
import { Draft } from "./config/draft.js";
import { readEvals } from "./config/eval-list.js";
import { dropIdleKeys, type Method, methodOf } from "./config/idle-keys.js";
import { type ConfigKey, configKeys, PROJECT_DEFAULTS } from "./config/keys.js";
import { Locator } from "./config/locate.js";
import { checkFlags, checkNames, warnOfDifferences } from "./config/option-checks.js";
import { applyFlags } from "./config/overrides.js";
import { withAbsolutePaths } from "./config/paths.js";
import { readPluginSection } from "./config/plugin-section.js";
import { readSettings } from "./config/settings.js";
import { expandShorthands, type Reading } from "./config/shorthands.js";
import { parseYaml, type Report, type Tree } from "./config/yaml-tree.js";
import { findProject, loadEnvFile, noProjectAdvice, readText } from "./folder.js";
import { idleToolsFile, loadProjectPlugins, overlookedFiles, unportedFiles } from "./plugin-files.js";

const MAX_DEPTH = 64;
/** While one of these is at fault, there is no telling which rows are meant or what they should hold. */
const ROW_KEYS = ["dataset_type", "algorithm.name", "data.train_file", "data.from_traffic", "data.loader"];

/** A project folder, with the command line's flags applied. */
export interface Project {
  readonly dir: string;
  readonly name: string;
  readonly description?: string;
  /** True for a method such as SFT or DPO, which has no episodes of its own. */
  readonly learnsFromRows: boolean;
  /** One for each model. Their paths are absolute. */
  readonly configs: readonly TrainConfig[];
  /** Its plugin files are loaded in this, which one command of core can take over. */
  readonly registry: Registry;
  /** An error of core's, with config keys in place of flags, and the line of the key at fault. */
  locate(error: unknown): unknown;
}

/** How to load a project. */
export interface ProjectSetup {
  /** Makes it the working folder, for the sake of its commands and its plugins' own paths. */
  readonly enter?: boolean;
  readonly onWarning?: (text: string) => void;
}

/** Reads a project, and throws a `ProblemsError` with all that is wrong with its config and plugin files. */
export async function loadProject(
  dir: string,
  flags: object = {},
  setup: ProjectSetup = {},
): Promise<Project> {
  const { project, problems } = await readProject(dir, flags, setup);
  if (!project || problems.length > 0) throw new ProblemsError(problems);
  return project;
}

/** The same, but it leaves out each faulty key and goes on. There is a project if its rows can be checked. */
export async function readProject(
  path: string,
  typed: object,
  { enter = false, onWarning: warn = () => {} }: ProjectSetup,
): Promise<{ project?: Project; problems: Problem[] }> {
  const from = process.cwd();
  const { dir, file } = findProject(path);
  const given = Object.fromEntries(Object.entries(typed).filter(([, value]) => value !== undefined));
  const registry = new Registry();
  const inFile: Problem[] = [];
  const report: Report = (line, text) => void inFile.push({ file, line, text });
  const byLine = () => inFile.toSorted((a, b) => (a.line ?? 0) - (b.line ?? 0));

  const root = await readConfig(file, Number(given.maxJsonDepth) || MAX_DEPTH, report);
  if (!root) {
    const locator = new Locator(file, from, [], new Draft(), given);
    const unported = await unportedFiles(dir, given, registry, {
      learnsFromRows: false,
      playsEpisodes: true,
    });
    // A mistyped switch takes the folder that follows it for its value.
    const ofFlags = existsSync(file) ? [] : checkFlags(given, configKeys(registry)).problems;
    return {
      problems: [...ofFlags, ...[...byLine(), ...unported].map((problem) => locator.problem(problem))],
    };
  }
  await loadEnvFile(dir);

  // The plugin files define more keys, so a first, silent reading finds out which files there are.
  const builtinKeys = configKeys(registry);
  const silent = { report: () => {}, warn: () => {} };
  const first = read(root, builtinKeys, dir, {
    ...silent,
    flags: withAbsolutePaths(given, builtinKeys, from),
  });
  const method = await methodOf(first);
  const named = { ...first.draft.values, ...first.flags };
  if (enter) process.chdir(dir);
  const files = await loadProjectPlugins(registry, dir, named, method);
  const unported = await unportedFiles(dir, named, registry, method);
  if (method.playsEpisodes && files.problems.length === 0) {
    for (const text of [...overlookedFiles(dir, files), ...idleToolsFile(dir, registry)]) warn(text);
  }

  const keys = configKeys(registry);
  const { flags, problems: ofFlags } = checkFlags(withAbsolutePaths(given, keys, from), keys);
  const reading = read(root, keys, dir, { flags, report, warn });
  const { draft, settings } = reading;
  readPluginSection(reading, registry, dir);
  applyFlags(reading, registry);
  dropIdleKeys(reading, method, registry);
  const areNamesKnown = checkNames(reading, method, registry);
  warnOfDifferences(reading);

  const locator = new Locator(file, from, keys, draft, flags);
  const problems = [
    ...ofFlags,
    ...[...byLine(), ...unported, ...files.problems].map((problem) => locator.problem(problem)),
  ];
  const isFaulty = (key: string) => settings.has(key) && settings.get(key)?.value === undefined;
  if (!areNamesKnown || files.problems.length > 0 || ROW_KEYS.some(isFaulty)) return { problems };

  const options = { ...defaultsOf(dir, keys, method), ...draft.values };
  for (const key of Object.keys(pluginPathOptions)) delete options[key];
  const project = {
    dir,
    name: String(options.runName),
    description: options.description as string | undefined,
    learnsFromRows: method.learnsFromRows,
    configs: configsOf({ ...options, ...files.options }),
    registry,
    locate: (error: unknown) => locator.error(error),
  };
  return { project, problems };
}

async function readConfig(file: string, maxDepth: number, report: Report): Promise<Tree | undefined> {
  if (existsSync(file)) return parseYaml(await readText(file), maxDepth, report);
  report(undefined, `There is no such file. ${noProjectAdvice(dirname(file))}`);
  return undefined;
}

/** The options that the file sets, but for the plugins section. */
function read(
  root: Tree,
  keys: readonly ConfigKey[],
  dir: string,
  rest: Pick<Reading, "flags" | "report" | "warn">,
): Reading {
  const reading = { ...rest, settings: readSettings(root, keys, rest.report), draft: new Draft() };
  const { settings, draft } = reading;
  for (const setting of settings.values()) {
    if (setting.key.option) draft.set(setting.key.option, setting.value, setting);
  }
  expandShorthands(reading);
  readEvals(reading, dir);
  Object.assign(draft.values, withAbsolutePaths(draft.values, keys, dir));
  return reading;
}

function defaultsOf(dir: string, keys: readonly ConfigKey[], method: Method): Record<string, unknown> {
  const { nSamples, datasetPath, ...defaults } = PROJECT_DEFAULTS;
  const ofRows = { datasetPath, ...(!method.learnsFromRows && { nSamples }) };
  const all = { ...defaults, runName: basename(dir) || "run", ...(!method.learnsFromTraffic && ofRows) };
  return withAbsolutePaths(all, keys, dir);
}

/** In a list of models, each run's name and folder gains its model's name. */
function configsOf(options: Readonly<Record<string, unknown>>): TrainConfig[] {
  // Without a model there is a problem already, and any name will do for checking the rows.
  const models = [...new Set([options.modelPath ?? "tiny"].flat().map(String))];
  if (models.length === 1) return [{ ...options, modelPath: models[0] } as TrainConfig];
  const labels = models.map((model) => basename(isAbsolute(model) ? model.replace(/\/model$/, "") : model));
  return models.map((modelPath, i) => {
    const label = labels.indexOf(labels[i]) === i ? labels[i] : `${labels[i]}-${i + 1}`;
    const savePath = options.savePath && `${options.savePath}/${label}`;
    return { ...options, modelPath, savePath, runName: `${options.runName}-${label}` } as TrainConfig;
  });
}
