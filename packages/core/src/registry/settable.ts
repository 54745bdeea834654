import type { z } from "zod";
import * as decorators from "./kinds.js";
import type { PluginInfo } from "./registry.js";

const SETTINGS = new Map(
  Object.entries(decorators).map(([kind, { rules }]) => [kind, rules.settings?.shape]),
);

/** What can be set for plugins that share a name: their own options, and their kinds' settings. */
export function optionsOfPlugins(plugins: readonly PluginInfo[]): Map<string, z.ZodType> {
  return new Map(
    plugins.flatMap(({ kind, options }) =>
      Object.entries<z.ZodType>({ ...options?.shape, ...SETTINGS.get(kind) }),
    ),
  );
}
