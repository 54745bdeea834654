import { setImmediate as nextTurn } from "node:timers/promises";
import { expect, test, vi } from "vitest";
import { GarbageCollector } from "../../../packages/core/src/training-loop/garbage.js";

test.each([
  { live: 40, calm: 55, due: 56 },
  { live: 400, calm: 499, due: 500 },
])("a live heap of $live MiB is collected when it reaches $due, and once", ({ live, calm, due }) => {
  let mebibytes = live;
  const collect = vi.fn();
  const collector = new GarbageCollector(() => mebibytes * 2 ** 20, collect);
  mebibytes = calm;
  collector.collectIfDue();
  expect(collect).not.toHaveBeenCalled();
  mebibytes = due;
  collector.collectIfDue();
  collector.collectIfDue();
  expect(collect).toHaveBeenCalledOnce();
});

test("a collection frees what is unreachable, without --expose-gc", async () => {
  let bytes = 0;
  const collector = new GarbageCollector(() => bytes);
  const garbage = new WeakRef({});
  await nextTurn();
  bytes = 2 ** 30;
  collector.collectIfDue();
  expect(garbage.deref()).toBeUndefined();
  expect(globalThis.gc).toBeUndefined();
});
