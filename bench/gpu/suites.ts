import { join } from "node:path";
import { describeFailure, type Outcome, type Programs, packageFolder, type RunOptions } from "./programs.js";

/** The test files that run on the backend which ESPALIER_TEST_BACKEND names. */
export const SUITES = {
  conformance: ["test/backends/conformance.test.ts", "test/backends/conformance-adapters.test.ts"],
  promises: [
    "test/slow/interrupt.test.ts",
    "test/core/training/logprobs.test.ts",
    "test/core/training/trainer.test.ts",
  ],
  families: [
    "test/models/families.test.ts",
    "test/slow/families.test.ts",
    "test/models/qwen3-vl.test.ts",
    "test/slow/vision-backend.test.ts",
  ],
  ranks: ["test/slow/ranks.test.ts"],
};

/** Runs the native tests of each kernel against its reference. */
export async function runOpTests(programs: Programs, program: string, options: RunOptions): Promise<string> {
  return judgeTests(await programs.attempt([program], options));
}

/** Runs one of the suites on the CUDA backend. */
export async function runSuite(
  programs: Programs,
  name: keyof typeof SUITES,
  options: RunOptions,
): Promise<string> {
  const vitest = [process.execPath, join(packageFolder("vitest"), "vitest.mjs"), "run", ...SUITES[name]];
  const env = { ...options.env, ESPALIER_TEST_BACKEND: "cuda" };
  return judgeTests(await programs.attempt(vitest, { ...options, env }));
}

/** Says how many tests GoogleTest or Vitest passed. Throws, naming them, if any failed, or if none ran. */
export function judgeTests(outcome: Outcome): string {
  const { output, failure } = outcome;
  if (failure) {
    const failed = new Set(output.match(/(?<=^\[ {2}FAILED {2}\] )\S+\.[^\s,]+|(?<=^ FAIL {2}).+/gm));
    if (failed.size === 0) throw new Error(describeFailure(outcome));
    throw new Error([`${failure} ${failed.size} failed:`, ...[...failed].slice(0, 20)].join("\n  "));
  }
  const passed = /^\[ {2}PASSED {2}\] (\d+) test|^ +Tests {2}(\d+) passed/m.exec(output);
  const count = Number(passed?.[1] ?? passed?.[2] ?? 0);
  if (count === 0) throw new Error(describeFailure({ output, failure: "No test ran." }));
  const skipped = /^\[ {2}SKIPPED \] (\d+) test|^ +Tests {2}.*?(\d+) skipped/m.exec(output);
  return `${count} tests passed${skipped ? `, ${skipped[1] ?? skipped[2]} skipped` : ""}`;
}
