import { statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { expect, it } from "vitest";
import type { SampledToken } from "../../../packages/core/src/contracts/backend.js";
import type { Message } from "../../../packages/core/src/contracts/chat.js";
import { TrafficReader } from "../../../packages/core/src/traffic/index.js";
import { madeResponse, newStore } from "../../support/traffic-store.js";
import { userFolder } from "../../support/user-folder.js";

const support = fc.oneof(
  fc.uniqueArray(fc.nat(200_000), { maxLength: 12 }).map((ids) => ({ ids: Int32Array.from(ids).sort() })),
  fc.uint32Array({ maxLength: 12 }).map((bits) => ({ bits })),
  fc.constant({ ids: Int32Array.of(1) }),
  fc.constant({ bits: Uint32Array.of(0, 1).subarray(1) }),
);
const token = fc.record({
  id: fc.nat(3),
  forced: fc.boolean(),
  logprob: fc.oneof({ weight: 9, arbitrary: fc.float() }, fc.double(), fc.constant(-0)),
  entropy: fc.float(),
  weightVersion: fc.nat(1),
  distribution: fc.option(
    fc.record({ temperature: fc.constantFrom(0.7, 1), support }, { requiredKeys: ["temperature"] }),
    { nil: undefined },
  ),
});
const choice = fc.record({
  promptTokens: fc.array(fc.nat(1)),
  tokens: fc.array(token),
  messages: fc.array(
    fc.constantFrom("a", "\ud800\0\u2028").map((content): Message => ({ role: "user", content })),
  ),
  toolsJson: fc.constantFrom(undefined, "[1.0]", "[]"),
});

it("gives back each response bit for bit, whatever it shares with earlier ones", async () => {
  const { writer, directory } = await newStore({ maxGb: 0.001 });
  const shapes = fc.sample(fc.array(choice, { minLength: 1, maxLength: 3 }), { seed: 1, numRuns: 90 });
  const responses = shapes.map((shape, i) => ({
    ...madeResponse(`${i}`, `episode ${i % 3}`),
    choices: shape.map((changes, choice) => madeResponse(`${i}`, "", { ...changes, choice }).choices[0]),
  }));
  for (let i = 0; i < responses.length; i += 10) {
    await Promise.all(responses.slice(i, i + 10).map((response) => writer.record(response)));
  }
  const reader = await TrafficReader.open(directory);
  for (const id of ["episode 0", "episode 1", "episode 2"]) {
    const stored = (await reader.episode(id))?.responses.map(({ time, sequence, ...rest }) => rest);
    const given = responses.filter(({ episodeId }) => episodeId === id).map(({ episodeId, ...rest }) => rest);
    expect(stored).toEqual(given);
  }
});

it("stores a conversation's earlier turns and repeated bitmasks once", async () => {
  const { writer, read } = await newStore();
  const noise = fc.sample(fc.noBias(fc.nat()), { seed: 2, numRuns: 8000 });
  const bits = Uint32Array.from(noise.slice(0, 4748));
  const tokens = noise.slice(0, 50).map((): SampledToken => {
    const distribution = { temperature: 1, support: { bits: bits.slice() } };
    return { id: 7, forced: false, logprob: -1, entropy: 1, weightVersion: 0, distribution };
  });
  const turn = (number: number) =>
    madeResponse(`${number}`, "long", {
      messages: noise.slice(0, 500 + number).map((word) => ({ role: "user", content: `${word}` })),
      promptTokens: noise.slice(0, 4000 + number),
      tokens,
    });
  await writer.record(turn(0));
  const first = writer.bytes;
  expect(first).toBeLessThan(50_000);
  for (let number = 1; number <= 5; number++) await writer.record(turn(number));
  expect((writer.bytes - first) / 5).toBeLessThan(500);
  const [{ responses }] = await read();
  const sets = responses.flatMap(({ choices }) =>
    choices[0].tokens.map((token) => token.distribution?.support),
  );
  expect([...new Set(sets)]).toEqual([{ bits }]);
});

it("refuses a damaged manifest and a folder without traffic", async () => {
  const { writer, directory, reopen } = await newStore();
  await writer.record(madeResponse("a"));
  await writer.close();
  writeFileSync(join(directory, "traffic.json"), "{");
  await expect(reopen()).rejects.toThrow(/traffic.json is not JSON/);
  await expect(TrafficReader.open(userFolder()())).rejects.toThrow(/has no recorded traffic/);
});

it("has one writer, keeps its files private, and makes no path of an id", async () => {
  const { writer, directory, reopen, files, read } = await newStore();
  await expect(reopen()).rejects.toThrow(`is being written by process ${process.pid}`);
  await writer.record(madeResponse("a", "../../x"));
  await writer.close();
  expect(files("").map((path) => path.slice(directory.length))).toEqual([
    "/segments/00000001.index",
    "/segments/00000001.log",
  ]);
  const paths = [directory, join(directory, "segments"), join(directory, "traffic.json"), ...files("")];
  expect(paths.map((path) => statSync(path).mode & 0o077)).toEqual([0, 0, 0, 0, 0]);
  expect(await read()).toMatchObject([{ id: "../../x" }]);
});
