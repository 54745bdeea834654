import { InputError } from "../errors.js";
import { isJsonObject } from "../json-text.js";
import { BOUNDS, type NumberBounds, numberRange } from "./number-range.js";
import { patternForJson } from "./pattern.js";

type Schema = Record<string, unknown>;

/** Gives a schema that stands for an EBNF expression. */
type Inline = (expression: string) => Schema;

/** Keywords that xgrammar would skip in silence, so that a reply could break them. */
const UNENFORCED = [
  "not",
  "if",
  "contains",
  "multipleOf",
  "uniqueItems",
  "dependentRequired",
  "dependentSchemas",
];
const HOLDS_SCHEMA = ["items", "additionalProperties", "unevaluatedItems", "unevaluatedProperties"];
const HOLDS_LIST = ["anyOf", "oneOf", "allOf", "prefixItems"];
const HOLDS_MAP = ["properties", "patternProperties", "$defs", "definitions"];
const COMBINES = ["anyOf", "oneOf", "allOf"];
/** xgrammar's own email format is RFC 5322's, which allows more than validators do. */
const EMAIL = String.raw`^[\w+-]+(\.[\w+-]+)*@([A-Za-z0-9]+(-[A-Za-z0-9]+)*\.)+[A-Za-z]{2,}$`;

/** Checks that a schema can be enforced, and returns a form of it that xgrammar enforces rightly. */
export function enforceable(schema: unknown, inline: Inline): unknown {
  if (!isJsonObject(schema)) return schema;
  const result = { ...schema };
  shareWithBranches(result);
  spellOutItems(result);
  spellOutProperties(result);
  refuseUnenforced(result);
  spellOutPattern(result);
  const inner = (it: unknown) => enforceable(it, inline);
  for (const [keyword, value] of Object.entries(result)) {
    if (HOLDS_SCHEMA.includes(keyword)) result[keyword] = inner(value);
    if (HOLDS_LIST.includes(keyword) && Array.isArray(value)) result[keyword] = value.map(inner);
    if (HOLDS_MAP.includes(keyword) && isJsonObject(value)) {
      result[keyword] = Object.fromEntries(Object.entries(value).map(([name, it]) => [name, inner(it)]));
    }
  }
  return withOwnNumbers(result, inline);
}

function refuse(what: string): InputError {
  return new InputError(`The schema cannot be enforced: ${what} is not supported.`);
}

function refuseUnenforced(schema: Schema): void {
  const unenforced = UNENFORCED.find((keyword) => schema[keyword]);
  if (unenforced) throw refuse(`"${unenforced}"`);
  if (listOf(schema.allOf).length > 1) throw refuse('"allOf" with several schemas');
  if (Array.isArray(schema.enum) && schema.enum.length === 0) throw refuse('an empty "enum"');
  if (typeof schema.$ref === "string" && schema.$ref[0] !== "#") throw refuse('a "$ref" to another document');
  for (const name of Object.keys(mapOf(schema.properties))) {
    const quoted = JSON.stringify(name);
    if (quoted !== `"${name}"`) throw refuse(`a property name that needs escaping, such as ${quoted},`);
  }
}

/** xgrammar reads nothing that stands beside `anyOf` and its like, so each branch takes a copy. */
function shareWithBranches(schema: Schema): void {
  const keyword = COMBINES.find((name) => Array.isArray(schema[name]));
  if (!keyword) return;
  const { [keyword]: branches, $defs, definitions, ...shared } = schema;
  schema[keyword] = listOf(branches).map((branch) => {
    if (!isJsonObject(branch)) return branch;
    const merged = { ...shared, ...branch };
    if (shared.required) merged.required = [...listOf(shared.required), ...listOf(branch.required)];
    if (shared.properties) {
      const properties = { ...mapOf(shared.properties) };
      for (const [name, own] of Object.entries(mapOf(branch.properties))) {
        properties[name] = { ...mapOf(properties[name]), ...mapOf(own) };
      }
      merged.properties = properties;
    }
    return merged;
  });
}

/** Draft 7, which the `openai` client's zod helpers write, has a tuple's schemas in `items`. */
function spellOutItems(schema: Schema): void {
  if (!Array.isArray(schema.items)) return;
  schema.prefixItems = schema.items;
  schema.items = schema.additionalItems ?? false;
}

/** xgrammar forgets the values' schema beside `propertyNames`, and required names that `properties` lacks. */
function spellOutProperties(schema: Schema): void {
  const values = isJsonObject(schema.additionalProperties) ? schema.additionalProperties : {};
  const names = mapOf(schema.propertyNames);
  const listed = [...listOf(names.enum), ...listOf(schema.required)].map((name) => {
    if (typeof name === "object") throw refuse('a name in "required" or "propertyNames" that is not text');
    return String(name);
  });
  const unlisted = listed.filter((name) => !Object.hasOwn(mapOf(schema.properties), name));
  if (unlisted.length > 0) {
    const added = Object.fromEntries(unlisted.map((name) => [name, values]));
    schema.properties = { ...mapOf(schema.properties), ...added };
  }
  const limit = Object.keys(names).find((keyword) => !["type", "description", "title"].includes(keyword));
  if (typeof names.pattern === "string") schema.patternProperties ??= { [names.pattern]: values };
  else if (limit && !names.enum) throw refuse(`"${limit}" in "propertyNames"`);
  if (limit) schema.additionalProperties = false;
  delete schema.propertyNames;
}

/** xgrammar takes a `format` over a `pattern`, though zod gives both and checks the narrower pattern. */
function spellOutPattern(schema: Schema): void {
  const { format, pattern, patternProperties } = schema;
  if (isJsonObject(patternProperties)) {
    const entries = Object.entries(patternProperties);
    schema.patternProperties = Object.fromEntries(entries.map(([key, it]) => [patternForJson(key), it]));
  }
  const looksAround = typeof pattern === "string" && /\(\?<?[=!]/.test(pattern);
  if (typeof pattern === "string" && !(format && looksAround)) schema.pattern = patternForJson(pattern);
  else if (format === "email") schema.pattern = EMAIL;
  else return;
  delete schema.format;
}

/** Replaces a bounded number, alone or in a list of types, by a grammar of our own. */
function withOwnNumbers(schema: Schema, inline: Inline): Schema {
  const rest = { ...schema };
  const bounds: NumberBounds = {};
  for (const keyword of BOUNDS) {
    const bound = schema[keyword];
    if (typeof bound !== "number") continue;
    delete rest[keyword];
    // zod gives every integer the safe integers' bounds, which mean "any".
    const outward = /min/i.test(keyword) ? -bound : bound;
    if (outward === Number.NEGATIVE_INFINITY) throw refuse(`an infinite "${keyword}"`);
    if (outward < Number.MAX_SAFE_INTEGER) bounds[keyword] = bound;
  }
  if (Object.keys(bounds).length === 0 || "enum" in schema || "const" in schema) return rest;
  if (COMBINES.some((keyword) => keyword in schema)) return rest;
  const anyOf = [schema.type ?? "number"].flat().map((type) => {
    const numeric = type === "number" || type === "integer";
    return numeric ? inline(numberRange(bounds, type === "integer")) : { ...rest, type };
  });
  return { ...rest, anyOf };
}

function listOf(value: unknown): unknown[] {
  return Array.isArray(value) ? value : [];
}

function mapOf(value: unknown): Schema {
  return isJsonObject(value) ? value : {};
}
