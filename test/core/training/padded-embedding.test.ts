import { gspoLoss, writeModelFolder } from "espalier-rl";
import { expect, it } from "vitest";
import { copyFolder, open, readWeights, scratchFolder } from "../../support/model-fixtures.js";
import { alternatingBatch, tinyTrainer } from "../../support/tiny-trainer.js";

/** `tiny` with nine rows of zeros for each token, on which most of its probability would fall. */
async function paddedTiny(): Promise<string> {
  const tiny = await open("tiny");
  const weights = await readWeights(tiny);
  const write = async (folder: string, source: typeof tiny) => {
    await writeModelFolder(folder, source, {
      dtype: "float32",
      async read({ name, shape }) {
        const values = new Float32Array(shape.reduce((a, b) => a * b));
        values.set(weights.get(name) ?? []);
        return values;
      },
    });
    return folder;
  };
  const plain = await write(scratchFolder(), tiny);
  const padded = copyFolder(plain, "config.json", { vocab_size: 10 * tiny.graph.vocabSize });
  return write(padded, await open(padded));
}

it("samples no id past the tokenizer's on the engine, and trains on those samples with no gap", async () => {
  const trainer = await tinyTrainer({ modelPath: await paddedTiny() });
  const rollouts = await trainer.rolloutBatch(["a"], { nSamples: 8, sampling: { maxNewTokens: 8 } });
  const sampled = rollouts[0].sequences.flatMap(({ tokens }) => tokens);
  expect(sampled.length).toBeGreaterThan(32);
  expect(Math.max(...sampled)).toBeLessThan(trainer.getTokenizer().size);
  expect((await trainer.train(alternatingBatch(rollouts), gspoLoss())).logprobGap).toBe(0);
});
