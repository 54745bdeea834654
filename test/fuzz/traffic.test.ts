import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { brotliCompressSync, brotliDecompressSync, constants } from "node:zlib";
import fc from "fast-check";
import { expect, it } from "vitest";
import { bodyOf, decodeFrame, encodeFrame, HEADER_BYTES } from "../../packages/core/src/traffic/frame.js";
import type { TrafficEpisode } from "../../packages/core/src/traffic/index.js";
import { plainEpisode } from "../../packages/core/src/traffic/plain-episode.js";
import { fuzzing } from "../support/fuzz.js";
import { mutatedJson } from "../support/mutated-json.js";
import { madeResponse, newStore } from "../support/traffic-store.js";

/** Overwrites, inserts, removes or cuts off some bytes. */
const damage = fc
  .tuple(
    fc.constantFrom("overwrite", "overwrite", "insert", "remove", "cut"),
    fc.noBias(fc.nat()),
    fc.oneof(
      fc.uint8Array({ minLength: 1, maxLength: 4 }),
      fc.constantFrom(0, 255).map((byte) => Buffer.alloc(9, byte)),
    ),
  )
  .map(([kind, place, bytes]) => (sound: Buffer) => {
    const at = place % sound.length;
    const put = kind === "overwrite" || kind === "insert" ? [bytes] : [];
    const rest = sound.subarray(kind === "cut" ? sound.length : kind === "insert" ? at : at + bytes.length);
    return Buffer.concat([sound.subarray(0, at), ...put, rest]);
  });

async function smallStore() {
  const store = await newStore();
  const tokens = [{ ids: Int32Array.of(4, 300) }, { bits: Uint32Array.of(33) }].map((support) => ({
    ...madeResponse("").choices[0].tokens[0],
    distribution: { temperature: 1, support },
  }));
  for (const stem of "abc")
    await store.writer.record(madeResponse(stem, stem === "b" ? "B" : "A", { tokens }));
  await store.writer.feedback("A", 1);
  await store.writer.record(madeResponse("d"));
  await store.writer.close();
  const [[log], [index]] = [".log", ".index"].map(store.files);
  return { ...store, log, index, sound: await store.read() };
}

const responsesOf = (episodes: TrafficEpisode[]) => episodes.flatMap(({ responses }) => responses);

it("a damaged index loses nothing", async () => {
  const { index, read, sound, warnings } = await smallStore();
  const bytes = readFileSync(index);
  const property = fc.asyncProperty(damage, async (harm) => {
    writeFileSync(index, harm(bytes));
    expect([await read(), warnings]).toEqual([sound, []]);
  });
  await fc.assert(property, fuzzing(15));
});

it("a damaged log gives only what was written, and all that came before the damage", async () => {
  const { log, index, read, sound, warnings } = await smallStore();
  const [bytes, indexBytes] = [readFileSync(log), readFileSync(index)];
  const written = responsesOf(sound).sort((a, b) => a.sequence - b.sequence);
  const endOf = (offset: number) => decodeFrame(bytes.subarray(offset), offset)?.end ?? Number.NaN;
  const property = fc.asyncProperty(damage, fc.boolean(), async (harm, isIndexed) => {
    const harmed = harm(bytes);
    writeFileSync(log, harmed);
    if (isIndexed) writeFileSync(index, indexBytes);
    else rmSync(index, { force: true });
    warnings.length = 0;
    const episodes = await read();
    const found = responsesOf(episodes);
    const isBeforeDamage = ({ sequence }: { sequence: number }) => {
      const end = endOf(sequence % 2 ** 32);
      return bytes.subarray(0, end).equals(harmed.subarray(0, end));
    };
    expect(written).toEqual(expect.arrayContaining(found));
    expect(found).toEqual(expect.arrayContaining(written.filter(isBeforeDamage)));
    for (const { id, feedback } of episodes) if (feedback) expect([id, feedback.reward]).toEqual(["A", 1]);
    // With no index, a lost end looks like a kill. Zeros at a payload's start look like a deletion.
    if (isIndexed && found.length < written.length && !harmed.includes(Buffer.alloc(9), HEADER_BYTES)) {
      expect(warnings).toEqual([expect.stringContaining("is damaged at byte")]);
    }
  });
  await fc.assert(property, fuzzing(30));
});

it("a record that makes no sense under a sound checksum does not keep the others from being read", async () => {
  const { log, index, read } = await smallStore();
  rmSync(index);
  const bytes = readFileSync(log);
  const frame = decodeFrame(bytes, 0);
  const body = frame && bodyOf(bytes.subarray(HEADER_BYTES, frame.end));
  if (!frame || !body) throw new Error("The log does not start with a record.");
  const plain = brotliDecompressSync(body);
  const jsonEnd = 4 + plain.readUInt32LE();
  const compress = (data: Buffer) =>
    brotliCompressSync(data, { params: { [constants.BROTLI_PARAM_QUALITY]: 0 } });
  const stored = JSON.parse(plain.toString("utf8", 4, jsonEnd));
  const withChoice = (choice: unknown) => {
    const json = Buffer.from(JSON.stringify({ ...stored, choices: [choice] }));
    return compress(
      Buffer.concat([Buffer.from(Uint32Array.of(json.length).buffer), json, plain.subarray(jsonEnd)]),
    );
  };
  const bodies = fc.oneof(
    { weight: 3, arbitrary: mutatedJson(stored.choices[0]).map(withChoice) },
    damage.map((harm) => compress(harm(plain))),
    damage.map((harm) => harm(body)),
  );
  const kinds = fc.constantFrom("response", "response", "response", "feedback" as const);
  const property = fc.asyncProperty(bodies, kinds, async (harmed, kind) => {
    const label = { ...frame, kind, response: "1".repeat(32) };
    writeFileSync(log, Buffer.concat([bytes, encodeFrame(label, harmed, bytes.length).bytes]));
    const ids = (await read()).map(plainEpisode).flatMap(({ responses }) => responses.map(({ id }) => id));
    expect(ids).toEqual(expect.arrayContaining([..."abcd"].map((stem) => `chatcmpl-${stem}`)));
  });
  await fc.assert(property, fuzzing(30));
});
