/** What one pass over JSON text shows, without building its values. */
export interface JsonOutline {
  /** How deeply its arrays and objects nest. */
  readonly depth: number;
  /** About how many values it has, at any depth. */
  readonly size: number;
  /** The text, as written, of the top-level member that was asked for. */
  readonly member?: string;
}

/** Measures JSON text and finds one member of its top-level object. It never throws on malformed text. */
export function outlineJson(text: string, name?: string): JsonOutline {
  let depth = 0;
  let deepest = 0;
  let size = 0;
  /** Where the last string opened and closed, until a colon has taken it for a name. */
  let [opened, closed] = [0, -1];
  let start = -1;
  let member: string | undefined;
  for (let i = 0; i < text.length; i++) {
    const char = text[i];
    if (char === '"') {
      opened = i;
      closed = closingQuote(text, i);
      i = closed;
    } else if (char === "{" || char === "[") {
      deepest = Math.max(deepest, ++depth);
      size++;
    } else if (char === ":") {
      if (depth === 1 && name !== undefined && spells(text.slice(opened, closed + 1), name)) start = i + 1;
      closed = -1;
    } else if (char === "," || char === "}" || char === "]") {
      if (depth === 1 && start >= 0) {
        member = text.slice(start, i).trim();
        start = -1;
      }
      if (char === ",") size++;
      else depth--;
    }
  }
  return { depth: deepest, size, member };
}

/** Whether a quoted string is `name`, which it may write with escapes, as `JSON.parse` would find. */
function spells(quoted: string, name: string): boolean {
  if (!quoted.includes("\\")) return quoted === `"${name}"`;
  return parseJsonObject(`{"name":${quoted}}`)?.name === name;
}

/** Where the string that opens at `start` closes, or the text's length if it never does. */
export function closingQuote(text: string, start: number): number {
  for (let end = text.indexOf('"', start + 1); end >= 0; end = text.indexOf('"', end + 1)) {
    let backslashes = 0;
    while (text[end - 1 - backslashes] === "\\") backslashes++;
    if (backslashes % 2 === 0) return end;
  }
  return text.length;
}

/** The object that some text spells, or undefined if it is malformed or spells anything else. */
export function parseJsonObject(text: string): Record<string, unknown> | undefined {
  try {
    const value: unknown = JSON.parse(text);
    return isJsonObject(value) ? value : undefined;
  } catch {
    return undefined;
  }
}

/** Whether a parsed value is an object, rather than an array, null or a scalar. */
export function isJsonObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** The items of a well-formed array, or the `"name": value` members of an object, each as written. */
export function jsonEntries(text: string): string[] {
  const entries: string[] = [];
  let depth = 0;
  let start = 0;
  for (let i = 0; i < text.length; i++) {
    const char = text[i];
    if (char === '"') i = closingQuote(text, i);
    else if (char === "{" || char === "[") {
      if (++depth === 1) start = i + 1;
    } else if (char === "," || char === "}" || char === "]") {
      if (depth === 1) {
        entries.push(text.slice(start, i).trim());
        start = i + 1;
      }
      if (char !== ",") depth--;
    }
  }
  return entries.filter((entry) => entry !== "");
}
