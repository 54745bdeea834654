import fc from "fast-check";
import { expect, test } from "vitest";
import { PrefixTree } from "../../../packages/backends/src/tree/prefix-tree.js";
import { shareOut } from "../../../packages/backends/src/tree/share-out.js";

const BOUNDS = { vocabSize: 100, contextLength: 1000 };

/** Four replies of this length to a prompt of 10 shared tokens and 20 of its own. */
function group(id: number, replyLength: number) {
  const prompt = [...Array(10).fill(99), ...Array(20).fill(id)];
  return [0, 1, 2, 3].map((sample) => {
    const tokens = [...prompt, ...Array(replyLength).fill(sample)];
    return { tokens, promptMask: tokens.map((_, i) => i < prompt.length) };
  });
}

const sizesOf = (...args: Parameters<typeof shareOut>) => shareOut(...args).map(({ tree }) => tree.size);

test("groups stay whole and are balanced by tokens, so only the common prefix is computed twice", () => {
  const batch = [group(1, 31), group(2, 7), group(3, 7), group(4, 7)].flat();
  expect(sizesOf(batch, BOUNDS, 2)).toEqual([10 + 20 + 4 * 30, 10 + 3 * (20 + 4 * 6)]);
});

test("a group that would leave replicas idle is cut", () => {
  expect(sizesOf(group(1, 101), BOUNDS, 2)).toEqual([230, 230]);
  expect(sizesOf(group(1, 2), BOUNDS, 2)).toEqual([34, 0]);
});

test("every loss token goes to exactly one replica", () => {
  const sequence = fc.array(fc.tuple(fc.nat(2), fc.boolean()), { minLength: 1, maxLength: 6 }).map((all) => ({
    tokens: all.map(([token]) => token),
    promptMask: all.map(([, masked], i) => masked || i === 0),
  }));
  const property = fc.property(fc.array(sequence), fc.integer({ min: 2, max: 5 }), (batch, replicas) => {
    const parts = shareOut(batch, BOUNDS, replicas);
    const found = parts.flatMap(({ tree, outputs = [] }) =>
      Array.from(outputs, (output, i) => [output, tree.targets[i]]),
    );
    expect(parts).toHaveLength(replicas);
    expect(found.sort(([a], [b]) => a - b)).toEqual([...new PrefixTree(batch, BOUNDS).targets.entries()]);
  });
  fc.assert(property, { seed: 1 });
});
