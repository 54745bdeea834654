import { z } from "zod";
import { groupBy, itemsOf, optionsOfPlugins } from "../../../../core/src/host.js";
import { Registry } from "../../../../core/src/index.js";
import { evalItem } from "./eval-list.js";
import { type ConfigKey, configKeys, nameOf, sectionOf } from "./keys.js";

/** Any value may be blank, or come from the environment. */
const ALWAYS = [{ type: "null" }, { type: "string", pattern: String.raw`\$\{\w+(:-[^}]*)?\}` }];

/** A JSON Schema for `config.yml`, with the keys of the built-in plugins. */
export function configJsonSchema(): object {
  const bySection = groupBy(configKeys(), ({ path }) => sectionOf(path));
  const sections = [...bySection].flatMap(([name, keys]) =>
    name === undefined ? [] : [[name, section(propertiesOf(keys))]],
  );
  const own = propertiesOf(bySection.get(undefined) ?? []);
  const item = section(Object.fromEntries(Object.entries(evalItem.shape).map(describedValue)));
  return {
    $schema: "http://json-schema.org/draft-07/schema#",
    title: "Espalier project",
    ...section({
      ...own,
      ...Object.fromEntries(sections),
      evals: { description: own.evals.description, type: ["array", "null"], items: item },
      plugins: { description: own.plugins.description, ...pluginSection() },
    }),
    patternProperties: { "^x-": {} },
  };
}

function section(properties: object): object {
  return { type: ["object", "null"], properties, additionalProperties: false };
}

function propertiesOf(keys: readonly ConfigKey[]): Record<string, { description: string }> {
  return Object.fromEntries(
    keys.flatMap(({ path, formerly, schema, synonyms, help, fallback }) => {
      const value = valueSchema(schema, [...(synonyms?.keys() ?? [])]);
      const note = fallback === undefined || fallback === "required" ? "" : ` (default: ${fallback})`;
      const older = formerly ? [[nameOf(formerly), { description: `Now ${nameOf(path)}`, ...value }]] : [];
      return [[nameOf(path), { description: help + note, ...value }], ...older];
    }),
  );
}

/** The user's own plugins are not known here, and a key may be in snake case, so other keys are let through. */
function pluginSection(): object {
  const open = { type: ["object", "null"] };
  const plugins = [...groupBy(new Registry().list(), ({ name }) => name)].flatMap(([name, named]) => {
    const options = [...optionsOfPlugins(named)].map(describedValue);
    const schema = { description: named[0].description, ...open, properties: Object.fromEntries(options) };
    return options.length > 0 ? [[name, schema]] : [];
  });
  return { ...open, properties: Object.fromEntries(plugins), additionalProperties: open };
}

function describedValue([key, schema]: [string, z.ZodType]): [string, object] {
  return [key, { description: toJson(schema).description, ...valueSchema(schema) }];
}

function valueSchema(schema: z.ZodType, synonyms: readonly unknown[] = []): object {
  const items = itemsOf(schema);
  const item = items && { anyOf: [constraintsOf(items), ALWAYS[1]] };
  const forms = item ? [item, { type: "array", items: item }] : [constraintsOf(schema)];
  return { anyOf: [...forms, ...(synonyms.length > 0 ? [{ enum: synonyms }] : []), ...ALWAYS] };
}

function constraintsOf(schema: z.ZodType): object {
  const { $schema, description, default: _, ...constraints } = toJson(schema);
  // A recursive schema refers to its own root, which this is not part of. Any value may pass for it.
  return JSON.stringify(constraints).includes('"$ref"') ? {} : constraints;
}

function toJson(schema: z.ZodType) {
  const metadata = z.registry<{ description?: string }>();
  const { description } = z.toJSONSchema(schema, { io: "input", unrepresentable: "any" });
  // With a registry of its own, a plugin's marks such as `flag` stay out.
  const json = z.toJSONSchema(schema, { target: "draft-7", io: "input", unrepresentable: "any", metadata });
  return { ...json, description };
}
