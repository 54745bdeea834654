import { groupBy } from "../group-by.js";
import { episodeFlags } from "../options/commands.js";
import { OptionError } from "../options/parse.js";
import { flagOptions, type InUse, type PluginFlag } from "../options/plugin-flags.js";
import type { PluginOptionValues, Registry } from "../registry/index.js";
import { hasValue } from "../registry/selection.js";

/** The plugins' flags that have a value, whether through the flag or through `--option`. */
export function givenFlags(registry: Registry, values: PluginOptionValues): PluginFlag[] {
  return episodeFlags(registry).filter(({ plugin, pluginKey }) => hasValue(values[plugin.name]?.[pluginKey]));
}

/** Refuses a flag that no plugin in use takes. A kind that `inUse` leaves out gets the benefit of the doubt. */
export function refuseIdleFlags(given: readonly PluginFlag[], inUse: InUse): void {
  for (const [key, sharers] of groupBy(given, ({ key }) => key)) {
    if (sharers.some(({ plugin }) => inUse[plugin.kind]?.includes(plugin.name) ?? true)) continue;
    const { kind, name: owner } = sharers[0].plugin;
    throw new OptionError(flagOptions(sharers), (name) => {
      const cause =
        kind === "reward"
          ? `every row of ${name("datasetPath")} names its own rewards. Add "${owner}" to them, or leave it out`
          : `it is an option of the ${kind} "${owner}", which no row uses. Put that in use, or leave it out`;
      return `${name(key)} would never be used: ${cause}.`;
    });
  }
}
