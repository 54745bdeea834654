import fc from "fast-check";
import { expect, test } from "vitest";
import { goldReadings, replyReadings } from "../../packages/rewards/src/math/extract.js";
import { sameAnswer } from "../../packages/rewards/src/math/symbolic/compare.js";
import { fuzzing } from "../support/fuzz.js";

const PIECES =
  String.raw`0 1 2 7 10 0.5 1e9 1,000 . , ; : + - * / ^ _ ! | = < ≥ ≈ ± ∪ ∈ % ° $ ½ ² ( ) [ ] { } \{ \} & \\
  x y n e i f( \pi \infty \frac \sqrt \binom \sin \cos \tan \sinh \arcsin \arctan \ln \log \exp \lfloor \rfloor
  \sum_{k=1}^ \overline{3} \text{ \boxed{ \begin{pmatrix} \end{pmatrix} or and cm million 10^{2000} 10^{-2000}
  <think> </think> <answer> #### answer: ** constructor __proto__`.split(/\s+/);
const soup = fc.string({
  unit: fc.noBias(fc.constantFrom(...PIECES, " ", "\n")),
  minLength: 1,
  maxLength: 12,
});

/** Well-formed formulas, many of which have no value, or one far out of range. */
const { formula } = fc.letrec<{ formula: string }>((tie) => ({
  formula: fc.oneof(
    { maxDepth: 3 },
    fc.constantFrom(
      "0",
      "1",
      "-1",
      "2",
      "0.5",
      "i",
      "\\pi",
      "10^{40}",
      "10^{2000}",
      "10^{-2000}",
      "e^{9999}",
    ),
    fc
      .tuple(fc.constantFrom(..."sin tan cosh arcsin arctan ln exp sqrt abs".split(" ")), tie("formula"))
      .map(([name, x]) => `\\${name}{${x}}`),
    fc
      .tuple(tie("formula"), fc.constantFrom(..."+-*/^"), tie("formula"))
      .map(([a, sign, b]) => `(${a})${sign}{${b}}`),
    tie("formula").map((x) => `\\lfloor ${x} \\rfloor`),
  ),
}));

test("any text is judged without an error", () => {
  const judged = fc.property(soup, soup, (reply, gold) => {
    for (const answer of [reply, ...replyReadings(reply, true)]) {
      for (const wanted of [...goldReadings(gold), `${answer}+0`]) {
        expect(sameAnswer(answer, wanted)).toBeTypeOf("boolean");
      }
    }
  });
  fc.assert(judged, fuzzing(100));
});

test("any formula is judged without an error, and alike from both sides", () => {
  const judged = fc.property(formula, formula, (a, b) => sameAnswer(a, b) === sameAnswer(b, a));
  fc.assert(judged, fuzzing(30));
});

test("a fraction is found in a reply, and equals its other spellings and not its neighbour", () => {
  const whole = fc.bigInt({ min: 1n, max: 10n ** 30n });
  const frames = fc.constantFrom(
    "So \\boxed{@}.",
    "The answer is $@$.",
    "<think>\\boxed{0}</think><answer>@</answer>",
  );
  const found = fc.property(whole, whole, whole, frames, (top, bottom, scale, frame) => {
    const readings = replyReadings(
      frame.split("@").join(`\\dfrac{${top * scale}}{${bottom * scale}}`),
      false,
    );
    const matches = (gold: string) => readings.some((answer) => sameAnswer(answer, gold));
    expect([matches(`${top}/${bottom}`), matches(`${top + 1n}/${bottom}`)]).toEqual([true, false]);
  });
  fc.assert(found, fuzzing(30));
});
