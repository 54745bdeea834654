import { availableParallelism, totalmem } from "node:os";
import {
  type Environment,
  findCublas,
  findNvcc,
  findProgram,
  nvccVersion,
  presentArchitectures,
  supportedArchitectures,
} from "./toolkit.js";

const OLDEST_ARCHITECTURE = 80;
const USUAL_ARCHITECTURES = [80, 90, 120];
/** The first nvcc that takes C++20. */
const OLDEST_CUDA = 12;
const BYTES_PER_JOB = 1.5 * 2 ** 30;

/** How to compile the CUDA device. */
interface CudaBuild {
  readonly nvcc: string;
  readonly version: string;
  /** As `CMAKE_CUDA_ARCHITECTURES` takes them. */
  readonly architectures: readonly string[];
  /** Without it, CMake looks in the system's folders. */
  readonly cublasRoot?: string;
}

/** The CUDA device's build, or a sentence that says why there is none. */
export type CudaPlan = CudaBuild | { readonly skipped: string; readonly failed?: boolean };

/** Decides whether and how to build the CUDA device. Throws if `ESPALIER_CUDA=1` cannot be met. */
export function planCuda(env: Environment): CudaPlan {
  const wanted = switchOf(env, "ESPALIER_CUDA");
  if (wanted === false) return { skipped: "ESPALIER_CUDA was 0." };
  const without = (reason: string): CudaPlan => {
    if (wanted) throw new Error(`ESPALIER_CUDA is 1, but ${reason}`);
    return { skipped: reason };
  };
  const nvcc = findNvcc(env);
  if (!nvcc) return without("nvcc was not found on PATH or under CUDA_HOME.");
  const version = nvccVersion(nvcc, env);
  if (!version) return without(`${nvcc} does not run.`);
  const major = Number.parseInt(version, 10);
  if (major < OLDEST_CUDA) {
    return without(`${nvcc} is from CUDA ${version}, and Espalier needs ${OLDEST_CUDA}.0 or later.`);
  }
  const cublasRoot = env.CUBLAS_ROOT || findCublas(nvcc, major, env);
  return { nvcc, version, architectures: architecturesFor(nvcc, env), cublasRoot };
}

/** MPI's compiler, or a sentence that says why the module is left out. */
export type MpiPlan = { readonly compiler: string } | { readonly skipped: string };

/** Decides whether to build the MPI module. Throws if `ESPALIER_MPI=1` cannot be met. */
export function planMpi(env: Environment): MpiPlan {
  const wanted = switchOf(env, "ESPALIER_MPI");
  if (wanted === false) return { skipped: "ESPALIER_MPI was 0." };
  const compiler = findProgram("mpicxx", env.MPI_HOME, env);
  if (compiler) return { compiler };
  const skipped = "mpicxx was not found on PATH or under MPI_HOME.";
  if (wanted) throw new Error(`ESPALIER_MPI is 1, but ${skipped}`);
  return { skipped };
}

/** CMake's variables for a plan, each to be given as `-Dname=value`. */
export function cmakeVariables(plan: CudaPlan, env: Environment): Record<string, string> {
  const tests = { ESPALIER_TESTS: switchOf(env, "ESPALIER_TESTS") ? "ON" : "OFF" };
  if ("skipped" in plan) return { ESPALIER_CUDA: "OFF", ...tests };
  return {
    ESPALIER_CUDA: "ON",
    CMAKE_CUDA_COMPILER: plan.nvcc,
    CMAKE_CUDA_ARCHITECTURES: plan.architectures.join(";"),
    ...(plan.cublasRoot ? { CUBLAS_ROOT: plan.cublasRoot } : {}),
    ...(env.NCCL_ROOT ? { NCCL_ROOT: env.NCCL_ROOT } : {}),
    ...tests,
  };
}

/** How many files to compile at once: what the cores and the memory allow, up to `MAX_JOBS`. */
export function jobCount({ MAX_JOBS }: Environment): number {
  if (MAX_JOBS && !/^[1-9]\d*$/.test(MAX_JOBS)) {
    throw new Error(`MAX_JOBS must be a whole number, 1 or more, not "${MAX_JOBS}".`);
  }
  const bytes = Math.min(totalmem(), process.constrainedMemory() || Number.POSITIVE_INFINITY);
  const fit = Math.max(1, Math.floor(bytes / BYTES_PER_JOB));
  return Math.min(availableParallelism(), fit, Number(MAX_JOBS || Number.POSITIVE_INFINITY));
}

/** A variable that is 0, 1 or unset. */
export function switchOf(env: Environment, name: string): boolean | undefined {
  const value = env[name];
  if (!value) return undefined;
  if (value !== "0" && value !== "1") throw new Error(`${name} must be 0 or 1, not "${value}".`);
  return value === "1";
}

function architecturesFor(nvcc: string, env: Environment): string[] {
  const given = env.CUDAARCHS?.match(/[^;,\s]+/g);
  if (given) return given.map(checkedArchitecture);
  const supported = supportedArchitectures(nvcc, env).filter((each) => each >= OLDEST_ARCHITECTURE);
  // For a card that is newer than nvcc, the driver compiles an older architecture's PTX.
  const present = presentArchitectures(env)
    .map((card) => Math.max(...supported.filter((each) => each <= card)))
    .filter(Number.isFinite);
  const chosen =
    present.length > 0 ? present : USUAL_ARCHITECTURES.filter((each) => supported.includes(each));
  return [...new Set(chosen)].sort((a, b) => a - b).map(String);
}

function checkedArchitecture(given: string): string {
  const architecture = given.replace(".", "");
  const number = Number(/^(\d+)[af]?(-real|-virtual)?$/.exec(architecture)?.[1]);
  if (number >= OLDEST_ARCHITECTURE || architecture === "native") return architecture;
  throw new Error(
    `CUDAARCHS has "${given}". List compute capabilities from ${OLDEST_ARCHITECTURE} up, as in "80;90".`,
  );
}
