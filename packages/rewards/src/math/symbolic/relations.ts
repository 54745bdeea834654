import type { Answer, Relation } from "./answer.js";
import { LETTER } from "./expression.js";
import { identical, isConstant } from "./identity.js";

/** What a relation says of one unknown: its value, or the interval in which it lies. */
interface Solution {
  /** Empty for a calculation such as `3 + 4 = 7`. */
  readonly name: string;
  readonly value: Answer;
}

const SYMBOL = String.raw`(?:${LETTER})(?:_(?:\w|\{[^{}]+\}))?'*(?:\([\w,]+\))?`;
const NAME = new RegExp(String.raw`^(?:${SYMBOL}|(?:\\angle)?[A-Z]{1,4}|[A-Za-z][a-z]{3,})$`);
const REVERSED: Readonly<Record<string, string>> = { ">": "<", "≥": "≤" };

/** A leaf's text, or undefined for any other shape. */
export function textOf(answer: Answer): string | undefined {
  return answer.kind === "leaf" ? answer.text : undefined;
}

function nameOf(answer: Answer): string | undefined {
  if (answer.kind === "ordered") {
    const names = answer.items.map(nameOf);
    return names.includes(undefined) ? undefined : names.join();
  }
  const text = textOf(answer)?.replaceAll(" ", "") ?? "";
  return NAME.test(text) ? text.replace(/[\\{}]/g, "") : undefined;
}

/** The same relation, read from small to large. */
export function ascending(relation: Relation): Relation {
  if (!relation.signs.every((sign) => sign in REVERSED)) return relation;
  const signs = relation.signs.map((sign) => REVERSED[sign]).reverse();
  return { kind: "relation", signs, items: relation.items.toReversed() };
}

/** Reads `x = 3`, `x = 6/2 = 3`, `x ∈ [0, 1]`, `0 < x ≤ 1` and the like. Undefined for any other answer. */
export function solution(answer: Answer): Solution | undefined {
  if (answer.kind !== "relation") return undefined;
  const signs = answer.signs.join("");
  return /^(?:=+≈?|≈|∈)$/.test(signs) ? assignment(answer) : interval(ascending(answer));
}

/** What may be written in place of a whole relation, as `3` for `x = 3`. */
export function bareValue(relation: Relation): Answer | undefined {
  const solved = solution(relation);
  // The function f(x) = 0 is not the number 0, which would be a cheap guess at any functional equation.
  if (solved && /^[fgh]\([a-z,]+\)$/.test(solved.name) && isNumber(solved.value)) return undefined;
  return solved?.value;
}

function isNumber(answer: Answer): boolean {
  return answer.kind === "leaf" && isConstant(answer.text);
}

function assignment({ signs, items }: Relation): Solution | undefined {
  const name = nameOf(items[0]);
  const values = items.slice(name === undefined ? 0 : 1);
  // In √2 ≈ 1.41, the answer is the exact value.
  if (signs.at(-1) === "≈" && values.length > 1) values.pop();
  const [value, ...others] = values.reverse();
  if (name === undefined && others.length === 1 && isNumber(others[0])) {
    const trailing = nameOf(value);
    if (trailing !== undefined) return { name: trailing, value: others[0] };
  }
  // In A = πr² = 25π, the formula is a step on the way.
  const steps = name !== undefined && isNumber(value) ? others.filter(isNumber) : others;
  const agree = steps.every((step) => identical(textOf(step) ?? "", textOf(value) ?? ""));
  return agree ? { name: name ?? "", value } : undefined;
}

function interval({ signs, items }: Relation): Solution | undefined {
  if (signs.length > 2 || !signs.every((sign) => "<≤".includes(sign))) return undefined;
  const at = signs.length === 2 || isNumber(items[0]) ? 1 : 0;
  const name = nameOf(items[at]);
  if (name === undefined || (at === 0 && !isNumber(items[1]))) return undefined;
  const brackets = (signs[at - 1] === "≤" ? "[" : "(") + (signs[at] === "≤" ? "]" : ")");
  const ends: Answer[] = [
    items[at - 1] ?? { kind: "leaf", text: "-∞" },
    items[at + 1] ?? { kind: "leaf", text: "∞" },
  ];
  return { name, value: { kind: "ordered", brackets, items: ends } };
}
