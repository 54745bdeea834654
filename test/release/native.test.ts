// Each test has a build of its own. They need g++, clang, GoogleTest and Open MPI, on Linux.
import { execa } from "execa";
import { expect, test } from "vitest";
import { loadAddon } from "../../packages/backends/src/engine/addon.js";
import { buildTargets } from "../support/cuda-builds.js";

const FUZZED_MODELS = 5000;

/** Builds the engine's own tests, and runs them: by default, all of them on every instruction set here. */
async function passNativeTests(folder: string, variables: Record<string, string>, filter = "*") {
  await buildTargets(folder, { ESPALIER_TESTS: "ON", ...variables }, ["native_tests"]);
  const { stdout } = await execa(`${folder}/native/test/native_tests`, [`--gtest_filter=${filter}`]);
  expect(stdout).toContain("OK ] EachDevice/Models.TrainingIsRepeatableAtAnyNumberOfThreads");
}

const ADDRESS = { CMAKE_CXX_COMPILER: "g++", ESPALIER_SANITIZERS: "address,undefined" };

test("the engine passes under AddressSanitizer and UBSan", () => passNativeTests("build-asan", ADDRESS));

test("the addon survives fuzzing under AddressSanitizer and UBSan", async () => {
  await buildTargets("build-asan", ADDRESS, ["espalier"]);
  // Node.js is not instrumented, so the runtime must be loaded first, with the C++ library that it hooks.
  const libraries = await Promise.all(
    ["libasan.so", "libstdc++.so"].map((name) => execa("g++", [`-print-file-name=${name}`])),
  );
  const env = { LD_PRELOAD: libraries.map(({ stdout }) => stdout).join(" "), ASAN_OPTIONS: "detect_leaks=0" };
  const args = ["test/support/addon-fuzz/main.ts", "build-asan/Release/espalier.node", `${FUZZED_MODELS}`];
  const { stdout } = await execa(process.execPath, ["node_modules/.bin/jiti", ...args], { env });
  expect(JSON.parse(stdout).succeeded.score).toBeGreaterThan(0);
});

// Every instruction set shares out its work by the same code, and the other tests have one thread.
test("the threaded tests pass under ThreadSanitizer", () =>
  passNativeTests(
    "build-tsan",
    { CMAKE_CXX_COMPILER: "g++", ESPALIER_SANITIZERS: "thread" },
    `ThreadPool.*:EachDevice/*/${loadAddon().describeCpu().path}_*`,
  ));

test("clang builds every module but CUDA's with no warning, and its engine passes", async () => {
  const variables = { CMAKE_CXX_COMPILER: "clang++", ESPALIER_MPI: "ON" };
  await buildTargets("build-clang", variables, ["espalier", "espalier-mpi"]);
  await passNativeTests("build-clang", variables);
});
