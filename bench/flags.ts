import { resolve } from "node:path";
import { InputError } from "espalier-rl";
import { peersCache } from "./peers/install.js";
import { splitFlags } from "./script.js";
import { WORKLOADS } from "./workloads.js";

/** What `--help` prints. */
export const USAGE = `Usage: npm run bench -- [flags]

  --peers          Also run TRL, transformers and llama.cpp, which are installed on first use
  --peers-only     Run the peers and not Espalier
  --against FILE   Take whatever this run does not measure from an earlier run's --json
  --only A,B       Some of: ${WORKLOADS.map(({ name }) => name).join(", ")}
  --quick          Two layers and short sequences, to try the benchmark out
  --runs N         Timed runs of each workload (default: 3)
  --threads N      Threads on both sides (default: the cores available)
  --dtype TYPE     Espalier's precision: bfloat16 (default) or float32
  --no-machine     Do not measure the matmul, the peak and the memory bandwidth
  --llama-cpp DIR  A folder with your own llama-bench and llama-batched-bench, or llama-server
  --cache DIR      Where the peers and the model are kept (default: $XDG_CACHE_HOME/espalier/peers)
  --limits         Check memory and scaling instead. Takes --only, --threads, --json and --ckpt MODEL.
                   ranks and qlora-8b run only if --only names them. --quick scales down qlora-8b, lora
                   and large-data
  --serving        Compare \`espalier serve\` with llama.cpp's server instead. Takes --quick, --runs,
                   --threads, --llama-cpp, --cache and --json
  --experts        Time mixtures of 8, 32 and 128 experts instead. Takes --peers, --quick, --runs,
                   --threads, --dtype, --cache and --json
  --json           Print one JSON value. Use \`npm run --silent\` to keep npm's own lines out`;

const text = { type: "string" } as const;
const toggle = { type: "boolean" } as const;
const OPTIONS = {
  peers: toggle,
  "peers-only": toggle,
  against: text,
  only: text,
  quick: toggle,
  runs: text,
  threads: text,
  dtype: text,
  "no-machine": toggle,
  "llama-cpp": text,
  cache: text,
  limits: toggle,
  serving: toggle,
  experts: toggle,
  ckpt: text,
  json: toggle,
  help: toggle,
};
/** The other flags that each mode takes. */
const MODES = {
  limits: ["only", "threads", "json", "ckpt", "quick", "help"],
  serving: ["runs", "threads", "json", "llama-cpp", "cache", "quick", "help"],
  experts: ["peers", "runs", "threads", "dtype", "json", "cache", "quick", "help"],
};

/** The checked command line. */
export type Flags = ReturnType<typeof parseFlags>;

/** Checks the command line, and fills in the defaults that need no engine. */
export function parseFlags(args: string[]) {
  const given = splitFlags(args, OPTIONS, USAGE);
  const only = given.only?.split(",");
  const { dtype = "bfloat16", limits = false, serving = false, experts = false } = given;
  if (dtype !== "bfloat16" && dtype !== "float32")
    throw new InputError("--dtype must be bfloat16 or float32.");
  if (limits || serving || experts) {
    const mode = limits ? "limits" : serving ? "serving" : "experts";
    const stray = Object.keys(given).find((flag) => flag !== mode && !MODES[mode].includes(flag));
    if (stray) throw new InputError(`--${mode} does not take --${stray}. Leave one of them out.`);
  } else {
    if (given.ckpt !== undefined) throw new InputError("--ckpt needs --limits.");
    const names = WORKLOADS.map(({ name }) => name);
    const unknown = only?.find((name) => !names.includes(name));
    if (unknown !== undefined) throw new InputError(`--only takes ${names.join(", ")}, not "${unknown}".`);
  }
  const theirs = Boolean(given.peers || given["peers-only"] || serving);
  if (given["llama-cpp"] !== undefined && !theirs)
    throw new InputError("--llama-cpp needs --peers or --serving.");
  return {
    ours: !given["peers-only"],
    theirs,
    machine: !given["no-machine"],
    against: given.against,
    only,
    quick: given.quick ?? false,
    runs: count("runs", given.runs) ?? 3,
    threads: count("threads", given.threads),
    dtype,
    llamaCpp: given["llama-cpp"] && resolve(given["llama-cpp"]),
    cache: resolve(given.cache || peersCache()),
    limits,
    serving,
    experts,
    ckpt: given.ckpt,
    json: given.json ?? false,
    help: given.help ?? false,
  } as const;
}

function count(flag: string, given?: string): number | undefined {
  if (given === undefined) return undefined;
  if (!/^[1-9]\d*$/.test(given))
    throw new InputError(`--${flag} must be a whole number from 1, not "${given}".`);
  return Number(given);
}
