import { Environment } from "@huggingface/jinja";
import { closingQuote } from "../../json-text.js";

/** A value inside the Jinja interpreter. */
export interface TemplateValue {
  readonly type: string;
  readonly value: unknown;
  /** Its methods, by name. */
  readonly builtins?: ReadonlyMap<unknown, TemplateValue>;
}

/** The arguments of Python's `json.dumps` that templates use. */
export interface DumpOptions {
  readonly indent?: number;
  readonly separators?: readonly [string, string];
  readonly sortKeys?: boolean;
  readonly ensureAscii?: boolean;
  /** Is told the length of all separators and indentation so far, before they are written. It may throw. */
  readonly onSpacing?: (characters: number) => void;
}

// The library does not export its value classes, so each is taken from an instance.
function valueClass(sample: unknown): new (value: unknown) => TemplateValue {
  return new Environment().set("sample", sample).constructor;
}
const [StringValue, IntegerValue, FloatValue, BooleanValue, NullValue, ArrayValue, ObjectValue] = [
  "",
  0,
  0.5,
  true,
  null,
  [],
  {},
].map(valueClass);

/** Builds the interpreter's values. */
export const templateValue = {
  string: (text: string): TemplateValue => new StringValue(text),
  boolean: (truth: boolean): TemplateValue => new BooleanValue(truth),
  array: (items: TemplateValue[]): TemplateValue => new ArrayValue(items),
  object: (members: Iterable<readonly [string, TemplateValue]>): TemplateValue =>
    new ObjectValue(new Map(members)),
};

const SCALAR = /[^\s,\]}]+/y;

/**
 * Reads well-formed JSON as Python's `json.loads` does. `JSON.parse` would turn `1.0` into `1`, round long
 * integers, and move integer-like keys to the front. Each string passes through `mapString`.
 */
export function loadJson(text: string, mapString: (text: string) => string): TemplateValue {
  let at = 0;
  const peek = (): string => {
    while (" \n\r\t,:".includes(text[at])) at++;
    return text[at];
  };
  const string = (): string => {
    const start = at;
    at = closingQuote(text, start) + 1;
    return mapString(JSON.parse(text.slice(start, at)));
  };
  const value = (): TemplateValue => {
    const first = peek();
    if (first === '"') return new StringValue(string());
    if (first === "[") {
      const items: TemplateValue[] = [];
      for (at++; peek() !== "]"; ) items.push(value());
      at++;
      return new ArrayValue(items);
    }
    if (first === "{") {
      const members = new Map<string, TemplateValue>();
      for (at++; peek() !== "}"; ) members.set(string(), value());
      at++;
      return new ObjectValue(members);
    }
    SCALAR.lastIndex = at;
    const literal = SCALAR.exec(text)?.[0];
    if (!literal) throw new SyntaxError(`JSON has no value at position ${at}.`);
    at += literal.length;
    return scalar(literal);
  };
  return value();
}

function scalar(literal: string): TemplateValue {
  if (literal === "null") return new NullValue(null);
  if (literal === "true" || literal === "false") return new BooleanValue(literal === "true");
  const number = Number(literal);
  const isFloat = /[.eE]/.test(literal);
  const printed = isFloat ? floatRepr(number) : literal.replace(/^-0$/, "0");
  return Object.assign(new (isFloat ? FloatValue : IntegerValue)(number), { toString: () => printed });
}

/** Python's `repr` of a float, which has JavaScript's digits but other thresholds for an exponent. */
function floatRepr(number: number): string {
  if (!Number.isFinite(number)) return String(number);
  if (Object.is(number, -0)) return "-0.0";
  const [digits, exponent] = number.toExponential().split("e");
  const power = Number(exponent);
  if (power < -4 || power >= 16) return `${digits}e${exponent[0]}${exponent.slice(1).padStart(2, "0")}`;
  return Number.isInteger(number) ? `${number}.0` : String(number);
}

/** Writes a value as the `tojson` filter of `transformers` does. */
export function dumpJson(root: TemplateValue, options: DumpOptions = {}): string {
  const { indent, sortKeys, ensureAscii } = options;
  const [comma, colon] = options.separators ?? [indent === undefined ? ", " : ",", ": "];
  const quote = (text: unknown): string => {
    const quoted = JSON.stringify(text);
    // U+FDD0 is the encoder's guard before special-token text, which must reach the encoder as it is.
    return ensureAscii ? quoted.replace(/[\u007f-\ufdcf\ufdd2-\uffff]/g, escapeUnit) : quoted;
  };
  let spacing = 0;
  const enclose = (open: string, items: string[], close: string, depth: number): string => {
    spacing += items.length * (comma.length + colon.length + (indent ?? 0) * (depth + 1));
    options.onSpacing?.(spacing);
    if (indent === undefined || items.length === 0) return open + items.join(comma) + close;
    const line = (level: number) => `\n${" ".repeat(indent * level)}`;
    return open + line(depth + 1) + items.join(comma + line(depth + 1)) + line(depth) + close;
  };
  const dump = (node: TemplateValue, depth: number): string => {
    const { value } = node;
    if (Array.isArray(value)) {
      const items = value.map((item) => dump(item, depth + 1));
      return enclose("[", items, "]", depth);
    }
    if (value instanceof Map) {
      const keys = sortKeys ? [...value.keys()].sort() : [...value.keys()];
      const members = keys.map((key) => quote(key) + colon + dump(value.get(key), depth + 1));
      return enclose("{", members, "}", depth);
    }
    if (typeof value === "string") return quote(value);
    if (typeof value !== "number") return String(value ?? null);
    return node.type === "FloatValue" ? floatRepr(value) : String(node);
  };
  return dump(root, 0);
}

function escapeUnit(unit: string): string {
  return `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
}
