import { GraphBuilder, SafetensorsFile, writeSafetensors } from "espalier-rl";
import { expect, onTestFinished, test } from "vitest";
import { loadAddon } from "../../../packages/backends/src/engine/addon.js";
import { DeviceWeights, valuesFrom } from "../../../packages/backends/src/engine/weight-set.js";
import { userFolder } from "../../support/user-folder.js";

test.each([
  { trainable: true, byRows: false },
  { trainable: false, byRows: true },
])("a weight of several chunks is loaded and saved whole: %o", async ({ trainable, byRows }) => {
  const builder = new GraphBuilder();
  const table = builder.weight("table", [2001, 300]);
  const graph = builder.finish({ hidden: builder.embed(table), head: table, contextLength: 8 });
  const native = new (loadAddon().Model)(graph, "float32", trainable, 1);
  onTestFinished(() => native.close());
  const values = Float32Array.from({ length: 2001 * 300 }, (_, i) => i);
  const weights = new DeviceWeights(native, graph.weights);
  await weights.write(
    valuesFrom({
      read: () => (byRows ? Promise.reject(new Error("It was read whole.")) : Promise.resolve(values)),
      readRows: byRows
        ? async (_, first, rows) => values.slice(first * 300, (first + rows) * 300)
        : undefined,
      close: async () => {},
    }),
  );

  const path = userFolder()("table.safetensors");
  const [weight] = graph.weights;
  const read = () => weights.read(weight);
  await writeSafetensors(path, [{ ...weight, dtype: "float32", read }]);
  const file = await SafetensorsFile.open(path);
  onTestFinished(() => file.close());
  expect((await file.read("table")).findIndex((value, i) => value !== i)).toBe(-1);
});
