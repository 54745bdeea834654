import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { packageRoot } from "./addon.js";

/** What install/build.ts built, and why it left out the CUDA device or MPI if it did. */
interface BuildRecord {
  summary: string;
  /** The user asked for no engine at all. */
  leftOut?: boolean;
  skipped?: string;
  /** It was left out because it did not compile. */
  failed?: boolean;
  mpi?: { skipped?: string };
}

/** The record of the last build, if there was one. */
export function buildRecord(): BuildRecord | undefined {
  const file = join(packageRoot(), "build", "cuda.json");
  return existsSync(file) ? JSON.parse(readFileSync(file, "utf8")) : undefined;
}
