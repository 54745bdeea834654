import { mkdir } from "node:fs/promises";
import { resolve } from "node:path";
import { execa } from "execa";
import { vi } from "vitest";
import { jobCount } from "../../install/plan.js";
import { RunLock } from "../../packages/core/src/run/lock.js";

/**
 * Builds targets in a folder of their own, with warnings as errors. Returns what the compilers printed.
 * It configures as `npm install` does, so that a compiler cache can share objects with that build.
 */
export async function buildTargets(
  folder: string,
  variables: Readonly<Record<string, string>>,
  targets: readonly string[],
): Promise<string> {
  const all = Object.entries({ ...variables, ESPALIER_WERROR: "ON" });
  const settings = all.map(([name, value]) => `--CD${name}=${value}`);
  await execa("cmake-js", ["configure", "--out", folder, ...settings], { preferLocal: true });
  const args = ["--build", folder, "--parallel", String(jobCount(process.env)), "--target", ...targets];
  // Make would otherwise mix the lines of compilers that run at once.
  return (await execa("cmake", args, { all: true, env: { GNUMAKEFLAGS: "--output-sync" } })).all;
}

const EMULATED = { "espalier-cuda": "Release/espalier-cuda.node", cuda_tests: "native/test/cuda_tests" };

/** Builds the CUDA module or the op tests over the emulator, and returns that file. */
export async function buildEmulatedTarget(target: keyof typeof EMULATED): Promise<string> {
  const folder = "build-emulated";
  await mkdir(folder, { recursive: true });
  // Test files that run at once share the folder.
  const lock = await vi.waitFor(() => RunLock.acquire(folder), { timeout: 900_000, interval: 1000 });
  const variables = { ESPALIER_CUDA: "emulated", ESPALIER_TESTS: "ON" };
  await buildTargets(folder, variables, [target]).finally(() => lock.release());
  return resolve(folder, EMULATED[target]);
}
