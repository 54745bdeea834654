import { readFile } from "node:fs/promises";
import type { OptionsForPlugins } from "../commands/command-model.js";
import { loadPluginFiles } from "../commands/plugin-files.js";
import type { Task } from "../contracts/plugins.js";
import { episodeFlags, pluginPathOptions, trainOptions } from "../options/commands.js";
import type { OptionShape } from "../options/define.js";
import { parseKnownOptions } from "../options/parse.js";
import type { Registry } from "../registry/index.js";
import { hasValue } from "../registry/selection.js";
import type { Checking } from "./checking.js";
import { readRows } from "./read-rows.js";

/** Without these, the wrong plugins would be checked. */
const CHOOSING_KEYS = [...Object.keys(pluginPathOptions), "algo", "agent", "reward", "tool", "plugins"];

/** A command's options, or else how many rows were checked without them. */
export type CheckedOptions<Options> = { readonly options: Options } | { options?: undefined; rows: number };

/**
 * Loads the plugin files and parses the options. A bad value is a problem, and its default stands in for it.
 * If the command cannot be made out at all, the rows are checked as far as they can be.
 */
export async function checkOptions<Options extends OptionsForPlugins>(
  checking: Checking,
  shape: OptionShape,
  config: object,
  parse: (config: never, registry: Registry) => Options,
): Promise<CheckedOptions<Options>> {
  const { model, problems } = checking;
  parseKnownOptions({}, config);
  const good: Record<string, unknown> = { ...config };
  let isUsable = true;
  for (const [key, schema] of Object.entries(shape)) {
    if (await problems.attempt(() => parseKnownOptions({ [key]: schema }, config))) continue;
    delete good[key];
    isUsable &&= schema.safeParse(undefined).success && !CHOOSING_KEYS.includes(key);
  }
  const broken: string[] = [];
  await loadPluginFiles(model.registry, parseKnownOptions(pluginPathOptions, good), (error, path) => {
    problems.addError(error);
    broken.push(path);
  });
  if (isUsable && broken.length === 0) {
    const options = await problems.attempt(() => model.configure(parse(good as never, model.registry)));
    if (options) return { options };
  }
  checking.notes.push(
    "The rewards, tools and algorithm see the rows only once the options and files are right.",
  );
  return { rows: await checkRowsAlone(checking, good, broken) };
}

/** Finds the rows that are malformed, or that name what no file could have. */
async function checkRowsAlone(
  checking: Checking,
  config: Record<string, unknown>,
  broken: readonly string[],
) {
  const { problems, model } = checking;
  const { datasetPath, split, maxRowBytes, maxJsonDepth, reward, tool } = trainOptions;
  const options = parseKnownOptions({ datasetPath, split, maxRowBytes, maxJsonDepth, reward, tool }, config);
  const { datasetPath: path } = options;
  if (path === undefined) return 0;
  const texts = await Promise.all(broken.map((path) => readFile(path, "utf8").catch(() => undefined)));
  const mayBeInBroken = (name: string) =>
    texts.some((text, index) => text === undefined || text.includes(name) || broken[index].includes(name));
  const mayHaveSource =
    model.registry.implied("toolSource").length > 0 ||
    episodeFlags(model.registry).some(
      ({ key, plugin }) =>
        plugin.kind === "toolSource" && (hasValue(config[key]) || plugin.name in Object(config.plugins)),
    );
  const verdicts = new Map<string, unknown>();
  const checkNames = (kind: "reward" | "tool", names: readonly string[] = [], task?: Task) => {
    for (const name of kind === "tool" && mayHaveSource ? [] : names) {
      if (model.registry.has(kind, name) || mayBeInBroken(name)) continue;
      const key = `${kind} ${name}`;
      try {
        if (!verdicts.has(key)) model.registry.require(kind, name);
      } catch (error) {
        if (verdicts.size > 1000) verdicts.clear();
        verdicts.set(key, error);
      }
      problems.addError(verdicts.get(key), task);
    }
  };
  checkNames("reward", options.reward);
  checkNames("tool", options.tool);
  // Rows that await a loader need not make sense yet.
  const loader = broken.includes(String(config.datasetLoaderFn)) ? () => ({}) : undefined;
  const tasks = await readRows(checking, { ...options, path, loader }, (chunk) => {
    for (const task of chunk) {
      checkNames("reward", task.rewards, task);
      checkNames("tool", task.tools, task);
    }
  });
  return tasks.length;
}
