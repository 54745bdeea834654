import { count, type DryRun, dryRun, option, parseOptions } from "../../../core/src/host.js";
import type { CommandDefinition } from "../command.js";
import { projectOptionGroups } from "../project/config/keys.js";
import { findProject } from "../project/folder.js";
import { loadProject } from "../project/load.js";
import { refreshEditorFiles } from "./init/editor-files.js";
import { formatDryRun } from "./test/report.js";

const options = {
  n: option(count().default(3), {
    flags: ["-n"],
    value: "N",
    help: "How many rows to try, from the first. Each gets one episode, unless --n-samples is given",
  }),
};

/** `espalier test` */
export const definition: CommandDefinition = {
  groups: () => ({ Test: options, ...projectOptionGroups() }),
  argument: { usage: "[dir]", key: "dir", help: "The project folder (default: this one)" },
  takesPluginFlags: "always",
  async run({ dir = ".", n, ...flags }: { dir?: string; n?: unknown }, { hooks, print, say, verbose }) {
    const tasks = parseOptions(options, { n }).n;
    const found = findProject(dir);
    await refreshEditorFiles(found.dir, found.file);
    const project = await loadProject(dir, flags, { enter: true, onWarning: hooks.onWarning });
    const [config, ...others] = project.configs;
    if (others.length > 0) say(`Trying the first of ${others.length + 1} models. Name another with --ckpt.`);
    const samples = "nSamples" in flags ? config.nSamples : undefined;
    const { registry } = project;
    const result = await dryRun(config, { tasks, samples }, { ...hooks, registry }).catch((error) => {
      throw project.locate(error);
    });
    const episodes = result.episodes.map(({ stack, ...rest }) => (verbose ? { ...rest, stack } : rest));
    print({ ...result, episodes }, formatDryRun(result, { verbose, width: process.stdout.columns }));
    refuseFailures(result);
  },
};

function refuseFailures({ episodes, failedEpisodes }: DryRun): void {
  const first = episodes.find(({ failed }) => failed);
  if (first) throw new Error(`${failedEpisodes} of ${episodes.length} episodes failed. ${first.error}`);
}
