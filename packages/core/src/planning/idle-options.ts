import { PLAYING_KINDS, unusedWithTraffic } from "../from-traffic/contradictions.js";
import { episodeFlags } from "../options/commands.js";
import { EPISODE_KINDS } from "../options/plugin-flags.js";
import type { PluginOptionValues, Registry } from "../registry/index.js";
import { chooseAgent, hasValue } from "../registry/selection.js";
import { unusedByRowLearner } from "./contradictions.js";

/** A run's options, before they have been checked. */
type Values = Readonly<Record<string, unknown>>;

/** The options, with those of plugins, that a run refuses if its algorithm learns from rows. */
export function idleWithRows(values: Values, registry: Registry): string[] {
  return withPluginFlags(unusedByRowLearner({ evals: [values.evals ?? []].flat() }), EPISODE_KINDS, registry);
}

/** The same for a run on recorded traffic. */
export function idleWithTraffic(values: Values, registry: Registry): string[] {
  const unused = unusedWithTraffic({ evals: [values.evals ?? []].flat(), valPath: values.valPath });
  return withPluginFlags(unused, PLAYING_KINDS, registry);
}

/** The flags of agents that the agent in use does not have. */
export function idleWithAgent(values: Values, registry: Registry): string[] {
  const all = episodeFlags(registry).filter(({ plugin }) => plugin.kind === "agent");
  const plugins = (values.plugins ?? {}) as PluginOptionValues;
  try {
    const agent = chooseAgent(registry, values.agent as string | undefined, ({ name }, key) => {
      const flag = all.find(({ plugin, pluginKey }) => plugin.name === name && pluginKey === key);
      return hasValue((flag && values[flag.key]) ?? plugins[name]?.[key]);
    });
    if (agent === undefined || !registry.has("agent", agent)) return [];
    const taken = new Set(all.filter(({ plugin }) => plugin.name === agent).map(({ key }) => key));
    return all.map(({ key }) => key).filter((key) => !taken.has(key));
  } catch {
    // No one agent is chosen, which the run's own checks report.
    return [];
  }
}

/** Where no agent plays, the flags of these kinds of plugin go unused too. */
function withPluginFlags(unused: readonly string[], kinds: readonly string[], registry: Registry): string[] {
  const flags = unused.includes("agent") ? episodeFlags(registry) : [];
  return [...unused, ...flags.filter(({ plugin }) => kinds.includes(plugin.kind)).map(({ key }) => key)];
}
