import { serve } from "espalier-rl";
import { expect, it, onTestFinished } from "vitest";
import { fuzzApi } from "../support/api-fuzz.js";
import { fuzzing } from "../support/fuzz.js";
import { userFolder } from "../support/user-folder.js";

it("answers or refuses every mutation of a request", async () => {
  const server = await serve({ modelPath: "tiny", port: 0, threads: 1, record: userFolder()("traffic") });
  onTestFinished(() => server.close());
  // A refused schema costs a new thread, so schemas are left to the slow test.
  const { seed, numRuns } = fuzzing(200);
  const { statuses, faults } = await fuzzApi(server.baseURL, seed, numRuns, false);
  expect(faults).toEqual([]);
  expect(statuses[200]).toBeGreaterThan(10);
  expect(statuses[400]).toBeGreaterThan(100);
});
