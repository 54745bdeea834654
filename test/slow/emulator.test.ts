import { execa } from "execa";
import { beforeAll, describe, expect, test } from "vitest";
import { buildTargets } from "../support/cuda-builds.js";

const BUILD_TIMEOUT_MS = 900_000;
const FOLDER = "build-sanitized";
const WHOLE_MODELS = "EachDevice/*";
/** These repeat the same passes, which takes minutes when sanitized. The plain build runs them. */
const REPETITIVE = "*.CheckpointingLeaves*:*.ScoresDoNotDependOnHow*:*.TrainingIsRepeatable*";

describe.runIf(process.platform === "linux")("under the emulator, AddressSanitizer and UBSan", () => {
  beforeAll(async () => {
    const variables = {
      ESPALIER_CUDA: "emulated",
      ESPALIER_TESTS: "ON",
      ESPALIER_SANITIZERS: "address,undefined",
    };
    await buildTargets(FOLDER, variables, ["cuda_tests", "emulator_tests"]);
  }, BUILD_TIMEOUT_MS);

  async function runCudaTests(filter: string, order: string): Promise<string> {
    const env = { ESPALIER_EMULATOR_ORDER: order };
    return (await execa(`${FOLDER}/native/test/cuda_tests`, [`--gtest_filter=${filter}`], { env })).stdout;
  }

  test("the emulator catches what it claims to", async () => {
    const { stdout } = await execa(`${FOLDER}/native/test/emulator/emulator_tests`);
    expect(stdout).toContain("OK ] Emulator.TheSanitizersStopAKernelAtItsBadAccess");
  });

  test.concurrent("whole models pass with their threads shuffled", async () => {
    const output = await runCudaTests(`${WHOLE_MODELS}-${REPETITIVE}`, "1");
    expect(output).toContain("OK ] EachDevice/Models.MatchesTheReference/cuda_bfloat16");
  });

  // Any two threads take their turns one way round in the first order, and the other way in the second.
  test.concurrent.each(["forward", "reverse"])("every kernel passes in %s order", async (order) => {
    const output = await runCudaTests(`-${WHOLE_MODELS}`, order);
    expect(output).toContain("OK ] Matmul.EveryTileMatchesTheReference");
  });
});
