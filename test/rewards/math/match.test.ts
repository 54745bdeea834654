import { matchesMathAnswer } from "espalier-rl";
import { describe, expect, it } from "vitest";
import { readLines } from "../../support/small-run.js";

/** Each line is a reply, a sign and a gold answer. */
function cases(table: string): [reply: string, gold: string, matches: boolean][] {
  return table
    .trim()
    .split("\n")
    .map((line) => {
      const [reply, sign, gold] = line.trim().split(/ (==|=\/=) /);
      return [reply.replaceAll("↵", "\n"), gold.replaceAll("↵", "\n"), sign === "=="];
    });
}

describe("equality", () => {
  it.each(
    cases(String.raw`
      1/2^{99} =/= 1/2^{98}
      1e-12 =/= 0
      1,000 == 1000
      0.5 == \frac12
      0.5 == \(\dfrac{1}{2}\)
      \$18.00 == 18
      e^{-1000} =/= 0
      1 + 10^{-300} =/= 1
      \sin\pi == 0
      e^{i\pi} + 1 == 0
      1e-12 == 10^{-12}
      \(\dfrac{1}{2}\) == \frac12
      ½ == 0.5
      1 1/2 == 1.5
      (2\frac12)^2 == 6.25
      \sqrt2\frac12 == \sqrt2/2
      5^{\text{th}} == 5
      2\frac{3}{2} == 3
      0.\overline{142857} == 1/7
      0.047619 == 1/21
      0.666667 == 2/3
      0.666666 =/= 2/3
      0.33333 =/= 1/3
      0.000000 =/= 1/2^{99}
      0.000001 =/= 1/999999
      0.123457 =/= 0.1234567
      1 2 =/= 12
      1 2 =/= 2
      1,2 =/= 12
      1 000 == 1000
      (1,234) =/= 1234
      1/0 =/= 2/0
      9^{9^{9^9}} =/= 1
      (10^{100})! =/= 1
      2014^{2014} + 1 =/= 2014^{2014}
      \sqrt[3]{-8} == -2
      \sqrt{-4} == 2i
      2√3 == sqrt(12)
      \sin 30^\circ == 0.5
      \sin^{-1} 1 == \pi/2
      7!! == 105
      5 cm =/= 5 \text{ m}
      5 meters == 5\text{ m}
      \$5 =/= 5 cents
      18 dollars == \$18
      9 square feet == 9 \text{ ft}^2
      9 \text{ ft}^3 =/= 9 \text{ ft}^2
      20^\circ\text{C} == 20
      2 million == 2,000,000
      2 \text{ million} =/= 2
      2 \text{ thirds} =/= 2
      5 \text{ or more} =/= 5
      5 \text{ is wrong} =/= 5
      2 m =/= 2
      2 xyz =/= 2
      2 pi =/= 2
      0.5\% =/= 50\%
      3:30 =/= 0.1
      x² - 1 == (x-1)(x+1)
      \sqrt{x^2} =/= x
      |x - y| =/= x - y
      |xy| =/= xy
      \lfloor n/2 \rfloor =/= n/2
      \lfloor x \rfloor =/= x
      (-1)^n =/= 1
      \sum_{i=1}^n i == \binom{n+1}{2}
      f(x+y) =/= f(x) + f(y)
      R =/= r
      BCA =/= ABC
      2x = 6 =/= x = 3
      2x = 6 =/= 6
      2x > 6 =/= x > 3
      3 = x == x = 3
      3 = 4 =/= 4
      x = 3 = 4 =/= 4
      x = x =/= y = 2x + 1
      0 = 0 =/= x + y = 1
      -x - y < -1 =/= x + y < 1
      A = \pi r^2 = 25\pi == 25\pi
      \sqrt2 \approx 1.41 == \sqrt{2}
      0 =/= f(x) = 0
      f(x) = 0 =/= 0
      P(A) = 0.5 == 1/2
      y = 1, x = 2 == (2, 1)
      x = 2, y = 1 =/= 1, 2
      x_1 = 2, x_2 = 1 == 1, 2
      x = 1 or x = 2 =/= (1, 2)
      1, 1, 2 =/= 1, 2, 2
      x < 0 \text{ or } x \ge 1 == (-\infty, 0) \cup [1, \infty)
      x < 0 \text{ and } x \ge 1 =/= (-\infty, 0) \cup [1, \infty)
      \{x \mid x > 2\} == (2, \infty)
      \begin{pmatrix} 1 \\ 2 \end{pmatrix} == (1, 2)
      \textbf{(B) } 42 == B
      42 == (B) 42
      (B) or (C) =/= B
      (A) 1 (B) 2 =/= A
      \textbf{(C)}\ 12 == 12
      (A) 1 (B) 2 =/= 2
      m + n = 33 == 33
      33 =/= m + n = 33
      4210_5 == 4210_{5}
      52 == 52_8
      52_6 =/= 52_8
      42 =/= 52_8
      \color{red}{12} == 12
      \text{The answer is } 12 == 12
      5 \text{ more apples} == 5
      5 \text{ more than that} =/= 5
      3 \text{ times} == 3
      3 \text{ times that} =/= 3
      18 \text{ eleven} =/= 18
      \unknown{2} =/= 2
      constructor =/= 2
    `),
  )("%s against %s is %s", async (answer, gold, matches) => {
    expect(await matchesMathAnswer(`\\boxed{${answer}}`, gold)).toBe(matches);
  });

  it("agrees with every label of the 300 pairs, and with math-verify on at least 97%", async () => {
    const pairs = readLines("test/fixtures/math-pairs.jsonl");
    expect(pairs).toHaveLength(300);
    const verdicts = await Promise.all(pairs.map(({ reply, gold }) => matchesMathAnswer(reply, gold)));
    expect(pairs.filter(({ label }, index) => label !== verdicts[index])).toEqual([]);
    const agreed = pairs.filter(({ mathVerify }, index) => mathVerify === verdicts[index]);
    expect(agreed.length).toBeGreaterThanOrEqual(291);
  });
});

