import type { Bytes } from "../chat/vocabulary.js";
import { isJsonObject } from "../json-text.js";
import { hasId } from "./token-sets.js";
import type { Matcher } from "./xgrammar.js";

// xgrammar goes through the whole vocabulary for each position of a string with `minLength` or `maxLength`.
// So the grammar for tokens has strings of any length, and the grammar for bytes, which is quick to compile,
// takes out of each mask the tokens that break a bound.

const CHARACTER = String.raw`[^\0-\x1f\"\\"\\\r\n]`;
const BOUNDED_RULE = /^(\S+) ::= "\\"" (\S+)\{\d+,\d*\} "\\""$/;
const MARKED_RULE = /(?<=^|\n)(\S+)( ::= .*) # counted(?=\n|$)/g;
const OVERRIDES_TYPE = ["$ref", "const", "enum", "anyOf", "oneOf", "allOf"];

/** Whether a text can fit a schema in two ways. A bound may then rule out one, and what follows it. */
export function mayBeAmbiguous(schema: unknown): boolean {
  if (Array.isArray(schema)) return schema.some(mayBeAmbiguous);
  if (!isJsonObject(schema)) return false;
  const { anyOf, oneOf, properties, patternProperties, additionalProperties, unevaluatedProperties } = schema;
  const isUnion = [anyOf, oneOf].some((it) => Array.isArray(it) && it.filter(mayHoldText).length > 1);
  if (isUnion || patternProperties || (properties && (additionalProperties || unevaluatedProperties)))
    return true;
  return Object.values(schema).some(mayBeAmbiguous);
}

function mayHoldText(branch: unknown): boolean {
  return !isJsonObject(branch) || branch.type !== "null" || OVERRIDES_TYPE.some((name) => name in branch);
}

/** Marks a rule of an unambiguous schema, if it is that of a bounded string. */
export function markCounted(rule: string): string {
  return BOUNDED_RULE.exec(rule)?.[2] === CHARACTER ? `${rule} # counted` : rule;
}

/** Takes the marks out, for schemas that are ambiguous together. */
export function unmarkCounted(ebnf: string): string {
  return ebnf.replace(MARKED_RULE, "$1$2");
}

/** The grammar with no bounds on its marked strings. Undefined if it has none of those. */
export function withoutBounds(ebnf: string): string | undefined {
  const loose = ebnf.replace(MARKED_RULE, "$1 ::= counted_string");
  return loose === ebnf ? undefined : `${loose}\ncounted_string ::= "\\"" ${CHARACTER}* "\\""\n`;
}

/** Puts the bounds back into the masks of a grammar from `withoutBounds`. */
export class LengthFilter {
  private readonly withQuote: number[] = [];
  /** The other tokens, by the number of characters that they begin. */
  private readonly byLength: (number[] | undefined)[] = [];

  constructor(private readonly tokens: readonly Bytes[]) {
    for (const [id, token] of tokens.entries()) {
      if (token.includes('"')) this.withQuote.push(id);
      else {
        const { length } = token.replace(/[\x80-\xbf]/g, "");
        this.byLength[length] ??= [];
        this.byLength[length].push(id);
      }
    }
  }

  /** `exact` follows the bounded grammar byte by byte, at the mask's place, and is left there. */
  narrow(mask: Int32Array, exact: Matcher): void {
    const drop = (id: number) => {
      mask[id >> 5] &= ~(1 << (id & 31));
    };
    const fits = (id: number) => {
      const accepted = exact._acceptString(Buffer.from(this.tokens[id], "latin1"));
      if (accepted) exact.rollBack(1);
      return accepted;
    };
    for (const id of this.withQuote) if (hasId(mask, id) && !fits(id)) drop(id);
    // The rest neither open nor close a string, so one of them answers for all that are as long.
    for (let length = this.byLength.length - 1; length > 0; length--) {
      const ids = this.byLength[length] ?? [];
      const sample = ids.find((id) => hasId(mask, id));
      if (sample === undefined) continue;
      if (fits(sample)) return;
      for (const id of ids) drop(id);
    }
  }
}
