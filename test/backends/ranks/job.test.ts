import { PassThrough } from "node:stream";
import { deserialize, serialize } from "node:v8";
import { expect, onTestFinished, test, vi } from "vitest";
import { readFrames, writeFrame } from "../../../packages/backends/src/ranks/frames.js";
import { Job } from "../../../packages/backends/src/ranks/job.js";
import { Lockstep } from "../../../packages/backends/src/ranks/lockstep.js";
import { loadMpi, silenceSeconds } from "../../../packages/backends/src/ranks/mpi.js";
import type { Failure, Link } from "../../../packages/backends/src/ranks/protocol.js";
import { userFolder } from "../../support/user-folder.js";

/** A call on two ranks that answer when the test says so. */
function pendingCall() {
  let id = 0;
  const link: Link = {
    size: 2,
    send: (_, message) => {
      id = deserialize(message).id;
    },
    keepAlive: () => {},
    close: async () => {},
    abort: vi.fn(),
  };
  const job = new Job(link);
  const call = job.call([0, 1], "connect", () => [1], true);
  call.catch(() => {});
  const fail = (rank: number, failure: Partial<Failure>) =>
    link.listener?.onMessage(
      rank,
      serialize({ id, failure: { name: "Error", message: "No room.", ...failure } }),
    );
  return { job, link, call, fail };
}

test("a failure that the ranks agree on is that rank's error, and the job goes on", async () => {
  const { job, call, fail } = pendingCall();
  fail(0, { code: "EPEER", message: "Another rank failed." });
  fail(1, { code: "ENOMEM" });
  await expect(call).rejects.toMatchObject({ message: "Rank 1: No room.", code: "ENOMEM" });
  expect(job.lost.aborted).toBe(false);
});

test("a failure in the middle of an exchange ends the job at once", async () => {
  const { job, link, call, fail } = pendingCall();
  fail(1, { midExchange: true, code: "ENOMEM" });
  await expect(call).rejects.toMatchObject({ message: "Rank 1 failed: No room.", code: "ENOMEM" });
  expect(link.abort).toHaveBeenCalled();
  await expect(job.call([0], "identify", () => [])).rejects.toThrow("cannot go on without all of its ranks");
});

test("a failure that leaves another rank waiting ends the job soon after", async () => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const { job, call, fail } = pendingCall();
  fail(1, {});
  expect(job.lost.aborted).toBe(false);
  vi.advanceTimersByTime(10_000);
  await expect(call).rejects.toThrow("Rank 1 failed: No room.");
  expect(job.lost.aborted).toBe(true);
});

test("replicas run their passes in rounds of one kind, and one that fails holds up no other", async () => {
  const rounds: string[] = [];
  const lockstep = new Lockstep<{ backward: boolean }, number>(3, async (passes) => {
    rounds.push([0, 1, 2].map((i) => (passes.has(i) ? "FB"[Number(passes.get(i)?.backward)] : "-")).join(""));
    return [0, 1, 2];
  });
  const running = lockstep.run(async (replica) => {
    for (const kind of ["FBB", "BFFB", "B"][replica]) {
      expect(await lockstep.submit(replica, { backward: kind === "B" })).toBe(replica);
    }
    if (replica === 2) throw new Error("It broke.");
  });
  await expect(running).rejects.toThrow("It broke.");
  expect(rounds).toEqual(["F--", "BBB", "-F-", "-F-", "BB-"]);
});

test.each([1, 3, 8, 1000])("frames come out whole from chunks of %i bytes", (size) => {
  const [written, read] = [new PassThrough(), new PassThrough()];
  const sent = [
    [2, "one"],
    [0, ""],
    [-1, "x".repeat(40)],
  ] as const;
  for (const [rank, text] of sent) writeFrame(written as never, rank, Buffer.from(text));
  const frames: unknown[] = [];
  readFrames(read as never, (rank, message) => frames.push([rank, String(message)]));
  const bytes: Buffer = written.read();
  for (let start = 0; start < bytes.length; start += size)
    read.emit("data", bytes.subarray(start, start + size));
  expect(frames).toEqual(sent);
});

test("an MPI module that is missing, or does not load, says what to install", () => {
  const path = userFolder({ "broken.node": "" });
  expect(() => loadMpi(path("none.node"))).toThrow(/^The MPI module was not built\..* Install Open MPI/);
  expect(() => loadMpi(path("broken.node"))).toThrow(/^The MPI module does not load .* Install Open MPI/);
  expect(1000 * silenceSeconds("Infinity")).toBeLessThan(2 ** 31);
  expect(() => silenceSeconds("soon")).toThrow("ESPALIER_RANK_TIMEOUT_S must be a number of seconds");
});
