import { availableParallelism } from "node:os";
import { join } from "node:path";
import { execa } from "execa";
import { expect, test } from "vitest";
import { buildTargets } from "../support/cuda-builds.js";
import { scratchFolder } from "../support/model-fixtures.js";

/** Builds native/test for this machine, and returns the program. */
async function build(): Promise<string> {
  await buildTargets("build-native", { ESPALIER_TESTS: "ON" }, ["native_tests"]);
  return "build-native/native/test/native_tests";
}

/** The same for another processor. */
async function crossBuild(name: string, ...settings: string[]): Promise<string> {
  const folder = `build-${name}`;
  const strict = "-DCMAKE_COMPILE_WARNING_AS_ERROR=ON";
  await execa("cmake", ["-S", ".", "-B", folder, "-DESPALIER_TESTS=ON", strict, ...settings]);
  await execa("cmake", ["--build", folder, "--parallel", String(availableParallelism())]);
  return `${folder}/native/test/native_tests`;
}

async function has(...programs: string[]): Promise<boolean> {
  const results = await Promise.all(programs.map((name) => execa(name, ["--version"], { reject: false })));
  return results.every(({ failed }) => !failed);
}

const onX86 = process.arch === "x64";
const canEmulateX86 = onX86 && (await has("qemu-x86_64"));
const canEmulateArm = onX86 && (await has("qemu-aarch64", "aarch64-linux-gnu-g++"));

test("the engine's own tests pass on every instruction set of this CPU", async () => {
  expect((await execa(await build())).stdout).toMatch(/OK \] EachDevice\/Models\.MatchesTheReference/);
});

// test/release has the whole engine under it, which takes minutes to build.
test("the thread pool has no race that ThreadSanitizer can see", async () => {
  const program = join(scratchFolder(), "pool");
  const sources = ["native/cpu/thread_pool.cpp", "native/test/thread_pool_test.cpp"];
  const flags = ["-std=c++20", "-fsanitize=thread", "-Inative", "-lgtest_main", "-lgtest", "-pthread"];
  await execa("c++", [...sources, ...flags, "-o", program]);
  expect((await execa(program)).stdout).toContain("OK ] ThreadPool.RunsEachTaskOnce");
});

// Nothing else builds it but a run of the benchmark.
test("the matmul's benchmark compiles against the engine", async () => {
  const flags = ["-std=c++20", "-fsyntax-only", "-Inative"];
  expect(await execa("c++", [...flags, "bench/matmul/main.cpp"])).toMatchObject({ stderr: "" });
});

// qemu takes several hundred times as long over AVX, so these are the cheapest tests that between them run a
// transformer forward and backward, the head and both optimizers. The rest run on the same kernels above.
const ONCE_THROUGH = [
  "ASampleScoresAsItWasDrawn",
  "NaNWeights*",
  "SamplesMatch*",
  "Adam*MatchesTheReference",
];

// An inline function compiled for a newer CPU could be linked into an older one's kernels.
test.runIf(canEmulateX86).each([
  ["Haswell", "avx2"],
  ["Nehalem", "sse2"],
])("an emulated %s meets no instruction beyond %s", async (cpu, path) => {
  const tests = ONCE_THROUGH.map((name) => `EachDevice/*.${name}/${path}_bfloat16`);
  const filter = `--gtest_filter=${tests.join(":")}:Engine.*`;
  const { stdout } = await execa("qemu-x86_64", ["-cpu", cpu, await build(), filter]);
  expect(stdout.match(/OK \] EachDevice/g)).toHaveLength(5);
});

test.runIf(canEmulateArm)("the NEON kernels pass under emulation", async () => {
  const program = await crossBuild(
    "neon",
    "-DCMAKE_SYSTEM_NAME=Linux",
    "-DCMAKE_SYSTEM_PROCESSOR=aarch64",
    "-DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc",
    "-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++",
    "-DGOOGLETEST_SOURCE_DIR=/usr/src/googletest",
  );
  // The tests that use no CPU kernel ran above, and checkpointing only repeats the others' passes.
  const filter = "--gtest_filter=EachDevice/*:Engine.*-*.CheckpointingLeaves*";
  // Plain Armv8.0, which the kernels must keep to. The default has SVE, whose wide registers slow qemu down.
  const machine = ["-cpu", "cortex-a72", "-L", "/usr/aarch64-linux-gnu"];
  const { stdout } = await execa("qemu-aarch64", [...machine, program, filter]);
  expect(stdout).toContain("OK ] EachDevice/Models.MatchesTheReference/neon_bfloat16");
});
