import fc from "fast-check";
import { expect, test } from "vitest";
import { loadAddon } from "../../packages/backends/src/engine/addon.js";
import { AddonFuzzer } from "../support/addon-fuzz/session.js";
import { fuzzing } from "../support/fuzz.js";

test("any graph, arguments and order of calls give a result or a clear error, never a crash", async () => {
  const addon = loadAddon();
  const fuzzer = new AddonFuzzer(addon);
  const cases = fc.noShrink(fc.noBias(fc.nat()));
  await fc.assert(
    fc.asyncProperty(cases, (seed) => fuzzer.run(seed)),
    fuzzing(300),
  );

  // The cases get past the checks too. Only `connect` and the two ops across ranks need MPI.
  const methods = Object.getOwnPropertyNames(addon.Model.prototype).filter((name) => name !== "constructor");
  expect(methods.filter((method) => !fuzzer.succeeded[method])).toEqual(["connect"]);
  expect(Object.keys(fuzzer.refused)).toEqual(expect.arrayContaining(["new", "sample", "score", "close"]));
  expect(fuzzer.trainedOps.size).toBeGreaterThanOrEqual(24);
});
