import { isMarked, keyOfFlag, metaOf, optionsOfPlugins } from "../../../../core/src/host.js";
import { isSecretName, type Registry } from "../../../../core/src/index.js";
import { resolvePaths } from "./paths.js";
import { didYouMean, fieldsOf } from "./settings.js";
import type { Reading } from "./shorthands.js";
import { isBlank, readValue } from "./values.js";

/** Reads the `plugins` section into the option of that name. */
export function readPluginSection(
  { settings, draft, report }: Reading,
  registry: Registry,
  dir: string,
): void {
  const setting = settings.get("plugins");
  if (!setting) return;
  const all = registry.list();
  const values = new Map<string, Record<string, unknown>>();
  for (const [name, section] of fieldsOf(setting.tree, "plugins", report)) {
    const named = all.filter((plugin) => plugin.name === name);
    if (named.length === 0) {
      const known = new Set(all.flatMap(({ name, optionKeys }) => (optionKeys.length > 0 ? name : [])));
      report(section.line, `Unknown plugin "${name}" under plugins.${didYouMean(name, [...known])}`);
      continue;
    }
    const schemas = optionsOfPlugins(named);
    const own: Record<string, unknown> = {};
    for (const [field, tree] of fieldsOf(section, `plugins.${name}`, report)) {
      const path = `plugins.${name}.${field}`;
      // The rest of the file is in snake case.
      const key = schemas.has(field) ? field : keyOfFlag(field.replaceAll("_", "-"));
      const schema = schemas.get(key);
      if (!schema) report(tree.line, `Unknown key ${path}.${didYouMean(field, [...schemas.keys()])}`);
      else if (Object.hasOwn(own, key)) report(tree.line, `${path} is given twice. Keep one.`);
      else if (!isBlank(tree)) {
        const placeholder = metaOf(schema, "value");
        const secret = isMarked(schema, "secret") || isSecretName(key);
        const value = readValue(path, tree, { schema, secret, value: placeholder }, report);
        if (value === undefined) continue;
        own[key] = resolvePaths(value, placeholder, dir);
        draft.origins.set(`${name}.${key}`, { name: path, line: tree.line });
      }
    }
    if (Object.keys(own).length > 0) values.set(name, own);
  }
  draft.values.plugins = Object.fromEntries(values);
}
