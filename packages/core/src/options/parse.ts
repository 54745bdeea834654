import { z } from "zod";
import { InputError } from "../errors.js";
import { nearest } from "../problems/nearest.js";
import { flagsOf, infoOf, type OptionShape } from "./define.js";

/** What a caller may pass for these options. */
export type OptionsInput<Shape extends OptionShape> = z.input<z.ZodObject<Shape>>;

/** The options once checked, with their defaults filled in. */
export type OptionsOutput<Shape extends OptionShape> = z.output<z.ZodObject<Shape>>;

/** Bad options. The message names them by key; `withFlags` says the same to a user of the command line. */
export class OptionError extends InputError {
  readonly withFlags: string;

  /** `say` is called twice, with a function that turns a key into the name to show. */
  constructor(shape: OptionShape, say: (name: (key: string) => string) => string) {
    super(say((key) => key));
    this.withFlags = say((key) => flagsOf(key, shape[key] ?? z.unknown())[0]);
  }
}

/** Checks options and fills in their defaults. An unknown key or a bad value throws an `OptionError`. */
export function parseOptions<Shape extends OptionShape>(shape: Shape, input: unknown): OptionsOutput<Shape> {
  const given = asRecord(input);
  const unknown = Object.keys(given).find((key) => !Object.hasOwn(shape, key) && given[key] !== undefined);
  if (unknown !== undefined) {
    const near = nearestKey(unknown, shape);
    throw new OptionError(
      shape,
      (name) => `Unknown option ${name(unknown)}.${near ? ` Did you mean ${name(near)}?` : ""}`,
    );
  }
  const result = z.object(shape).safeParse(given);
  if (result.success) return result.data;
  const [issue] = result.error.issues;
  const key = String(issue.path[0]);
  const { help, secret } = infoOf(shape[key]);
  const value = given[key];
  const shown =
    typeof value === "string" || typeof value === "object" ? JSON.stringify(value) : String(value);
  throw new OptionError(shape, (name) =>
    value === undefined
      ? `${name(key)} is required: ${help[0].toLowerCase()}${help.slice(1)}.`
      : `${name(key)} ${demandOf(issue)}${secret ? "" : `, not ${shown}`}.`,
  );
}

/** What a schema asks of a value, worded to follow the option's name. */
export function demandOf({ message }: z.core.$ZodIssue): string {
  return message.startsWith("must ") ? message : `must be valid (${message})`;
}

/** Checks those of the options that belong to `shape`, and ignores the rest. */
export function parseKnownOptions<Shape extends OptionShape>(shape: Shape, input: unknown) {
  const known = Object.entries(asRecord(input)).filter(([key]) => Object.hasOwn(shape, key));
  return parseOptions(shape, Object.fromEntries(known));
}

/** Those of `options` that belong to `shape`. */
export function pickOptions<Shape extends OptionShape>(
  shape: Shape,
  options: OptionsOutput<Shape>,
): OptionsOutput<Shape> {
  const entries = Object.entries(options).filter(([key]) => Object.hasOwn(shape, key));
  return Object.fromEntries(entries) as OptionsOutput<Shape>;
}

function asRecord(input: unknown): Record<string, unknown> {
  const given = z.record(z.string(), z.unknown()).safeParse(input).data;
  if (!given) throw new InputError("The options must be an object.");
  return given;
}

/** The key that was probably meant: a typing slip, or the flag's spelling (`lr`) in place of the key's. */
function nearestKey(wrong: string, shape: OptionShape): string | undefined {
  const spellings = Object.entries(shape).flatMap(([key, schema]) =>
    [key, ...flagsOf(key, schema)].map((spelling) => [spelling, key] as const),
  );
  const keys = new Map(spellings);
  return keys.get(nearest(wrong, [...keys.keys()]) ?? "");
}
