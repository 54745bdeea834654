/** An answer's shape. Its leaves are still text: a formula, or words. */
export type Answer = { readonly kind: "leaf"; readonly text: string } | List | Ordered | Relation;

/** Things in no order: solutions, a set, or the parts of a union. */
export interface List {
  readonly kind: "list";
  readonly joint: "," | "or" | "and" | "set" | "∪";
  readonly items: readonly Answer[];
}

/** Things in order: a tuple, an interval, a ratio, or a matrix as a list of rows. */
interface Ordered {
  readonly kind: "ordered";
  /** Such as `(]` or `:`. */
  readonly brackets: string;
  readonly items: readonly Answer[];
}

/** A chain of equations or inequalities, with one sign between each two items. */
export interface Relation {
  readonly kind: "relation";
  readonly signs: readonly string[];
  readonly items: readonly Answer[];
}

const MATRIX = /^[([]? ?\\begin\{([pb]?matrix|array)\}(?:\{[lcr]+\})?((?:(?!\\begin).)*)\\end\{\1\} ?[)\]]?$/;
const DEEPEST = 16;

/** Finds the shape of a normalised answer. */
export function parseAnswer(source: string, depth = 0): Answer {
  const text = source.trim();
  if (depth > DEEPEST) return { kind: "leaf", text };
  const parse = (part: string) => parseAnswer(part, depth + 1);
  const list = (joint: List["joint"], parts: string[]): List => ({
    kind: "list",
    joint,
    // The two values of a ± join the list around them.
    items: parts
      .map(parse)
      .flatMap((item) => (item.kind === "list" && item.joint === "or" ? item.items : item)),
  });

  const listed = split(text, /(?:, ?)?\b(?:or|and)\b|[,;]/y);
  if (listed.signs.length > 0) {
    const word = (["or", "and"] as const).find((joint) => listed.signs.some((sign) => sign.endsWith(joint)));
    return list(word ?? ",", listed.parts);
  }
  const set = /^\\\{(.*)\\\}$|^\{(.*,.*)\}$/.exec(text);
  const members = set?.[1] ?? set?.[2];
  if (members !== undefined && isBalanced(members)) {
    const condition = /^ ?[a-z] ?(?:∈ ?\(-∞, ∞\) ?)?[|:](.*)/.exec(members);
    return condition ? parse(condition[1]) : list("set", members.trim() ? split(members, /,/y).parts : []);
  }
  if (text.includes("±")) {
    return list("or", [
      text.replaceAll("±", "+").replaceAll("∓", "-"),
      text.replaceAll("±", "-").replaceAll("∓", "+"),
    ]);
  }
  const { parts, signs } = split(text, /[=<>≤≥≠∈≈]/y);
  if (signs.length > 0) return { kind: "relation", signs, items: parts.map(parse) };
  const united = split(text, /∪/y);
  if (united.signs.length > 0) return list("∪", united.parts);
  return parseOrdered(text, parse) ?? { kind: "leaf", text };
}

function parseOrdered(text: string, parse: (part: string) => Answer): Ordered | undefined {
  const ordered = (brackets: string, items: Answer[]): Ordered => ({ kind: "ordered", brackets, items });
  const matrix = MATRIX.exec(text);
  if (matrix) {
    const rows = matrix[2].split("⏎").filter((row) => row.trim() !== "");
    if (!matrix[2].includes("&")) return ordered("()", rows.map(parse));
    return ordered(
      "[]",
      rows.map((row) => ordered("[]", row.split("&").map(parse))),
    );
  }
  const [, open, inside, close] = /^([([⟨])(.*)([)\]⟩])$/.exec(text) ?? [];
  const items = open && isBalanced(inside) ? split(inside, /[,;]/y).parts : [];
  if (items.length > 1) return ordered(open === "⟨" ? "()" : open + close, items.map(parse));
  const terms = /^[^a-zA-Z]/.test(text) ? split(text, /:/y).parts : [];
  return terms.length > 1 ? ordered(":", terms.map(parse)) : undefined;
}

function nesting(character: string): number {
  return "([{⟨".includes(character) ? 1 : ")]}⟩".includes(character) ? -1 : 0;
}

function isBalanced(text: string): boolean {
  let depth = 0;
  for (const character of text) {
    depth += nesting(character);
    if (depth < 0) return false;
  }
  return depth === 0;
}

/** Cuts a text where a sticky pattern matches outside all brackets. */
function split(text: string, separator: RegExp): { parts: string[]; signs: string[] } {
  const parts = [""];
  const signs: string[] = [];
  let depth = 0;
  for (let index = 0; index < text.length; ) {
    separator.lastIndex = index;
    const sign = depth === 0 ? separator.exec(text)?.[0] : undefined;
    if (sign) {
      signs.push(sign);
      parts.push("");
    } else {
      depth += nesting(text[index]);
      parts[parts.length - 1] += text[index];
    }
    index += sign?.length ?? 1;
  }
  return { parts, signs };
}
