import { availableParallelism } from "node:os";
import { execa } from "execa";

/** Builds the CUDA device's tests for the emulator, and returns that program. */
export async function buildCudaTests(source: string, folder: string): Promise<string> {
  const emulated = ["-DESPALIER_TESTS=ON", "-DESPALIER_CUDA=emulated"];
  await execa("cmake", ["-S", source, "-B", folder, ...emulated]);
  const parallel = ["--parallel", String(availableParallelism())];
  await execa("cmake", ["--build", folder, ...parallel, "--target", "cuda_tests"]);
  return `${folder}/native/test/cuda_tests`;
}