describe("extraction", () => {
  it.each(
    cases(String.raw`
      <think>\boxed{7}</think> I do not know. =/= 7
      \boxed{7} <think>\boxed{8}</think> == 7
      \boxed{7}</think> It is 8. =/= 7
      \boxed{7} <think>But wait =/= 7
      \boxed{7}, no: \boxed{8 =/= 7
      \boxed{7}, no: \boxed{8 =/= 8
      \boxed{7} \boxed{8} == 8
      \boxed{7} \boxed{8} =/= 7
      $\boxed{7}$ or $\boxed{8}$ =/= 8
      $\boxed{7}$ or $\boxed{8}$ =/= 7
      \boxed{0.5} or \boxed{1/2} == 0.5
      \boxed{\boxed{7}} == 7
      \boxed{\{1, 2\}} == 2, 1
      <answer> 7 </answer> That took 3 steps. == 7
      #### 7↵That took 3 steps. == 7
      #### 1. Add↵We get 7. == 7
      #### Final Answer↵↵7 eggs↵↵That took 3 steps. == 7
      The answer is 7, because 3 + 5 - 1 is not 8. == 7
      The answer is 7 or 8. =/= 7
      The answer is 7 or 8. =/= 8
      The answer is 7, but maybe 8. =/= 8
      The answer is 7. Or maybe 8. =/= 7
      The answer is 7. Or maybe 8. =/= 8
      The answer is not 7. =/= 7
      The answer is less than 7. =/= 7
      The answer is negative 7. =/= 7
      The answer is 7 squared. =/= 7
      The answer is 7x. =/= 7
      The answer is 7 - x. =/= 7
      The answer is (C). == C
      The answer is A or C. =/= C
      The correct answer is **C**. == C
      The answer is:↵\[↵\frac{7}{2}↵\] == 3.5
      It could be 7 or it could be 8. =/= 8
      1 2 3 4 5 6 7 =/= 7
      5, 6, 7 =/= 7
      It takes 6 to 7 hours. =/= 7
      It is maybe 6, maybe 7. =/= 7
      Answer: She has 3 eggs. She buys 4. That makes 7. == 7
      Answer: She has 3 eggs. She buys 4. That makes 7. =/= 3
      We need 3 + 7 =/= 7
      She earns $7/day. == 7
      It was $5 and now it is $7. == 7
      We add them (getting 7). == 7
      **7** == 7
      **Final Answer:** Her 20 chickens need **15 cups** of feed. == 15
      **Final Answer:** Her 20 chickens need **15 cups** of feed. =/= 20
      Final answer: it is **15** or 20. =/= 15
      The answer is *18*. == 18
      The answer is 18。 == 18
      {"answer": 18, "steps": 2} == 18
      {"answer": "17 or 18"} =/= 18
      So the answer is \boxed 18 == 18
      \boxed 180 =/= 1
      \boxed 18 + 2 =/= 18
      9 == It has $\boxed 9$ sides, and 27 diagonals.
      The answer is 18 dollars for the 9 eggs. == 18
      The answer is 18 dollars for the 9 eggs. =/= 9
      The answer is 18 (9 eggs at $2 each). == 18
      The answer is 18 (or 19). =/= 18
      The answer is 18 (x + 1). =/= 18
      The answer is 18 (sqrt(2)). =/= 18
      The answer is 7 for odd n and 8 for even n. =/= 7
      The answer is at least 18. =/= 18
      She needs at least 18 boxes. == 18
      The answer is 18 and a half. =/= 18
      It is 2 thirds. =/= 2
      He pays **$64** for 16 glasses. == 64
      He pays **$64** for 16 glasses. =/= 16
      He had **16** glasses. Now 16 cost him 64. == 64
      From **16** glasses he makes 16 * 4 = 64. == 64
      7 == So 3 + 4 = <<3+4=7>>7.↵#### 7
      4 =/= So 3 + 4 = <<3+4=7>>7.↵#### 7
      7 == Adding gives $\boxed{7}$ in 2 steps.
      7 =/= The roots are \boxed{6} and \boxed{7}.
      7 =/= The answer is $x + y = 7$.
    `),
  )("%j against %j is %s", async (reply, gold, matches) => {
    expect(await matchesMathAnswer(reply, gold)).toBe(matches);
  });

  it("can demand a marked answer", async () => {
    expect(await matchesMathAnswer("We get 7.", 7, { lastNumber: false })).toBe(false);
    expect(await matchesMathAnswer("The answer is 7.", 7, { lastNumber: false })).toBe(true);
  });

  it("takes a number or a list as the gold answer, and refuses an empty one", async () => {
    expect(await matchesMathAnswer("0.0000001", 1e-7)).toBe(true);
    expect(await matchesMathAnswer("\\boxed{2}", ["1", 2])).toBe(true);
    await expect(matchesMathAnswer("2", " ")).rejects.toThrow("gold answer");
    await expect(matchesMathAnswer("2", [])).rejects.toThrow("gold answer");
  });

  const UNITS = [
    "1",
    " ",
    "#",
    "$",
    "(",
    "*",
    "1,",
    "\\(",
    "<<",
    "\\boxed{",
    "\\boxed{1},",
    "answer is ",
    "\nA:",
  ];
  it.each(UNITS)("gets through a megabyte of %j", async (unit) => {
    expect(await matchesMathAnswer(`x${unit.repeat(2 ** 20 / unit.length)}x`, "7")).toBe(false);
  });
});
