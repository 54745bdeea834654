import { existsSync } from "node:fs";
import { readFile, rm, writeFile } from "node:fs/promises";
import { homedir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { InputError } from "espalier-rl";
import { execa } from "execa";

const RELEASE = "9222";
const LLAMA_CPP = `llama.cpp=${RELEASE}${process.platform === "linux" ? "=cpu*" : ""}`;
const CAVEAT = process.platform === "linux" && process.arch === "x64" ? " (no AVX: see --llama-cpp)" : "";

/** The build that is installed, for the report. Without AVX, it decodes far slower than llama.cpp can. */
export const LLAMA_CPP_VERSION = `b${RELEASE} from conda-forge${CAVEAT}`;

/** Installers write to stderr, so that stdout holds only the result. */
const install = execa({ stdin: "ignore", stdout: 2, stderr: 2 });

/** Where the peers are installed, unless a flag says otherwise. */
export function peersCache(): string {
  return join(process.env.XDG_CACHE_HOME || join(homedir(), ".cache"), "espalier", "peers");
}

/** The path of a file in this folder. */
export function peerFile(name: string): string {
  return fileURLToPath(new URL(name, import.meta.url));
}

/** Returns the Python of a virtual environment under `cache` with the pinned packages, or with `only` one. */
export async function installPython(cache: string, only?: string): Promise<string> {
  const folder = join(cache, only ? `venv-${only}` : "venv");
  const python = join(folder, "bin", "python");
  const requirements = peerFile("requirements.txt");
  const packages = only ? [only, "--constraint", requirements] : ["--requirement", requirements];
  await once(folder, await readFile(requirements, "utf8"), async () => {
    const system = await firstThatWorks(
      ["python3", "python"],
      ["-c", "import ensurepip, sys, venv; assert sys.version_info >= (3, 11)"],
      "The peers need Python 3.11 or later, with its venv module. Install it, and put python3 on PATH.",
    );
    await install(system, ["-m", "venv", folder]);
    await install(python, ["-m", "pip", "install", ...packages]);
  });
  return python;
}

/** Returns the folder under `cache` that has the programs of conda-forge's llama.cpp. */
export async function installLlamaCpp(cache: string): Promise<string> {
  const folder = join(cache, "llama");
  await once(folder, LLAMA_CPP, async () => {
    const conda = await firstThatWorks(
      ["micromamba", "mamba", "conda"],
      ["--version"],
      "Installing llama.cpp needs micromamba, mamba or conda on PATH. Install one, name a build of your " +
        "own with --llama-cpp, or leave out its workloads with --only agentic,reasoning,sft.",
    );
    await rm(folder, { recursive: true, force: true });
    const channel = ["--override-channels", "--channel", "conda-forge"];
    await install(conda, ["create", "--yes", "--prefix", folder, ...channel, LLAMA_CPP]);
  });
  return join(folder, "bin");
}

/** The stamp is written last, so an install that was cut short, or whose pins have changed, runs again. */
export async function once(folder: string, pins: string, work: () => Promise<void>): Promise<void> {
  const stamp = join(folder, "espalier-pins.txt");
  if (existsSync(stamp) && (await readFile(stamp, "utf8")) === pins) return;
  console.error(`Installing into ${folder}`);
  await work();
  await writeFile(stamp, pins);
}

async function firstThatWorks(programs: string[], check: string[], otherwise: string): Promise<string> {
  for (const program of programs) {
    if (!(await execa(program, check, { reject: false })).failed) return program;
  }
  throw new InputError(otherwise);
}
