import { randomUUID } from "node:crypto";
import { closingQuote } from "../json-text.js";

/** Well-formed JSON, with each number's text replaced. */
export function replaceNumbers(json: string, replace: (digits: string) => string): string {
  const token = /"|-?\d[\d.eE+-]*/g;
  let [result, copied] = ["", 0];
  for (let match = token.exec(json); match; match = token.exec(json)) {
    if (match[0] === '"') {
      token.lastIndex = closingQuote(json, match.index) + 1;
      continue;
    }
    result += json.slice(copied, match.index) + replace(match[0]);
    copied = token.lastIndex;
  }
  return result + json.slice(copied);
}

/**
 * Changes a well-formed JSON object, and keeps each number as it is written: Python tells `1.0` from `1`.
 * `change` sees opaque text in their place.
 */
export function rewriteJson(json: string, change: (value: Record<string, unknown>) => object): string {
  const mark = randomUUID();
  const changed = change(JSON.parse(replaceNumbers(json, (digits) => `"${mark}${digits}"`)));
  return `${JSON.stringify(changed, null, 2).replace(new RegExp(`"${mark}([^"]*)"`, "g"), "$1")}\n`;
}
