import { chmodSync } from "node:fs";
import { userFolder } from "./user-folder.js";

/** What a folder with cuBLAS 13 holds. */
export const CUBLAS = ["include/cublasLt.h", "lib/libcublasLt.so.13"];

/** A program that prints this. */
export function printing(text: string): string {
  return `#!/bin/sh\necho "${text}"`;
}

/** A program that answers as this version of nvcc does when asked about itself. */
export function nvcc(version: string): string {
  const architectures = [75, 80, 86, 89, 90, ...(Number(version) >= 12.8 ? [100, 120] : [])];
  const listed = architectures.map((each) => `compute_${each}`).join("\n");
  return printing(`Cuda compilation tools, release ${version}, V${version}.1\n${listed}`);
}

/** Programs that pass for the tools that compile the engine. */
export const BUILD_TOOLS = {
  "bin/g++": printing("g++ 12.2.0"),
  "bin/cmake": printing("cmake version 3.21.0"),
  "bin/make": "",
};

/** A folder of executable files, and an environment in which its bin/ is the whole PATH. */
export function fakeMachine(files: Record<string, string>) {
  const path = userFolder(files);
  for (const name of Object.keys(files)) chmodSync(path(name), 0o755);
  return { path, env: { PATH: path("bin") } };
}
