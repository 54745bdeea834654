import { serve } from "espalier-rl";
import { expect, it, onTestFinished } from "vitest";
import { fuzzApi } from "../support/api-fuzz.js";
import { fuzzing } from "../support/fuzz.js";
import { userFolder } from "../support/user-folder.js";

const { seed, numRuns } = fuzzing(200);

it("answers or refuses every mutation of a request, schemas too", { timeout: 3_600_000 }, async () => {
  const server = await serve({ modelPath: "tiny", port: 0, threads: 1, record: userFolder()("traffic") });
  onTestFinished(() => server.close());
  // Other mutations than those of the quick test.
  const { statuses, faults } = await fuzzApi(server.baseURL, seed + 3, numRuns);
  console.info(statuses);
  expect(faults).toEqual([]);
});
