import { expect, test } from "vitest";
import { compilerFlags, requireBuildTools } from "../../install/prerequisites.js";
import { BUILD_TOOLS, fakeMachine, printing } from "../support/fake-machine.js";

const OLD_COMPILER = '#!/bin/sh\n[ "$1" = --version ] && echo "g++ 9.4.0"';

test("one error names every tool that is missing, and the commands that install them", () => {
  expect(() => requireBuildTools(fakeMachine({}).env)).toThrow(
    /no C\+\+ compiler.*no CMake.*make nor ninja.*apt install.*dnf install.*brew install.*BUILD_NATIVE=0/s,
  );
});

test.each([
  [{ "bin/cmake": printing("cmake version 3.9.6") }, /CMake is 3.9.6. It takes 3.21/],
  [{ "bin/g++": OLD_COMPILER }, /g\+\+ is "g\+\+ 9.4.0", which lacks C\+\+20/],
  [{ "bin/c++": "#!/bin/sh\nexit 1" }, /c\+\+ does not run/],
])("a tool that is too old or does not run is named: %#", (files, message) => {
  expect(() => requireBuildTools(fakeMachine({ ...BUILD_TOOLS, ...files }).env)).toThrow(message);
});

test("CXX names the compiler, with or without flags, also where it is the only one", () => {
  const { "bin/g++": compiler, ...others } = BUILD_TOOLS;
  const { path, env } = fakeMachine({ ...others, "bin/g++-13": compiler });
  for (const CXX of ["g++-13 -pipe", path("bin/g++-13")]) {
    expect(() => requireBuildTools({ ...env, CXX })).not.toThrow();
  }
  expect(() => requireBuildTools({ ...env, CXX: "g++-99" })).toThrow("g++-99 does not run");
  expect(compilerFlags({ ...env, CXX: "g++-13" })).toEqual(["--cc", "g++-13", "--cxx", "g++-13"]);
  expect(compilerFlags(fakeMachine(BUILD_TOOLS).env)).toEqual([]);
});

test("Windows and 32-bit machines are told what they can do", () => {
  const { env } = fakeMachine(BUILD_TOOLS);
  expect(() => requireBuildTools(env, { platform: "win32", arch: "x64" })).toThrow(/WSL2.*BUILD_NATIVE=0/);
  expect(() => requireBuildTools(env, { platform: "linux", arch: "arm" })).toThrow("is for arm.");
  expect(() => requireBuildTools(env, { platform: "darwin", arch: "arm64" })).not.toThrow();
});
