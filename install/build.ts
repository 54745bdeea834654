import { existsSync, mkdirSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import {
  type CudaPlan,
  cmakeVariables,
  jobCount,
  type MpiPlan,
  planCuda,
  planMpi,
  switchOf,
} from "./plan.js";
import { compilerFlags, requireBuildTools } from "./prerequisites.js";
import type { Environment } from "./toolkit.js";

/** npm hides what an install script prints, so `espalier check` reads the outcome from this file. */
const RECORD = "cuda.json";
const MODULES = "Release";

/** What a build works with. */
export interface BuildTools {
  /** Runs cmake-js with these arguments, and returns whether it succeeded. */
  cmakeJs(args: readonly string[]): boolean;
  say(text: string): void;
}

/** Builds the engine in `folder`, with CUDA and MPI if it can. Throws if it leaves less than was asked for. */
export function buildEngine(folder: string, env: Environment, { cmakeJs, say }: BuildTools): void {
  const hasRecord = existsSync(join(folder, RECORD));
  // The first `npx espalier` in a clone installs it again, without the variables that the build was given.
  if (env.npm_command === "exec" && hasRecord) return;
  if (switchOf(env, "ESPALIER_BUILD_NATIVE") === false) {
    say("ESPALIER_BUILD_NATIVE is 0, so the engine is not compiled.");
    if (!hasRecord)
      writeRecord(folder, { summary: "No engine: ESPALIER_BUILD_NATIVE was 0.", leftOut: true });
    return;
  }
  const jobs = String(jobCount(env));
  const mpi = planMpi(env);
  const plan = planCuda(env);
  requireBuildTools(env);
  const common = ["--out", folder, ...compilerFlags(env)];
  const compile = (variables: Record<string, string>): boolean => {
    const settings = Object.entries(variables).map(([name, value]) => `--CD${name}=${value}`);
    if (!cmakeJs(["configure", ...common, ...settings])) return false;
    return cmakeJs(["build", ...common, "--parallel", jobs]);
  };
  // It comes last, so that a broken MPI costs nothing else.
  const addMpi = (): MpiPlan => {
    if ("skipped" in mpi || compile({ ESPALIER_MPI: "ON", MPI_CXX_COMPILER: mpi.compiler })) return mpi;
    const skipped = `Compiling it with ${mpi.compiler} failed.`;
    if (switchOf(env, "ESPALIER_MPI")) throw new Error(`The MPI module was not built. ${skipped}`);
    say(`The MPI module was not built. ${skipped} ESPALIER_MPI=1 makes that an error.`);
    return { skipped };
  };
  const attempt = (plan: CudaPlan): boolean => {
    say(describe(plan));
    // CMake's cache would keep an earlier nvcc and cuBLAS. The objects stay, so little is compiled again.
    const stale = ["CMakeCache.txt", RECORD, `${MODULES}/espalier-cuda.node`, `${MODULES}/espalier-mpi.node`];
    for (const name of stale) rmSync(join(folder, name), { force: true });
    if (!compile(cmakeVariables(plan, env))) return false;
    writeRecord(folder, { ...plan, summary: describe(plan), mpi: addMpi() });
    return true;
  };

  if (attempt(plan)) return;
  if (!("skipped" in plan)) {
    const hint = plan.cublasRoot ? "" : " cuBLAS was not found: install it, or set CUBLAS_ROOT.";
    const failure = `Compiling it with ${plan.nvcc} failed.${hint}`;
    if (switchOf(env, "ESPALIER_CUDA")) throw new Error(`The CUDA device was not built. ${failure}`);
    if (attempt({ skipped: failure, failed: true })) {
      say(`Only the CPU device was built. ${failure} ESPALIER_CUDA=1 makes that an error.`);
      return;
    }
  }
  throw new Error(
    "The engine did not compile, for the reason above. If the compiler was killed, set MAX_JOBS=1. " +
      "CXX names another compiler, and ESPALIER_BUILD_NATIVE=0 installs without the engine.",
  );
}

/** Removes all that only a later build would use. */
export function removeObjects(folder: string): void {
  for (const name of readdirSync(folder)) {
    if (name !== RECORD && name !== MODULES) rmSync(join(folder, name), { recursive: true });
  }
}

function writeRecord(folder: string, record: object): void {
  mkdirSync(folder, { recursive: true });
  writeFileSync(join(folder, RECORD), `${JSON.stringify(record)}\n`);
}

function describe(plan: CudaPlan): string {
  if ("skipped" in plan) return `CPU device only: ${plan.skipped}`;
  const cublas = plan.cublasRoot ? `, with cuBLAS from ${plan.cublasRoot}` : "";
  return `CPU and CUDA devices: nvcc ${plan.version} for ${plan.architectures.join(", ")}${cublas}.`;
}
