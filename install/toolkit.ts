import { spawnSync } from "node:child_process";
import { existsSync, readdirSync, realpathSync } from "node:fs";
import { delimiter, dirname, join, resolve } from "node:path";

/** The variables of the environment. */
export type Environment = Readonly<Record<string, string | undefined>>;

const PROBE_TIMEOUT_MS = 30_000;

/** The path of nvcc: under `CUDA_HOME` if it is there, or else on `PATH`. */
export function findNvcc(env: Environment): string | undefined {
  return findProgram("nvcc", env.CUDA_HOME, env);
}

/** The path of a program: in the `bin` folder of `home` if it is there, or else on `PATH`. */
export function findProgram(name: string, home: string | undefined, env: Environment): string | undefined {
  const folders = [home && join(home, "bin"), ...(env.PATH ?? "").split(delimiter)];
  return folders.flatMap((folder) => (folder ? resolve(folder, name) : [])).find(existsSync);
}

/** Such as "13.0", if this nvcc runs. */
export function nvccVersion(nvcc: string, env: Environment): string | undefined {
  return /release (\d+\.\d+)/.exec(outputOf(nvcc, ["--version"], env))?.[1];
}

/** What this nvcc can compile for, with 90 for compute capability 9.0. */
export function supportedArchitectures(nvcc: string, env: Environment): number[] {
  const listed = outputOf(nvcc, ["--list-gpu-arch"], env).matchAll(/^compute_(\d+)$/gm);
  return [...listed].map(([, architecture]) => Number(architecture));
}

/** The architecture of each card in this machine. */
export function presentArchitectures(env: Environment): number[] {
  const cards = outputOf("nvidia-smi", ["--query-gpu=compute_cap", "--format=csv,noheader"], env);
  return [...cards.matchAll(/^(\d+)\.(\d)\s*$/gm)].map(([, major, minor]) => Number(major + minor));
}

/** The folder with the headers and library of cuBLAS for this CUDA: the toolkit's, or a Python wheel's. */
export function findCublas(nvcc: string, major: number, env: Environment): string | undefined {
  const holdsCublas = (root: string): boolean =>
    existsSync(join(root, "include", "cublasLt.h")) &&
    ["lib64", "lib", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu"].some((folder) =>
      existsSync(join(root, folder, `libcublasLt.so.${major}`)),
    );
  const toolkit = dirname(dirname(realpathSync(nvcc)));
  const targets = join(toolkit, "targets");
  const byTarget = existsSync(targets) ? readdirSync(targets).map((name) => join(targets, name)) : [];
  return [toolkit, ...byTarget].find(holdsCublas) ?? wheelFolders(major, env).find(holdsCublas);
}

function wheelFolders(major: number, env: Environment): string[] {
  const script = "import sys; print(*sys.path, sep='\\n')";
  return ["python3", "python"]
    .flatMap((python) => outputOf(python, ["-c", script], env).split("\n"))
    .filter(Boolean)
    .flatMap((packages) => [`cu${major}`, "cublas"].map((name) => join(packages, "nvidia", name)));
}

/** Whether a program runs on this input without an error. */
export function succeeds(program: string, args: readonly string[], env: Environment, input: string): boolean {
  return spawnSync(program, args, { env, input }).status === 0;
}

/** What a program prints. Empty if it is missing or fails. */
export function outputOf(program: string, args: readonly string[], env: Environment): string {
  const { status, stdout } = spawnSync(program, args, { env, encoding: "utf8", timeout: PROBE_TIMEOUT_MS });
  return status === 0 ? stdout : "";
}
