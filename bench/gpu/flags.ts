import { resolve } from "node:path";
import { InputError } from "espalier-rl";
import { splitFlags } from "../script.js";
import { BENCHMARKS } from "./workloads.js";

/** The stages that time nothing, and so may run at once. */
export const TESTS = ["ops", "conformance", "promises", "families", "tictactoe"] as const;
const STAGES = [...TESTS, "ranks" as const, ...BENCHMARKS];

/** A stage that `--only` can name. */
export type Stage = (typeof STAGES)[number];

/** What `--help` prints. */
export const USAGE = `Usage: npm run check:gpu -- [flags]

  --only A,B            Some of: ${STAGES.join(", ")}
  --out FILE            The JSON report (default: runs/gpu-check.json). All output goes to FILE.log
  --no-peers            Do not measure transformers
  --profile             After each benchmark, run it again and print where the time goes, by op
  --max-batch-tokens N  The benchmarks' token budget (default: the backend's choice)
  --peak-tflops N       The card's dense BF16 peak in TFLOP/s, if it is not known by name
  --bandwidth N         The card's memory bandwidth in GB/s, likewise
  --emulated            Rehearse on the CPU, at tiny sizes and with no speed figures

ESPALIER_CUDA_ADDON and ESPALIER_CUDA_TESTS name a prebuilt espalier-cuda.node and cuda_tests.
GOOGLETEST_SOURCE_DIR names GoogleTest's sources, if it is not installed. PYTHON names the peers' Python.`;

const text = { type: "string" } as const;
const toggle = { type: "boolean" } as const;
const OPTIONS = {
  only: text,
  out: text,
  "no-peers": toggle,
  profile: toggle,
  "max-batch-tokens": text,
  "peak-tflops": text,
  bandwidth: text,
  emulated: toggle,
  help: toggle,
};

/** The checked command line. */
export type Flags = ReturnType<typeof parseFlags>;

/** Checks the command line. A relative `--out` is taken from `folder`. */
export function parseFlags(args: string[], folder = process.cwd()) {
  const given = splitFlags(args, OPTIONS, USAGE);
  const only = given.only?.split(",");
  const unknown = only?.find((name) => !STAGES.some((stage) => stage === name));
  if (unknown !== undefined) throw new InputError(`--only takes ${STAGES.join(", ")}, not "${unknown}".`);
  if (given.out === "") throw new InputError("--out needs the name of a file.");
  const maxBatchTokens = positive("max-batch-tokens", given["max-batch-tokens"]);
  if (!Number.isInteger(maxBatchTokens ?? 1))
    throw new InputError("--max-batch-tokens must be a whole number.");
  return {
    stages: STAGES.filter((stage) => only?.includes(stage) ?? true),
    out: resolve(folder, given.out ?? "runs/gpu-check.json"),
    peers: !given["no-peers"],
    profile: given.profile ?? false,
    maxBatchTokens,
    limits: {
      peakTflops: positive("peak-tflops", given["peak-tflops"]),
      gigabytesPerSecond: positive("bandwidth", given.bandwidth),
    },
    emulated: given.emulated ?? false,
    help: given.help ?? false,
  };
}

function positive(flag: string, given?: string): number | undefined {
  if (given === undefined) return undefined;
  const value = Number(given);
  if (value > 0 && Number.isFinite(value)) return value;
  throw new InputError(`--${flag} must be a number above 0, not "${given}".`);
}
