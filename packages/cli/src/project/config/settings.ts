import { nearest } from "../../../../core/src/host.js";
import { type ConfigKey, nameOf, sectionOf } from "./keys.js";
import { isBlank, readValue } from "./values.js";
import type { Report, Tree } from "./yaml-tree.js";

/** A key that the file sets. */
export interface Setting {
  readonly key: ConfigKey;
  /** Its path as the file spells it. */
  readonly name: string;
  readonly tree: Tree;
  /** `undefined` if it is at fault or asks for the default, and for `plugins` and `evals`. */
  readonly value: unknown;
}

/** The file's settings, by their keys' paths. */
export type Settings = ReadonlyMap<string, Setting>;

/** These have keys of their own inside them, and their own readers. */
const NESTED = ["plugins", "evals"];

/** Matches the file's keys with the known ones, and checks each value by itself. */
export function readSettings(root: Tree, keys: readonly ConfigKey[], report: Report): Settings {
  const known = new Map(
    keys.flatMap((key) => [key.path, key.formerly ?? []].flat().map((name) => [name, key])),
  );
  const sections = new Set(keys.flatMap(({ path }) => sectionOf(path) ?? []));
  const settings = new Map<string, Setting>();

  const take = (section: string | undefined, field: string, tree: Tree) => {
    const name = section === undefined ? field : `${section}.${field}`;
    const key = field.includes(".") ? undefined : known.get(name);
    if (!key) return report(tree.line, `Unknown key ${name}.${suggestion(section, field, keys, sections)}`);
    if (isBlank(tree)) return;
    const other = settings.get(key.path);
    if (other) return report(tree.line, `${name} and ${other.name} are the same setting. Keep one.`);
    const value = NESTED.includes(name) ? undefined : readValue(name, tree, key, report);
    settings.set(key.path, { key, name, tree, value });
  };

  for (const [field, tree] of fieldsOf(root, "The file", report)) {
    // As in Compose files, these hold anchors for use further down.
    if (field.startsWith("x-")) continue;
    if (!sections.has(field)) take(undefined, field, tree);
    else for (const [inner, value] of fieldsOf(tree, field, report)) take(field, inner, value);
  }
  return settings;
}

/** The keys of a section. Anything but a section or a blank is reported. */
export function fieldsOf(tree: Tree, name: string, report: Report): ReadonlyMap<string, Tree> {
  if (tree.kind === "map") return tree.fields;
  if (!isBlank(tree)) {
    const found = tree.kind === "list" ? "a list" : "a single value";
    const example = name === "model" ? 'such as "path: ..." indented below it' : 'each written "key: value"';
    report(tree.line, `${name} must hold keys, ${example}, not ${found}.`);
  }
  return new Map();
}

/** A sentence that names the nearest of some keys, or else all of them. */
export function didYouMean(wrong: string, known: readonly string[]): string {
  const near = nearest(wrong, known);
  return near ? ` Did you mean ${near}?` : ` Known: ${known.join(", ") || "none"}.`;
}

/** A key may be mistyped, be in the wrong section, or go by the name of its flag. */
function suggestion(
  section: string | undefined,
  field: string,
  keys: readonly ConfigKey[],
  sections: ReadonlySet<string>,
): string {
  const spellings = [
    ...keys.flatMap(({ path, option, flags }) =>
      [nameOf(path), path, ...(option ? [option, ...flags] : [])].map((text) => ({
        text,
        path,
      })),
    ),
    ...[...sections].map((path) => ({ text: path, path })),
  ];
  // Of equally near ones the first wins, so this section's go first.
  const isHere = ({ path }: { path: string }) => Number(sectionOf(path) === section);
  spellings.sort((a, b) => isHere(b) - isHere(a));
  const near = nearest(
    field,
    spellings.map(({ text }) => text),
  );
  const path = spellings.find(({ text }) => text === near)?.path;
  if (path === undefined) return " Espalier's docs/config.md lists the keys.";
  const place = sectionOf(path);
  if (place === section) return ` Did you mean ${path}?`;
  return ` Did you mean ${nameOf(path)}, ${place ? `indented under ${place}:` : "at the top level"}?`;
}
