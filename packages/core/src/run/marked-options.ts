import { resolve } from "node:path";
import type { z } from "zod";
import type { PluginOptionValues, Registry } from "../registry/index.js";
import { isMarked } from "../registry/meta.js";
import { HIDDEN, secretScrubber } from "./secrets.js";

/** The plugins' options as a run stores and compares them, going by what their schemas say of them. */
export function comparedOptions(registry: Registry, plugins: PluginOptionValues): PluginOptionValues {
  const compared = Object.fromEntries(Object.entries(plugins).map(([name, values]) => [name, { ...values }]));
  for (const { name, key } of marked(registry, plugins, "inputPath")) {
    compared[name][key] = absolute(plugins[name][key]);
  }
  for (const { name, key } of marked(registry, plugins, "secret"))
    compared[name][key] = outline(plugins[name][key]);
  for (const { name, key } of marked(registry, plugins, "mayChange")) delete compared[name][key];
  const others = registry.list().filter(({ kind }) => kind !== "logger");
  for (const { name } of registry.list("logger")) {
    // Where the numbers go never changes the weights.
    const shared = others.flatMap((other) =>
      other.name === name ? Object.keys(other.options?.shape ?? {}) : [],
    );
    for (const key of Object.keys(compared[name] ?? {}))
      if (!shared.includes(key)) delete compared[name][key];
  }
  return compared;
}

/** The files and folders that the plugins' options marked `inputPath` name. */
export function inputPaths(registry: Registry, plugins: PluginOptionValues): string[] {
  const values = marked(registry, plugins, "inputPath").flatMap(({ name, key }) =>
    absolute(plugins[name][key]),
  );
  return values.filter((value) => typeof value === "string");
}

/** Returns a function that hides the secrets of a run's plugin options in text. */
export function optionScrubber(registry: Registry): (text: string) => string {
  const plugins = registry.optionValues;
  const values = marked(registry, plugins, "secret").map(({ name, key }) => plugins[name][key]);
  // A list or an object holds harmless text too, such as the names of tools.
  const whole = values.filter((value) => typeof value === "string");
  return secretScrubber(plugins, whole);
}

function marked(registry: Registry, plugins: PluginOptionValues, mark: Parameters<typeof isMarked>[1]) {
  return registry.list().flatMap(({ name, options }) =>
    Object.entries<z.ZodType>(options?.shape ?? {})
      .filter(([key, schema]) => plugins[name]?.[key] !== undefined && isMarked(schema, mark))
      .map(([key]) => ({ name, key })),
  );
}

function absolute(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(absolute);
  return typeof value === "string" ? resolve(value) : value;
}

/** All that is kept of a secret is how many there are, and a URL's host, so a run notices another server. */
function outline(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(outline);
  const url =
    typeof value === "string" && /^https?:\/\//i.test(value) && URL.canParse(value) && new URL(value);
  return url ? `${url.origin}/${HIDDEN}` : HIDDEN;
}
