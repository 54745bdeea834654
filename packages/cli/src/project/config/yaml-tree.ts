import type * as Yaml from "yaml";
import { messageOf } from "../../../../core/src/index.js";

/** Far more than a config has, and few enough to refuse an alias bomb at once. */
const MOST_NODES = 100_000;
const MOST_FAULTS = 50;
const MOST_CHARACTERS = 32 * 2 ** 20;

/** A YAML value with its line, and with aliases and merge keys resolved. */
export type Tree = { readonly line: number } & (
  | { readonly kind: "scalar"; readonly value: unknown; readonly text: string }
  | { readonly kind: "list"; readonly items: readonly Tree[] }
  | { readonly kind: "map"; readonly fields: ReadonlyMap<string, Tree> }
);

/** Is told of a fault in the config file. */
export type Report = (line: number | undefined, text: string) => void;

const ADVICE: Partial<Record<Yaml.ErrorCode, string>> = {
  BLOCK_AS_IMPLICIT_KEY: 'Not valid YAML. Check the indentation, and quote a value that holds ": ".',
  MULTILINE_IMPLICIT_KEY:
    "Not valid YAML. Check the indentation, and put a colon and a space after each key.",
  BAD_DQ_ESCAPE: "A backslash in double quotes starts an escape. Use single quotes.",
  TAG_RESOLVE_FAILED: "YAML tags are not read. Leave it out, or quote a value that starts with !.",
  RESOURCE_EXHAUSTION: "It is nested too deeply to be read.",
};

/** Parses a file of one YAML document. There is no tree if its syntax is at fault. */
export async function parseYaml(text: string, maxDepth: number, report: Report): Promise<Tree | undefined> {
  const yaml = await import("yaml");
  const source = text.replace(/\r\n?/g, "\n");
  const lineCounter = new yaml.LineCounter();
  const lineAt = (offset = 0) => lineCounter.linePos(offset).line;
  try {
    // Its pretty errors quote the line, which may hold a secret.
    const options = { lineCounter, prettyErrors: false, uniqueKeys: false };
    const all = [...yaml.parseAllDocuments(source, options)];
    const faults = all.flatMap(({ errors, warnings }) => [
      ...errors,
      ...warnings.filter(({ code }) => code === "TAG_RESOLVE_FAILED"),
    ]);
    // What follows the first fault of a line is mostly its echo.
    const byLine = new Map(
      faults
        .slice(0, MOST_FAULTS)
        .toReversed()
        .map((fault) => [lineAt(fault.pos[0]), fault]),
    );
    for (const [line, fault] of byLine)
      report(line, adviceOn(fault, source.split("\n", line + 1).slice(line - 1)));
    if (faults.length > 0) return undefined;

    const [first, second] = all.filter(({ contents }) => !yaml.isScalar(contents) || contents.value !== null);
    if (second)
      throw new Refusal(lineAt(second.range[0]), 'A second document starts here. Remove the "---".');
    return new TreeBuilder(yaml, lineAt, maxDepth, report).build(first?.contents, 1, 0);
  } catch (error) {
    if (error instanceof Refusal) report(error.line, error.message);
    else report(undefined, error instanceof RangeError ? tooDeep(maxDepth) : messageOf(error));
    return undefined;
  }
}

/** The parser may blame the line before the one at fault, and no editor shows these causes. */
function adviceOn({ code, message }: Yaml.YAMLError, lines: readonly string[]): string {
  if (lines.some((line) => /^ *\t/.test(line))) return "YAML cannot be indented with tabs. Use spaces.";
  if (lines.some((line) => line.includes("\u00a0"))) {
    return "There is a no-break space here, as in text copied from a web page. Replace it with a space.";
  }
  if (lines.some((line) => /^ *[a-z_]+:[^\s/]/.test(line))) {
    return "Not valid YAML. Put a space after the colon that ends a key.";
  }
  return ADVICE[code] ?? `Not valid YAML: ${message}.`;
}

