import { z } from "zod";
import { InputError } from "../../core/src/index.js";

/** A size in a config. The bounds are far past any model, and keep a damaged config from taking all memory. */
export const size = z
  .int()
  .positive()
  .max(2 ** 30);

/** A number of layers. */
export const layerCount = size.max(1024);

/** A number of experts in a layer, which may be none. */
export const expertCount = z.int().nonnegative().max(8192);

/** A setting of which only some values are supported. The first is the default. */
export function only<const Value extends string | number | boolean>(...values: [Value, ...Value[]]) {
  const supported = values.map((value) => JSON.stringify(value)).join(" or ");
  const error = (issue: { input: unknown }) =>
    `${JSON.stringify(issue.input)} is not supported, only ${supported}`;
  return z.literal(values, { error }).default(values[0]);
}

/** Reads a config, or throws an `InputError` that names the first setting that is wrong. */
export function parseConfig<Schema extends z.ZodType>(schema: Schema, config: unknown): z.output<Schema> {
  const parsed = schema.safeParse(config, {
    error: (issue) => (issue.input === undefined ? "is missing" : undefined),
  });
  if (parsed.success) return parsed.data;
  const [{ path, message }] = parsed.error.issues;
  const verdict = /^[A-Z]\w+[ :]/.test(message) ? `is wrong (${message})` : message;
  throw new InputError(`${path.join(".")} ${verdict}.`);
}

/** `config[whole] / config[parts]`, which must be a whole number. */
export function divide<Key extends string>(
  config: NoInfer<Record<Key, number>>,
  whole: Key,
  parts: Key,
): number {
  if (config[whole] % config[parts] !== 0) {
    throw new InputError(`${whole} (${config[whole]}) must be a multiple of ${parts} (${config[parts]}).`);
  }
  return config[whole] / config[parts];
}
