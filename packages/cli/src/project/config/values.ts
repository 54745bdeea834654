import type { z } from "zod";
import { demandOf, readNumber } from "../../../../core/src/host.js";
import type { Report, Tree } from "./yaml-tree.js";

const VARIABLE = /\$(\$?)\{([A-Za-z_]\w*)(?::-([^}]*))?\}/g;
/** YAML 1.1, which Python reads, has more words for a boolean. */
const BOOLEAN = /^(?:(true|yes|on)|false|no|off)$/i;

/** How to read one value. */
export interface ValueRules {
  readonly schema: z.ZodType;
  /** Other values that are taken, and what each stands for. `undefined` leaves the option unset. */
  readonly synonyms?: ReadonlyMap<unknown, unknown>;
  /** True if no message may show it. */
  readonly secret?: boolean;
  /** The placeholder of its flag's value, such as `FILE`. */
  readonly value?: string;
}

/** True for `key:` with nothing after it, `null` and `~`. They leave a key unset. */
export function isBlank(tree: Tree): boolean {
  return tree.kind === "scalar" && tree.value === null;
}

/**
 * What a tree stands for under a schema. YAML's own guess at a type is only the first reading, so that `"16"`
 * can be a number and `1.10` a name. A value that does not fit is reported, and gives `undefined`.
 */
export function readValue(name: string, given: Tree, rules: ValueRules, report: Report): unknown {
  const unset = new Set<string>();
  const tree = withVariables(given, unset, rules.value === "CMD");
  if (unset.size > 0) {
    const names = [...unset].join(", ");
    report(given.line, `${name} uses ${names}, which is not set. Set it in the environment or in .env.`);
    return undefined;
  }
  const readings = readingsOf(tree);
  // Other encodings are let through in comments, where they do no harm.
  if (JSON.stringify(readings[0]).includes("\uFFFD")) {
    report(given.line, `${name} has a character that is not UTF-8. Save the file as UTF-8.`);
    return undefined;
  }
  for (const reading of readings) {
    if (rules.synonyms?.has(reading)) return rules.synonyms.get(reading);
    if (rules.schema.safeParse(reading).success) return reading;
  }
  const issues = readings.flatMap((reading) => rules.schema.safeParse(reading).error?.issues[0] ?? []);
  // A reading of the right type says more than one of the wrong type.
  const issue = issues.find(({ code }) => code !== "invalid_type") ?? issues[0];
  report(given.line, `${name} ${demandOf(issue)}${rules.secret ? "" : `, not ${shown(given)}`}.`);
  return undefined;
}

/** As it is written, so that a variable's value is never shown. */
function shown(tree: Tree): string {
  if (tree.kind === "scalar") return JSON.stringify(tree.text.slice(0, 60));
  return tree.kind === "list" ? "this list" : "a section of keys";
}

/** A shell command is left to its shell, which keeps a value from being read as part of the command. */
function withVariables(tree: Tree, unset: Set<string>, isCommand: boolean): Tree {
  const inner = (child: Tree) => withVariables(child, unset, isCommand);
  if (tree.kind === "list") return { ...tree, items: tree.items.map(inner) };
  if (tree.kind === "map") {
    return { ...tree, fields: new Map([...tree.fields].map(([key, field]) => [key, inner(field)])) };
  }
  if (typeof tree.value !== "string" || isCommand) return tree;
  const text = tree.value.replace(VARIABLE, (whole, escaped: string, name: string, fallback?: string) => {
    if (escaped) return whole.slice(1);
    const value = process.env[name] || fallback;
    if (value === undefined) unset.add(name);
    return value ?? "";
  });
  return { ...tree, value: text, text };
}

type Scalar = Extract<Tree, { kind: "scalar" }>;

function readingsOf(tree: Tree): unknown[] {
  const ways = [({ value }: Scalar) => value, asText, asNumberOrBoolean, asLowerCase];
  const readings = ways.map((way) => plain(tree, way));
  return tree.kind === "list" ? readings : [...readings, ...readings.map((reading) => [reading])];
}

function asText({ value, text }: Scalar): unknown {
  return value === null ? null : text;
}

/** For a choice among words, such as `SFT`. */
function asLowerCase({ value }: Scalar): unknown {
  return typeof value === "string" ? value.toLowerCase() : value;
}

function asNumberOrBoolean({ value, text }: Scalar): unknown {
  const word = BOOLEAN.exec(text);
  return word ? word[1] !== undefined : (readNumber(text.trim().replace(/(?<=\d)_(?=\d)/g, "")) ?? value);
}

function plain(tree: Tree, way: (scalar: Scalar) => unknown): unknown {
  if (tree.kind === "scalar") return way(tree);
  if (tree.kind === "list") return tree.items.map((item) => plain(item, way));
  return Object.fromEntries([...tree.fields].map(([key, field]) => [key, plain(field, way)]));
}
