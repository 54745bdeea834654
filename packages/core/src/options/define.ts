import { z } from "zod";

/** What an option needs, beside its schema, to become a flag, a line of help and a row of the docs. */
export interface OptionInfo {
  readonly help: string;
  /** The value's placeholder in the help, such as `N`. A switch has none. */
  readonly value?: string;
  /** The flag and then its aliases, where the flag is not simply the key in kebab case. */
  readonly flags?: readonly string[];
  /** The flag that turns a switch off, for one that can be on without being given. */
  readonly negation?: string;
  /** What happens without the flag, where the schema has no default that says so. */
  readonly unset?: string;
  /** How one more use of the flag adds to the value. Without it, the last use wins. */
  readonly repeat?: (text: string, previous: unknown) => unknown;
  /** True if the weights do not depend on it, so that it may differ when a run is resumed. */
  readonly mayChange?: boolean;
  /** True if its value may be or hold a secret, so that no message shows it. */
  readonly secret?: boolean;
}

/** Options by their camelCase key. */
export type OptionShape = Readonly<Record<string, z.ZodType>>;

const infos = z.registry<OptionInfo>();

/** Defines an option. Everything else that is said about it is derived from this call. */
export function option<Schema extends z.ZodType>(schema: Schema, info: OptionInfo): Schema {
  // A copy, so that one schema can be the start of several options.
  const copy = schema.clone();
  infos.add(copy as z.ZodType, info);
  return copy;
}

/** The description that `option` was given. */
export function infoOf(schema: z.ZodType): OptionInfo {
  return infos.get(schema) ?? { help: schema.description ?? "" };
}

/** An option's flag, and then its aliases. */
export function flagsOf(key: string, schema: z.ZodType): readonly string[] {
  return infoOf(schema).flags ?? [`--${key.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`)}`];
}

/** A whole number, `least` or more. */
export function count(least = 1): z.ZodNumber {
  const error = `must be a whole number, ${least} or more`;
  return z.int({ error }).min(least, { error });
}

/** A finite number that passes `test`, which `words` describes. */
export function real(words: string, test: (value: number) => boolean = () => true): z.ZodNumber {
  const error = `must be ${words}`;
  return z.number({ error }).refine(test, { error });
}

/** Text that is not empty. */
export function text(): z.ZodString {
  return z.string({ error: "must be text" }).min(1, { error: "must not be empty" });
}

/** One of a few words. */
export function choice<const Words extends readonly [string, ...string[]]>(...words: Words) {
  return z.enum(words, { error: `must be one of ${words.join(", ")}` });
}

/** Off unless it is given. */
export function toggle(): z.ZodDefault<z.ZodBoolean> {
  return z.boolean({ error: "must be true or false" }).default(false);
}

/** Text that may be given several times. One value stands for a list of one. */
export function texts() {
  return z.preprocess((value: string | readonly string[]) => [value].flat(), z.array(text())).default([]);
}

/** A number that is 0 or more. */
export const nonNegative = real("a number, 0 or more", (value) => value >= 0);

/** A number above 0. */
export const positive = real("a number above 0", (value) => value > 0);
