import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { execa } from "execa";
import { expect, test } from "vitest";
import { buildEngine, removeObjects } from "../../install/build.js";
import { BUILD_TOOLS, fakeMachine, nvcc } from "../support/fake-machine.js";

/** A machine with nvcc and an earlier build, on which the compiler fails for the settings in `failing`. */
function setUp(failing: readonly string[]) {
  const { path, env } = fakeMachine({
    ...BUILD_TOOLS,
    "bin/nvcc": nvcc("13.0"),
    "build/Release/espalier-cuda.node": "",
  });
  const configured: (readonly string[])[] = [];
  const said: string[] = [];
  const cmakeJs = (args: readonly string[]) => {
    if (args[0] === "configure") return configured.push(args) > 0;
    return !failing.some((setting) => configured.at(-1)?.includes(`--CDESPALIER_CUDA=${setting}`));
  };
  return {
    path,
    configured,
    said,
    build: (more = {}) =>
      buildEngine(path("build"), { ...env, ...more }, { cmakeJs, say: (text) => said.push(text) }),
    record: () => JSON.parse(readFileSync(path("build/cuda.json"), "utf8")),
  };
}

test("a build passes its plan to CMake, and records it", () => {
  const { path, configured, build, record } = setUp([]);
  build({ ESPALIER_TESTS: "1", CUDAARCHS: "90" });
  expect(configured.map((args) => args.slice(3))).toEqual([
    [
      "--CDESPALIER_CUDA=ON",
      `--CDCMAKE_CUDA_COMPILER=${path("bin/nvcc")}`,
      "--CDCMAKE_CUDA_ARCHITECTURES=90",
      "--CDESPALIER_TESTS=ON",
    ],
  ]);
  expect(record().summary).toBe("CPU and CUDA devices: nvcc 13.0 for 90.");
});

test("npx builds what was never built, and leaves a finished build alone", () => {
  const { configured, build, record } = setUp([]);
  build({ npm_command: "exec", CUDAARCHS: "90" });
  build({ npm_command: "exec", ESPALIER_CUDA: "0" });
  expect(configured).toHaveLength(1);
  expect(record().summary).toBe("CPU and CUDA devices: nvcc 13.0 for 90.");
});

test("ESPALIER_BUILD_NATIVE=0 needs no tool, and leaves an earlier build as it is", () => {
  const { configured, build, record } = setUp([]);
  build({ ESPALIER_BUILD_NATIVE: "0", PATH: "" });
  expect([configured, record().leftOut]).toEqual([[], true]);
  build();
  build({ ESPALIER_BUILD_NATIVE: "0" });
  expect([configured.length, record().leftOut]).toEqual([1, undefined]);
  expect(() => build({ ESPALIER_BUILD_NATIVE: "no" })).toThrow("ESPALIER_BUILD_NATIVE must be 0 or 1");
});

test("a missing tool leaves an earlier build as it is, and only the modules and the record are kept", () => {
  const { path, build } = setUp([]);
  build();
  expect(() => build({ PATH: "" })).toThrow("no C++ compiler");
  writeFileSync(path("build/CMakeCache.txt"), "");
  removeObjects(path("build"));
  expect(readdirSync(path("build")).sort()).toEqual(["Release", "cuda.json"]);
});

test("a CUDA build that fails says so, and leaves the CPU device and no older CUDA one", () => {
  const { path, configured, said, build, record } = setUp(["ON"]);
  build();
  expect(configured.at(-1)).toContain("--CDESPALIER_CUDA=OFF");
  expect(said.at(-1)).toMatch(/^Only the CPU device was built\..* failed\. cuBLAS was not found/);
  expect(record().skipped).toContain("failed");
  expect(existsSync(path("build/Release/espalier-cuda.node"))).toBe(false);
});

test("it is an error to be left with less than was asked for", () => {
  expect(() => setUp(["ON"]).build({ ESPALIER_CUDA: "1" })).toThrow("The CUDA device was not built");
  expect(() => setUp(["ON", "OFF"]).build()).toThrow("The engine did not compile");
});

test("the script fails in one line, before it touches the build", async () => {
  const args = ["node_modules/jiti/lib/jiti-cli.mjs", "install/main.ts"];
  const env = { ...fakeMachine({}).env, npm_command: "install", CUDA_HOME: "", ESPALIER_CUDA: "1" };
  expect(await execa(process.execPath, args, { env, reject: false })).toMatchObject({
    exitCode: 1,
    stderr: "error: ESPALIER_CUDA is 1, but nvcc was not found on PATH or under CUDA_HOME.",
  });
});

test("MPI is added once the engine is built, and a broken one costs nothing else", () => {
  const { path, env } = fakeMachine({ ...BUILD_TOOLS, "mpi/bin/mpicxx": "" });
  const build = (isBroken: boolean, more = {}) => {
    const cmakeJs = (args: readonly string[]) => !(isBroken && args.includes("--CDESPALIER_MPI=ON"));
    buildEngine(path("build"), { ...env, MPI_HOME: path("mpi"), ...more }, { cmakeJs, say: () => {} });
    return JSON.parse(readFileSync(path("build/cuda.json"), "utf8")).mpi;
  };
  expect(build(false)).toEqual({ compiler: path("mpi/bin/mpicxx") });
  expect(build(true).skipped).toContain("mpicxx failed");
  expect(build(false, { ESPALIER_MPI: "0" }).skipped).toBe("ESPALIER_MPI was 0.");
  expect(build(false, { MPI_HOME: "" }).skipped).toContain("mpicxx was not found");
  expect(() => build(true, { ESPALIER_MPI: "1" })).toThrow("The MPI module was not built");
  expect(() => build(false, { ESPALIER_MPI: "1", MPI_HOME: "" })).toThrow("ESPALIER_MPI is 1");
});
