import { expect, it } from "vitest";
import { LimitedWorker } from "../../../packages/core/src/concurrency/limited-worker.js";

it("gives up on a memory hog, reports a bug, and is replaced after each", async () => {
  const worker = new LimitedWorker<string, string>(new URL("moody-worker", import.meta.url), 64);
  expect(await worker.ask("hog", Number.POSITIVE_INFINITY)).toBeUndefined();
  await expect(worker.ask("throw", 30)).rejects.toThrow("A bug");
  expect(await worker.ask("echo", 30)).toBe("echo");
});
