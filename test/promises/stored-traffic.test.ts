// The fixtures were written by the first release. Every later one must read them, so they are never remade.
import { cpSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it, onTestFinished } from "vitest";
import { Vocabulary } from "../../packages/core/src/chat/vocabulary.js";
import type { TokenSet } from "../../packages/core/src/contracts/backend.js";
import { Snapshot } from "../../packages/core/src/from-traffic/snapshot.js";
import { TrafficReader, TrafficWriter, tokenizerDigest } from "../../packages/core/src/traffic/index.js";
import { fixturePath } from "../support/model-fixtures.js";
import { userFolder } from "../support/user-folder.js";

function storedTraffic(): string {
  const directory = userFolder()("copy");
  cpSync(fixturePath("traffic-format-1"), directory, { recursive: true });
  return directory;
}

async function episodesIn(directory: string) {
  const episodes = [];
  for await (const episode of (await TrafficReader.open(directory, expect.fail)).episodes())
    episodes.push(episode);
  return episodes;
}

async function loadSnapshot(path: string): Promise<Snapshot> {
  const snapshot = new Snapshot();
  onTestFinished(() => snapshot.close());
  await snapshot.load(path, new AbortController().signal);
  return snapshot;
}

it("a store of format 1 is read whole, by its own index", async () => {
  const directory = storedTraffic();
  const index = readFileSync(join(directory, "segments/00000001.index"));
  const warnings: string[] = [];
  const writer = await TrafficWriter.open(directory, {}, { onWarning: (text) => warnings.push(text) });
  const episode = await writer.reader.episode("resp_b");
  expect(await writer.reader.episode("erased")).toBeUndefined();
  await writer.close();
  const question = { role: "user", content: "Your move é" };
  const tools = [{ type: "function", function: { name: "move" } }];
  const few = { ids: Int32Array.of(4, 300) };
  const drawn = (id: number, logprob: number, support: TokenSet) => {
    const distribution = { temperature: 0.7, support };
    return { id, forced: false, logprob, entropy: 0.25, weightVersion: 3, distribution };
  };
  const response = (id: string, content: string, choice: object) => ({
    ...{ id, model: "m", fingerprint: "fp", weightVersion: 3, tokenizer: "t" },
    choices: [
      {
        ...{ id, choice: 0, modelId: "model", tools, toolsJson: JSON.stringify(tools), reasoningTokens: 0 },
        template: { effort: "low" },
        reply: { role: "assistant", content, refusal: null },
        ...choice,
      },
    ],
  });
  expect(episode).toMatchObject({
    id: "game",
    feedback: { reward: 1 },
    responses: [{ sequence: 2 ** 32, feedback: { reward: -0.25 } }, {}],
  });
  expect(episode?.responses.map(({ time, sequence, feedback, ...rest }) => rest)).toEqual([
    response("chatcmpl-a", "4", {
      messages: [question],
      promptTokens: [1, 2, 3],
      tokens: [drawn(4, -0.1, few), { id: 5, forced: true, logprob: 0, entropy: 0, weightVersion: 3 }],
      finishReason: "stop",
    }),
    response("chatcmpl-b", "5", {
      messages: [question, { role: "user", content: "Again" }],
      promptTokens: [1, 2, 3, 4, 5, 9],
      tokens: [drawn(300, -0.5, few), drawn(5, -1.5, { bits: Uint32Array.of(33) })],
      finishReason: "length",
    }),
  ]);
  expect(readFileSync(join(directory, "segments/00000001.index"))).toEqual(index);
  expect(warnings).toEqual([]);
});

it("names a tokenizer as format 1 does, so that old traffic still matches its model", () => {
  const vocabulary = new Vocabulary(["a", undefined, "Ã©"], [], { type: "ByteLevel" });
  expect(tokenizerDigest({ vocabulary })).toBe("4de50b20a6d06bbe");
});

it("its logs alone give the same episodes, and it takes new feedback", async () => {
  const directory = storedTraffic();
  const indexed = await episodesIn(directory);
  expect(indexed.map(({ id }) => id)).toEqual(["game"]);
  rmSync(join(directory, "segments/00000001.index"));
  expect(await episodesIn(directory)).toEqual(indexed);
  const writer = await TrafficWriter.open(directory);
  await writer.feedback("game", 2).finally(() => writer.close());
  expect(await episodesIn(directory)).toMatchObject([
    { feedback: { reward: 2 }, responses: indexed[0].responses },
  ]);
});

it("a run's copy of that store, in format 1, holds the same episodes", async () => {
  const snapshot = await loadSnapshot(fixturePath("traffic-snapshot-1.bin"));
  expect([snapshot.choice, snapshot.tokenizers, snapshot.tasks.length]).toEqual(["choice", ["t"], 1]);
  expect([snapshot.at(0)]).toEqual(await episodesIn(fixturePath("traffic-format-1")));
});

it("a newer store is refused and left as it is, and so is a newer copy", async () => {
  const directory = storedTraffic();
  writeFileSync(join(directory, "traffic.json"), '{"format": 1000}');
  const newer = /has format version 1000, .* Upgrade/;
  await expect(TrafficReader.open(directory)).rejects.toThrow(newer);
  await expect(TrafficWriter.open(directory, { maxDays: 1 })).rejects.toThrow(newer);
  expect(readFileSync(join(directory, "traffic.json"), "utf8")).toBe('{"format": 1000}');
  expect(readdirSync(join(directory, "segments"))).toEqual(["00000001.index", "00000001.log"]);

  const header = Buffer.from('{"formatVersion": 1000}');
  const copy = userFolder({ copy: Buffer.concat([Buffer.of(header.length, 0, 0, 0), header]) })("copy");
  await expect(loadSnapshot(copy)).rejects.toThrow(newer);
});
