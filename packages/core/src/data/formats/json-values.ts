import { InputError, messageOf } from "../../errors.js";
import { outlineJson } from "../../json-text.js";
import { replaceNumbers } from "../json-numbers.js";
import { tooDeep } from "./stored-row.js";

const LONG_INTEGER = /[:,[]\s*-?\d{16,}\s*[,}\]]/;

/** Parses JSON. An integer that a number would round becomes text, with all its digits. */
export function parseJson(text: string): unknown {
  const value: unknown = JSON.parse(text);
  if (!LONG_INTEGER.test(text)) return value;
  const isRounded = (digits: string) => /^-?\d+$/.test(digits) && !Number.isSafeInteger(Number(digits));
  return JSON.parse(replaceNumbers(text, (digits) => (isRounded(digits) ? `"${digits}"` : digits)));
}

/** A number if one can hold the integer, and else its digits. */
export function exactInteger(value: bigint): number | string {
  return Number.isSafeInteger(Number(value)) ? Number(value) : String(value);
}

/** Why some text is not JSON, with the cure if it is a common one. */
export function explainBadJson(text: string, error: unknown): string {
  // The parser quotes the text that it choked on.
  const reason = messageOf(error).replace(/\p{Cc}+/gu, " ");
  if (/^[\s[{]*'/.test(text)) return "it has Python's single quotes. Write it with json.dumps.";
  if (/^[\s[{]*[“”]/.test(text)) return "it has a word processor's curly quotes. Use straight ones (\").";
  if (/NaN|Infinity/.test(reason)) return `${reason}. JSON has no NaN or Infinity: write null.`;
  if (/,\s*[}\]]\s*$/.test(text)) return `${reason}. Take out the comma before the closing bracket.`;
  return `${reason}.`;
}

/** Parses a field that holds JSON as text, as tables do. Throws an `InputError` that names the field. */
export function parseJsonField(text: string, field: string, maxJsonDepth = 64): unknown {
  if (outlineJson(text).depth > maxJsonDepth) throw new InputError(tooDeep({ maxJsonDepth }));
  try {
    return parseJson(text);
  } catch (error) {
    throw new InputError(`${field} is not valid JSON: ${explainBadJson(text, error)}`);
  }
}
