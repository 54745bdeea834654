import { type Environment, findProgram, outputOf, succeeds } from "./toolkit.js";

const OLDEST_CMAKE = "3.21";
const ARCHITECTURES = ["x64", "arm64"];

/** In the order in which CMake looks for them. */
const COMPILERS = ["c++", "g++", "clang++"];

/** The newest parts of C++20 that the engine uses. A version number would not show an old standard library. */
const TRIAL = `#include <algorithm>
#include <bit>
#include <numbers>
#include <span>
int trial(std::span<int> all) { return std::ranges::max(all) + std::bit_cast<int>(std::numbers::pi_v<float>); }
`;

const WITHOUT_ENGINE =
  "To install without the engine, for remote backends only, set ESPALIER_BUILD_NATIVE=0.";

const ADVICE = `Install what is missing, and try again:
  Debian, Ubuntu:  sudo apt install g++ cmake make
  Fedora:          sudo dnf install gcc-c++ cmake make
  macOS:           xcode-select --install, and brew install cmake
If the system's own are too old, conda-forge has cxx-compiler and cmake. CXX names the compiler to use.
${WITHOUT_ENGINE}`;

/** Throws one error that names all that this machine lacks for compiling the engine, and how to get it. */
export function requireBuildTools(
  env: Environment,
  { platform, arch }: Pick<NodeJS.Process, "platform" | "arch"> = process,
): void {
  if (platform === "win32") throw new Error(`On Windows, the engine needs WSL2. ${WITHOUT_ENGINE}`);
  if (!ARCHITECTURES.includes(arch)) {
    throw new Error(
      `The engine runs on x86-64 and arm64, and this Node.js is for ${arch}. ${WITHOUT_ENGINE}`,
    );
  }
  const faults = [compilerFault(env), cmakeFault(env), makeFault(env)].filter(Boolean);
  if (faults.length === 0) return;
  throw new Error(["The engine cannot be compiled:", ...faults].join("\n  ").concat(`\n${ADVICE}`));
}

/** cmake-js gives up without `g++` or `clang++` on PATH, unless its own flags name a compiler. */
export function compilerFlags(env: Environment): string[] {
  if (["g++", "clang++"].some((name) => findProgram(name, undefined, env))) return [];
  const [compiler] = compilerCommand(env);
  return ["--cc", compiler, "--cxx", compiler];
}

/** `CXX` may have flags after the program. Empty if there is no compiler. */
function compilerCommand(env: Environment): string[] {
  const given = env.CXX?.trim();
  if (given) return findProgram(given, undefined, env) ? [given] : given.split(/\s+/);
  return COMPILERS.flatMap((name) => findProgram(name, undefined, env) ?? []).slice(0, 1);
}

function compilerFault(env: Environment): string | undefined {
  const [compiler, ...flags] = compilerCommand(env);
  if (!compiler) return "There is no C++ compiler on PATH.";
  // A Mac without the developer tools has a stand-in, which fails.
  const [version] = outputOf(compiler, [...flags, "--version"], env).split("\n");
  if (!version) return `The C++ compiler ${compiler} does not run.`;
  if (succeeds(compiler, [...flags, "-std=c++20", "-fsyntax-only", "-x", "c++", "-"], env, TRIAL)) return;
  return `${compiler} is "${version}", which lacks C++20. Use g++ 11, clang 16 or Xcode 15, or later.`;
}

function cmakeFault(env: Environment): string | undefined {
  const version = /\d+\.\d+(\.\d+)?/.exec(outputOf("cmake", ["--version"], env))?.[0];
  if (!version) return `There is no CMake on PATH. It takes ${OLDEST_CMAKE} or later.`;
  if (version.localeCompare(OLDEST_CMAKE, "en", { numeric: true }) >= 0) return;
  return `CMake is ${version}. It takes ${OLDEST_CMAKE} or later.`;
}

function makeFault(env: Environment): string | undefined {
  if (["ninja", "make"].some((name) => findProgram(name, undefined, env))) return;
  return "There is neither make nor ninja on PATH.";
}
