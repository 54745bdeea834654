import { readFileSync } from "node:fs";
import { expect, onTestFinished, test, vi } from "vitest";
import { loadAddon } from "../../../packages/backends/src/engine/addon.js";
import {
  restoreOptimizerState,
  saveOptimizerState,
} from "../../../packages/backends/src/engine/optimizer-state.js";
import { DeviceWeights } from "../../../packages/backends/src/engine/weight-set.js";
import { SafetensorsFile } from "../../../packages/core/src/index.js";
import { GraphBuilder } from "../../../packages/core/src/model/graph.js";
import { userFolder } from "../../support/user-folder.js";

const [ROWS, COLUMNS] = [1000, 300];

async function trainableTable(adam8bit: boolean) {
  const builder = new GraphBuilder();
  const table = builder.weight("table", [ROWS, COLUMNS]);
  const graph = builder.finish({ hidden: builder.embed(table), head: table, contextLength: 8 });
  const native = new (loadAddon().Model)(graph, "float32", true, 1);
  onTestFinished(() => native.close());
  await native.configure({ activationCheckpointing: false, adam8bit });
  return { native, weights: new DeviceWeights(native, graph.weights) };
}

// A stack of Kimi K2's experts has more numbers than a typed array can.
test.each([false, true])("a weight is restored some rows at a time (8-bit: %s)", async (adam8bit) => {
  const path = userFolder();
  const [saved, restored] = [await trainableTable(adam8bit), await trainableTable(adam8bit)];
  const values = new Float32Array(ROWS * COLUMNS).map((_, i) => i + 1);
  for (const part of ["value", "firstMoment", "secondMoment"] as const) {
    await saved.native.writeRows(0, part, 0, values);
  }
  await saveOptimizerState(saved.weights, path(""), 3);
  const before = readFileSync(path("optimizer.safetensors"));

  const read = vi.spyOn(SafetensorsFile.prototype, "read");
  onTestFinished(() => read.mockRestore());
  expect(await restoreOptimizerState(restored.weights, path(""))).toBe(3);
  expect(Math.max(...read.mock.settledResults.map(({ value }) => value.length))).toBeLessThan(values.length);
  await saveOptimizerState(restored.weights, path(""), 3);
  expect(readFileSync(path("optimizer.safetensors")).equals(before)).toBe(true);
});
