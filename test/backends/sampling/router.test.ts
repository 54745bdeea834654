import { expect, test } from "vitest";
import type { Sampler } from "../../../packages/backends/src/sampling/generation.js";
import { Router } from "../../../packages/backends/src/sampling/router.js";
import { request, tokensOf } from "../../support/native-model.js";

/** Starts requests on two replicas, of which the second has `cached` tokens of every prompt. */
function twoReplicas(cached = 0) {
  const schedulers = [0, 1].map((replica) => ({
    cachedLength: () => replica * cached,
    async *stream() {
      yield replica;
    },
  }));
  const router = new Router(schedulers as never);
  return async (length: number, group?: { size: number }) => {
    const stream = router.stream(request(tokensOf(length), { group }), {} as Sampler)[Symbol.asyncIterator]();
    return { replica: (await stream.next()).value, end: () => stream.next() };
  };
}

test("a group keeps its replica, and a new one goes where there are fewer tokens", async () => {
  const start = twoReplicas();
  const [long, short, next] = [{ size: 4 }, { size: 4 }, { size: 4 }];
  const first = await start(500, long);
  const others = [await start(10, short), await start(500, long), await start(10, next)];
  expect([first, ...others].map(({ replica }) => replica)).toEqual([0, 1, 0, 1]);
  await Promise.all([first.end(), others[1].end()]);
  expect((await start(10)).replica).toBe(0);
  expect((await start(20, short)).replica).toBe(1);
});

test("a conversation goes where its earlier turns are cached, unless that replica is much busier", async () => {
  const start = twoReplicas(150);
  const replicas = [await start(100), await start(100), await start(100)].map(({ replica }) => replica);
  expect(replicas).toEqual([1, 1, 0]);
});
