import { once } from "node:events";
import { readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { setImmediate as turn } from "node:timers/promises";
import { expect, it, vi } from "vitest";
import { NotRecordedError } from "../../../packages/core/src/traffic/writer.js";
import { interceptFiles, madeResponse, newStore, systemError } from "../../support/traffic-store.js";

function flip(path: string, offset: number): void {
  const bytes = readFileSync(path);
  bytes[offset < 0 ? bytes.length + offset : offset] ^= 0x10;
  writeFileSync(path, bytes);
}

it("acknowledges feedback only after a shared flush that began once it was written", async () => {
  const { writer, reopen, logs } = await newStore();
  await writer.close();
  vi.useFakeTimers({ toFake: ["setInterval"] });
  const live = await reopen().finally(() => vi.useRealTimers());
  await live.record(madeResponse("a", "A"));
  const disk = new EventTarget();
  let flushed = Buffer.alloc(0);
  const flushes = await interceptFiles("datasync", async (proceed) => {
    const covered = logs();
    await Promise.all([once(disk, "done"), proceed()]);
    flushed = covered;
  });
  const isFlushed = (reward: number) => flushed.includes(JSON.stringify({ reward }));
  const send = (reward: number) => live.feedback("A", reward).then(() => isFlushed(reward));

  const first = send(0.1);
  await vi.waitUntil(() => flushes.mock.calls.length === 1, { interval: 1, timeout: 30_000 });
  const rest = Array.from({ length: 50 }, (_, i) => send(i + 0.3));
  while (logs().toString().split('{"reward"').length <= 51) await turn();
  // A response does not wait for the flush that is under way.
  await live.record(madeResponse("b"));
  disk.dispatchEvent(new Event("done"));
  expect(await first).toBe(true);
  await vi.waitUntil(() => flushes.mock.calls.length === 2, { interval: 1, timeout: 30_000 });
  disk.dispatchEvent(new Event("done"));
  expect(await Promise.all(rest)).not.toContain(false);
  expect(flushes).toHaveBeenCalledTimes(2);
  flushes.mockRestore();
});

it("stores a retried reward once, also across a restart, and keeps the last of several", async () => {
  const { writer, reopen, logs, read } = await newStore();
  const stored = () =>
    logs()
      .toString()
      .match(/"reward":\d/g)
      ?.map((text) => text.at(-1))
      .join("");
  await writer.record(madeResponse("a", "A"));
  await Promise.all([1, 1, 1].map((reward) => writer.feedback("A", reward)));
  await writer.close();
  const next = await reopen();
  expect([await next.feedback("A", 1), stored()]).toEqual(["episode", "1"]);
  for (const reward of [2, 1]) await next.feedback("A", reward);
  expect([stored(), (await read())[0].feedback?.reward]).toEqual(["121", 1]);
});

it("stores a retried reward again if the disk failed to flush it", async () => {
  const { writer, logs } = await newStore();
  await writer.record(madeResponse("a", "A"));
  await writer.feedback("A", 1);
  const failing = await interceptFiles("datasync", () => Promise.reject(systemError("EIO")));
  await expect(writer.feedback("A", 2)).rejects.toThrow("EIO");
  failing.mockRestore();
  await writer.feedback("A", 2);
  expect(
    logs()
      .toString()
      .match(/"reward":2/g),
  ).toHaveLength(2);
});

it("stores no more than 1,024 responses of one episode, and says so to its feedback", async () => {
  const { writer, reopen } = await newStore();
  await Promise.all(Array.from({ length: 1023 }, (_, i) => writer.record(madeResponse(`${i}`, "A"))));
  await writer.feedback("A", 1);
  await writer.close();
  const next = await reopen();
  const ends = [madeResponse("last", "A"), madeResponse("over", "A"), madeResponse("other", "B")];
  expect(await Promise.allSettled(ends.map((response) => next.record(response)))).toMatchObject([
    { status: "fulfilled" },
    { reason: { message: expect.stringContaining("Send a new x-episode-id") } },
    { status: "fulfilled" },
  ]);
  for (const id of ["A", "chatcmpl-over"]) await expect(next.feedback(id, 2)).rejects.toThrow("at most 1024");
  expect(await next.feedback("chatcmpl-last", 2)).toBe("response");
});

it("flushes what a killed writer left before it takes feedback for that", async () => {
  const { writer, reopen, files } = await newStore();
  await writer.record(madeResponse("a"));
  await writer.close();
  rmSync(files(".index")[0]);
  await interceptFiles("datasync", () => Promise.reject(systemError("EIO")));
  await expect(reopen()).rejects.toThrow("EIO");
});

it("does not trust a file again once its flush has failed", async () => {
  const { writer, warnings, read } = await newStore();
  await writer.record(madeResponse("safe"));
  await writer.feedback("chatcmpl-safe", 1);
  const failing = await interceptFiles("datasync", () => Promise.reject(systemError("EIO")));
  await writer.record(madeResponse("doubtful", "D"));
  await expect(writer.feedback("D", 1)).rejects.toThrow();
  failing.mockRestore();
  await expect(writer.feedback("D", 1)).rejects.toThrow(NotRecordedError);
  expect(await writer.feedback("chatcmpl-safe", 2)).toBe("response");
  expect((await read()).at(-1)?.responses[0].feedback?.reward).toBe(2);
  expect(warnings).toEqual([expect.stringContaining("failed to flush")]);
});

it("goes on after a full disk has cut a record short", async () => {
  const { writer, stems, warnings, files } = await newStore();
  await writer.record(madeResponse("a", "A"));
  await writer.record(madeResponse("b", "B"));
  let room = 100;
  const full = await interceptFiles("write", async (proceed, [bytes, offset, , position]) => {
    if (room === 0) throw systemError("ENOSPC");
    const length = room;
    room = 0;
    return proceed(bytes, offset, length, position);
  });
  for (const stem of "cde") await expect(writer.record(madeResponse(stem, "B"))).rejects.toThrow("ENOSPC");
  await expect(writer.feedback("A", 1)).rejects.toThrow("ENOSPC");
  expect(files(".log")).toHaveLength(2);
  full.mockRestore();
  await writer.record(madeResponse("f", "B"));
  expect(await writer.feedback("A", 1)).toBe("episode");
  expect(await writer.feedback("chatcmpl-f", 1)).toBe("response");
  for (const id of ["B", "chatcmpl-c"])
    await expect(writer.feedback(id, 1)).rejects.toThrow(NotRecordedError);
  expect(await stems()).toEqual(["a", "b,f"]);
  expect(warnings).toEqual([expect.stringContaining("Cannot tidy")]);
});

it.each([
  ["in the header", (start: number) => start + 20],
  ["in the payload", (start: number) => start + 100],
])("opens after a write that was torn %s, and drops only that", async (_, cut) => {
  const { writer, reopen, files, stems, warnings } = await newStore();
  await writer.record(madeResponse("a"));
  const whole = writer.bytes;
  await writer.record(madeResponse("torn"));
  await writer.close();
  const [log] = files(".log");
  rmSync(files(".index")[0]);
  writeFileSync(log, readFileSync(log).subarray(0, cut(whole)));
  expect(await stems()).toEqual(["a"]);
  await (await reopen()).record(madeResponse("b"));
  expect(statSync(log).size).toBe(whole);
  expect(await stems()).toEqual(["a", "b"]);
  expect(warnings).toEqual([]);
});

it.each([
  ["length", 9, true],
  ["length", 9, false],
  ["payload", 80, true],
])("reads past a record whose %s is damaged, and still erases it", async (_, offset, isIndexed) => {
  const { writer, reopen, files, stems, warnings, logs } = await newStore();
  await writer.record(madeResponse("a", "A"));
  const end = writer.bytes;
  await writer.record(madeResponse("b", "B"));
  await writer.record(madeResponse("builds on a", "A"));
  await writer.close();
  flip(files(".log")[0], offset);
  if (!isIndexed) rmSync(files(".index")[0]);
  expect(await stems()).toEqual(["b"]);
  expect(warnings).toEqual([expect.stringContaining("00000001.log is damaged at byte 0")]);
  await (await reopen()).delete("A");
  expect(logs().subarray(56, end)).toEqual(Buffer.alloc(end - 56));
  expect(await stems()).toEqual(["b"]);
});

it.each([0, 60, -1])("rebuilds an index that is damaged at byte %i", async (offset) => {
  const { writer, reopen, files } = await newStore();
  await writer.record(madeResponse("a"));
  await writer.close();
  const [index] = files(".index");
  const sound = readFileSync(index);
  flip(index, offset);
  const next = await reopen();
  expect(await next.feedback("chatcmpl-a", 1)).toBe("response");
  await next.maintain();
  expect(readFileSync(index)).toEqual(sound);
});

it("acknowledges nothing once its folder is gone", async () => {
  const { writer, files } = await newStore();
  await writer.record(madeResponse("a"));
  for (const path of files("").filter((path) => !path.endsWith(".log"))) rmSync(path);
  await expect(writer.feedback("chatcmpl-a", 1)).rejects.toThrow("moved, removed or taken over");
  await expect(writer.record(madeResponse("b"))).rejects.toThrow("taken over");
  await expect(writer.maintain()).rejects.toThrow("taken over");
  await expect(writer.delete("chatcmpl-a")).rejects.toThrow("taken over");
});

it("acknowledges nothing into a log that was removed by hand, and then begins another", async () => {
  const { writer, reopen, files, read } = await newStore();
  await writer.record(madeResponse("a", "A"));
  await writer.close();
  const next = await reopen();
  await next.record(madeResponse("b"));
  rmSync(files(".log")[1]);
  await expect(next.feedback("A", 1)).rejects.toThrow();
  await next.feedback("A", 2);
  expect(await read()).toMatchObject([{ id: "A", feedback: { reward: 2 } }]);
});

it("gives no new log the index, or the sequence numbers, of one that was removed by hand", async () => {
  const { writer, reopen, files, read } = await newStore();
  await writer.record(madeResponse("a"));
  const after = await writer.reader.end();
  await writer.close();
  rmSync(files(".log")[0]);
  await (await reopen()).record(madeResponse("b"));
  expect(await read({ after })).toMatchObject([{ id: "chatcmpl-b" }]);
});

it("records nothing under a sequence number that a double cannot hold", async () => {
  const { writer, directory } = await newStore();
  writeFileSync(`${directory}/segments/0${2 ** 21 - 1}.index`, "");
  await expect(writer.record(madeResponse("a"))).rejects.toThrow("Record to a new folder");
});

it("opens on a full disk with a lower limit, which frees it", async () => {
  const { writer, reopen, stems, warnings } = await newStore();
  await writer.record(madeResponse("a"));
  await writer.close();
  const full = await interceptFiles("write", () => Promise.reject(systemError("ENOSPC")));
  await (await reopen({ maxGb: 1e-7 })).maintain();
  full.mockRestore();
  expect(await stems()).toEqual([]);
  expect(warnings).toEqual([expect.stringContaining("only until a restart")]);
});
