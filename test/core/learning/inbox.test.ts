import { expect, onTestFinished, test, vi } from "vitest";
import { Inbox, type InboxSettings } from "../../../packages/core/src/learning/inbox.js";
import { madeResponse, newStore } from "../../support/traffic-store.js";

async function newInbox(changes: Partial<InboxSettings> = {}) {
  const { writer } = await newStore();
  const settings = { model: "m", tokenizer: "t", batchSize: 2, maxBacklog: 100, ...changes };
  const inbox = new Inbox(writer.reader, settings, { store: writer.reader.id, rated: 0, unrated: 0 });
  /** Serves an episode for each letter, and rates the capitals. */
  const serve = async (letters: string, model = "m") => {
    for (const id of letters) {
      await writer.record({ ...madeResponse(id, id), model });
      if (id < "a") await writer.feedback(id, 1);
    }
  };
  /** The letters of each whole batch that is ready. */
  const batches = async (now?: number) => {
    const taken: string[] = [];
    while (await inbox.fill(now)) taken.push((await inbox.take()).episodes.map(({ id }) => id).join(""));
    return taken;
  };
  return { writer, inbox, serve, batches };
}

test("this model's rated episodes come once each, oldest first, and again with new feedback", async () => {
  const { writer, serve, batches } = await newInbox();
  await serve("Ab");
  await serve("X", "another");
  await serve("CDEF");
  expect(await batches()).toEqual(["AC", "DE"]);
  await writer.feedback("A", 0);
  expect(await batches()).toEqual(["FA"]);
});

test("feedback that is sent again brings an episode back only if the episode has grown", async () => {
  const { writer, batches } = await newInbox({ batchSize: 1 });
  await writer.record(madeResponse("a", "E"));
  await writer.feedback("E", 1);
  await writer.feedback("chatcmpl-a", 2);
  expect(await batches()).toEqual(["E"]);
  for (const id of ["chatcmpl-a", "resp_a"]) expect(await writer.feedback(id, 2)).toBe("response");
  expect(await writer.feedback("E", 1)).toBe("episode");
  expect(await batches()).toEqual([]);

  await writer.record(madeResponse("later", "E"));
  await writer.feedback("chatcmpl-a", 2);
  expect(await batches()).toEqual([]);
  await writer.feedback("E", 1);
  expect(await batches()).toEqual(["E"]);
});

test("an episode that is deleted while it waits is not trained on", async () => {
  const { writer, serve, batches } = await newInbox();
  await serve("A");
  expect(await batches()).toEqual([]);
  await writer.delete("A");
  await serve("B");
  expect(await batches()).toEqual(["B"]);
});

test("a learner that is behind skips to the newest", async () => {
  const { inbox, serve, batches } = await newInbox({ maxBacklog: 4 });
  await serve("ABCDEFG");
  expect(await batches()).toEqual(["DE", "FG"]);
  expect(inbox.skipped).toBe(3);
});

test("unrated episodes that still wait for feedback are no backlog, even among rated ones", async () => {
  const { writer, serve, batches } = await newInbox({ maxBacklog: 2, scoreUnratedS: 100 });
  vi.useFakeTimers({ toFake: ["Date"], now: 0 });
  onTestFinished(() => void vi.useRealTimers());
  await serve("ab");
  vi.setSystemTime(50_000);
  await serve("CD");
  expect(await batches(60_000)).toEqual(["CD"]);
  const list = vi.spyOn(writer.reader, "list");
  await batches(60_100);
  // Polling does not list all that waits again and again.
  expect(list.mock.calls.map(([query]) => query?.rewarded)).toEqual([true]);
  expect(await batches(100_000)).toEqual(["ab"]);
});

test("a batch's episodes are read side by side", async () => {
  const { writer, serve, inbox } = await newInbox({ batchSize: 3 });
  await serve("ABC");
  // No read ends until all three have begun.
  const read = writer.reader.at.bind(writer.reader);
  const held: (() => void)[] = [];
  vi.spyOn(writer.reader, "at").mockImplementation(async (sequence) => {
    await new Promise<void>((resolve) => {
      if (held.push(resolve) === 3) for (const release of held) release();
    });
    return read(sequence);
  });
  expect(await inbox.fill()).toBe(true);
});
