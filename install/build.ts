import { existsSync, mkdirSync, rmSync, writeFileSync } from "node:fs";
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
import type { Environment } from "./toolkit.js";

/** What a build works with. */
export interface BuildTools {
  /** Runs cmake-js with these arguments, and returns whether it succeeded. */
  cmakeJs(args: readonly string[]): boolean;
  say(text: string): void;
}

/** Builds the engine in `folder`, with CUDA and MPI if it can. Throws if it leaves less than was asked for. */
export function buildEngine(folder: string, env: Environment, { cmakeJs, say }: BuildTools): void {
  // The first `npx espalier` in a clone installs it again, without the variables that the build was given.
  if (env.npm_command === "exec" && existsSync(join(folder, "cuda.json"))) return;
  const jobs = String(jobCount(env));
  const mpi = planMpi(env);
  const compile = (variables: Record<string, string>): boolean => {
    const settings = Object.entries(variables).map(([name, value]) => `--CD${name}=${value}`);
    if (!cmakeJs(["configure", "--out", folder, ...settings])) return false;
    return cmakeJs(["build", "--out", folder, "--parallel", jobs]);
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
    for (const stale of [
      "CMakeCache.txt",
      "cuda.json",
      "Release/espalier-cuda.node",
      "Release/espalier-mpi.node",
    ]) {
      rmSync(join(folder, stale), { force: true });
    }
    if (!compile(cmakeVariables(plan, env))) return false;
    const record = { ...plan, summary: describe(plan), mpi: addMpi() };
    // npm hides what an install script prints, so `espalier check` reads it from here.
    mkdirSync(folder, { recursive: true });
    writeFileSync(join(folder, "cuda.json"), `${JSON.stringify(record)}\n`);
    return true;
  };

  const plan = planCuda(env);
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
  throw new Error("The engine did not compile. It needs CMake 3.21 or later, and a C++20 compiler.");
}

function describe(plan: CudaPlan): string {
  if ("skipped" in plan) return `CPU device only: ${plan.skipped}`;
  const cublas = plan.cublasRoot ? `, with cuBLAS from ${plan.cublasRoot}` : "";
  return `CPU and CUDA devices: nvcc ${plan.version} for ${plan.architectures.join(", ")}${cublas}.`;
}
