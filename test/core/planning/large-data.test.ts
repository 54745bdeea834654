import { rmSync, writeFileSync } from "node:fs";
import { afterEach, expect, test, vi } from "vitest";
import { type Hooks, train } from "../../../packages/index.js";
import { outcomeOf } from "../../support/small-run.js";
import { TEST_BACKEND } from "../../support/test-backend.js";
import { userFolder } from "../../support/user-folder.js";
import { afterStep, watch } from "../../support/watch.js";

afterEach(() => vi.unstubAllEnvs());

const linesOf = (numbers: number[]) =>
  numbers.map((n) => `${JSON.stringify({ prompt: `Say ${n}`, completion: `${n}`, answer: n })}\n`).join("");
const NUMBERS = [0, 1, 2, 3, 4, 5, 6, 7];

function setUp() {
  const path = userFolder({ "d.jsonl": linesOf(NUMBERS) });
  const base = { modelPath: "tiny", backend: TEST_BACKEND, datasetPath: path("d.jsonl"), learningRate: 1e-3 };
  return { path, config: { ...base, batchSize: 3 } };
}

test.each([{ algo: "sft" }, { reward: ["f1"], nSamples: 2, maxNewTokens: 2, entropyCoef: 0.1 }])(
  "%o ends the same from memory as from disk, whatever happens to the data file meanwhile",
  async (method) => {
    const { path, config } = setUp();
    const shared = { ...config, ...method, valSplit: 0.25 };
    await train({ ...shared, savePath: path("small") }, { onWarning() {} });
    vi.stubEnv("ESPALIER_DATA_MEMORY_MIB", "0");
    const onProgress: Hooks["onProgress"] = ({ kind }) => {
      if (kind === "loading") writeFileSync(path("d.jsonl"), linesOf(NUMBERS.toReversed()));
      if (kind === "step") rmSync(path("d.jsonl"), { force: true });
    };
    await train({ ...shared, savePath: path("indexed") }, { onProgress, onWarning() {} });
    expect(outcomeOf(path("indexed"))).toEqual(outcomeOf(path("small")));
  },
);

test("resuming on changed data names the lines", async () => {
  const { path, config } = setUp();
  const resuming = { ...config, algo: "sft", savePath: path("run"), resume: true };
  await train(resuming, watch(afterStep(1)));
  writeFileSync(path("d.jsonl"), `\n${linesOf([0, 1, 99, ...NUMBERS.slice(2)])}`);
  await expect(train(resuming)).rejects.toThrow(`8 rows became 9, and 1 row is new (${path("d.jsonl")}:4)`);
});