function tooDeep(maxDepth: number): string {
  return `It is nested more than ${maxDepth} levels deep. Flatten it, or raise --max-json-depth.`;
}

class Refusal extends Error {
  constructor(
    readonly line: number,
    text: string,
  ) {
    super(text);
  }
}

class TreeBuilder {
  /** Trees are shared between an anchor and its aliases, and only counted as often as they occur. */
  private readonly anchors = new Map<
    string,
    { tree: Tree; nodes: number; characters: number; height: number }
  >();
  private nodes = 0;
  private characters = 0;
  private deepest = 0;

  constructor(
    private readonly yaml: typeof Yaml,
    private readonly lineAt: (offset?: number) => number,
    private readonly maxDepth: number,
    private readonly report: Report,
  ) {}

  /** `depth` counts the collections around the node. */
  build(node: unknown, line: number, depth: number): Tree {
    const { isAlias, isNode } = this.yaml;
    if (isAlias(node)) {
      const target = this.anchors.get(node.source);
      if (!target)
        throw new Refusal(line, `The alias *${node.source} has no finished &${node.source} before it.`);
      this.count(line, target.nodes, target.characters, depth + target.height);
      return { ...target.tree, line };
    }
    const { nodes, characters, deepest } = this;
    this.deepest = depth;
    const tree = this.content(node, line, depth);
    if (isNode(node) && node.anchor !== undefined) {
      const size = { nodes: this.nodes - nodes, characters: this.characters - characters };
      this.anchors.set(node.anchor, { tree, ...size, height: this.deepest - depth });
    }
    this.deepest = Math.max(deepest, this.deepest);
    return tree;
  }

  private content(node: unknown, line: number, depth: number): Tree {
    const { isMap, isScalar, isSeq } = this.yaml;
    if (isMap(node) || isSeq(node)) this.count(line, 1, 0, depth + 1);
    if (isMap(node)) return { kind: "map", line, fields: this.fields(node, depth + 1) };
    if (isSeq(node)) {
      const items = node.items.map((item) => this.build(item, this.lineOf(item), depth + 1));
      return { kind: "list", line, items };
    }
    const { value = null, source: text = "" } = isScalar(node) ? node : {};
    this.count(line, 1, text.length, depth);
    return { kind: "scalar", line, value, text };
  }

  private fields(map: Yaml.YAMLMap, depth: number): Map<string, Tree> {
    const own = new Map<string, Tree>();
    const merged = new Map<string, Tree>();
    for (const pair of map.items) {
      const line = this.lineOf(pair.key);
      const key = this.build(pair.key, line, depth);
      const value = this.build(pair.value, line, depth);
      if (key.kind !== "scalar") throw new Refusal(line, "A key must be a word. Quote a value with { or [.");
      const earlier = own.get(key.text);
      if (earlier) this.report(line, `${key.text} is given twice, also on line ${earlier.line}. Keep one.`);
      else if (key.text !== "<<") own.set(key.text, value);
      else {
        for (const source of value.kind === "list" ? value.items : [value]) {
          if (source.kind !== "map") throw new Refusal(line, "<< takes the alias of a section.");
          for (const [name, field] of source.fields) if (!merged.has(name)) merged.set(name, field);
        }
      }
    }
    return new Map([...merged, ...own]);
  }

  private lineOf(node: unknown): number {
    return this.lineAt(this.yaml.isNode(node) ? node.range?.[0] : undefined);
  }

  private count(line: number, nodes: number, characters: number, depth: number): void {
    this.nodes += nodes;
    this.characters += characters;
    this.deepest = Math.max(this.deepest, depth);
    if (depth > this.maxDepth) throw new Refusal(line, tooDeep(this.maxDepth));
    if (this.nodes > MOST_NODES || this.characters > MOST_CHARACTERS) {
      throw new Refusal(line, "With its aliases written out, it has over 100,000 values or 32 MiB of text.");
    }
  }
}
