import type { ZodObject, ZodType } from "zod";
import { InputError } from "../errors.js";
import type { Declaration } from "./declarations.js";

/** Values for plugins' options, by plugin name and then by key. A value may be text that holds JSON. */
export type PluginOptionValues = Readonly<Record<string, Readonly<Record<string, unknown>>>>;

/** Parses the values in `given` that `schema` has a key for, on top of `base`. */
export function parsePluginOptions(
  { kind, name }: Declaration,
  schema: ZodObject,
  given: Readonly<Record<string, unknown>> = {},
  base: object = {},
): Record<string, unknown> {
  const values: Record<string, unknown> = { ...base };
  for (const [key, field] of Object.entries<ZodType>(schema.shape)) {
    if (!Object.hasOwn(given, key)) continue;
    const fitting = readings(given[key]).filter((reading) => field.safeParse(reading).success);
    values[key] = fitting.length > 0 ? fitting[0] : readings(given[key])[0];
  }
  const result = schema.safeParse(values);
  if (result.success) return result.data;

  const { path, message } = result.error.issues[0];
  const option = [name, ...path].join(".");
  const missing = path.length === 1 && values[String(path[0])] === undefined;
  throw new InputError(
    missing
      ? `The ${kind} "${name}" needs an option: add --option ${option}=VALUE.`
      : `Bad option ${option} for the ${kind} "${name}": ${message}.`,
  );
}

/** What a value may have meant. On a command line `7` can be a number or text: the schema decides. */
function readings(value: unknown): unknown[] {
  if (typeof value !== "string") return typeof value === "object" ? [value] : [value, String(value)];
  try {
    return [JSON.parse(value), value];
  } catch {
    return [value];
  }
}
