import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import {
  decodePass,
  decodeSample,
  encodePass,
  Message,
  type Pass,
} from "../../../packages/backends/src/tinker/wire.js";
import { readPass } from "../../support/tinker/messages.js";

const official = JSON.parse(
  readFileSync(new URL("../../fixtures/tinker-wire.json", import.meta.url), "utf8"),
  (key, value) =>
    ["weights", "advantages", "logprobs"].includes(key) && typeof value[0] === "number"
      ? Float32Array.from(value)
      : value,
);

test.each<{ pass: Pass; hex: string }>(official.requests)(
  "a $pass.lossFn pass has the bytes that the official client sends",
  ({ pass, hex }) => {
    expect(Buffer.from(encodePass("run:train:0", 200, pass)).toString("hex")).toBe(hex);
  },
);

test("the stand-in reads the official client's bytes", () => {
  const [, { pass, hex }] = official.requests;
  const { data, ...rest } = readPass(Buffer.from(hex, "hex"));
  expect(rest).toEqual({ ...pass, data: undefined, model_id: "run:train:0", seq_id: 200 });
  expect(data[0]).toEqual({ input: [5, 300, 70000], targets: [300, 70000, 2], ...pass.data[0].inputs });
});

test("replies are read as the official client reads them", () => {
  const { passReply, sampleReply } = official;
  const { logprobs, metrics } = decodePass(Buffer.from(passReply.hex, "hex"));
  expect([logprobs.map((row) => [...row]), metrics]).toEqual([passReply.logprobs, passReply.metrics]);
  const sample = decodeSample(Buffer.from(sampleReply.hex, "hex"));
  expect([...sample.tokens]).toEqual(sampleReply.read.tokens);
  expect(sample.logprobs).toEqual(sampleReply.read.logprobs);
  expect([...sample.promptLogprobs].map((x) => (Number.isNaN(x) ? null : x))).toEqual(
    sampleReply.read.promptLogprobs,
  );
});

test("a message that is cut short is an error", () => {
  expect(() => new Message(Buffer.from(official.passReply.hex, "hex").subarray(0, 30))).toThrow();
});
