// Breaks a copy of the CUDA device in one place at a time, and requires its tests to notice.
import { mkdir, readdir, readFile, rm, writeFile } from "node:fs/promises";
import { dirname, join, relative } from "node:path";
import { execa } from "execa";
import { expect, test } from "vitest";
import { buildCudaTests } from "../support/emulator-programs.js";

const FOLDER = "build-mutations";
const COPY = `${FOLDER}/source`;

interface Mutation {
  fault: string;
  /** Under native/cuda. */
  file: string;
  /** Only the first match is replaced. */
  from: RegExp;
  to: string;
  /** A GoogleTest filter. */
  tests: string;
}

const MUTATIONS: Mutation[] = [
  {
    fault: "a removed barrier in the sort by expert",
    file: "experts/groups.cu",
    from: /__syncthreads\(\);/,
    to: "",
    tests: "Grouped.EveryTile*",
  },
  {
    fault: "a read of the next expert's weights",
    file: "experts/grouped.cu",
    from: /top \+ line < outputs/,
    to: "top + line <= outputs",
    tests: "Grouped.EveryTile*",
  },
  {
    fault: "a removed barrier in the matmul",
    file: "matmul/pipeline.h",
    from: /(awaitCopies<[^;]*;\s*)__syncthreads\(\);/,
    to: "$1",
    tests: "Matmul.EveryTile*",
  },
  {
    fault: "a removed barrier in attention",
    file: "attention/forward.cu",
    from: /__syncthreads\(\);(\s*putResults)/,
    to: "$1",
    tests: "*CudaAttention.MatchesTheReference*",
  },
  {
    fault: "a removed wait for asynchronous copies",
    file: "matmul/pipeline.h",
    from: /awaitCopies<[^;]*;/,
    to: "",
    tests: "Matmul.EveryTile*",
  },
  {
    fault: "a bound that is one too high",
    file: "matmul/pipeline.h",
    from: /firstRow \+ row < out\.rows/,
    to: "firstRow + row <= out.rows",
    tests: "Matmul.EveryTile*",
  },
  {
    fault: "a bound that is one too low",
    file: "matmul/pipeline.h",
    from: /firstCol \+ col >= out\.cols/,
    to: "firstCol + col >= out.cols - 1",
    tests: "Matmul.EveryTile*",
  },
  {
    fault: "a swapped transpose flag",
    file: "matmul/lt.cpp",
    from: /DESC_TRANSA(.*)DESC_TRANSB/s,
    to: "DESC_TRANSB$1DESC_TRANSA",
    tests: "Matmul.Backward*",
  },
  {
    fault: "reading a download without waiting for it",
    file: "staging.cpp",
    from: /drain\(\);(\s*std::memcpy)/,
    to: "$1",
    tests: "CudaDevice.CopiesMoreThanItsStagingBufferHolds",
  },
];

async function sourcesIn(root: string): Promise<string[]> {
  const entries = await readdir(join(root, "native"), { recursive: true, withFileTypes: true });
  const files = entries.filter((entry) => entry.isFile());
  return ["CMakeLists.txt", ...files.map((file) => relative(root, join(file.parentPath, file.name)))];
}

/** Makes the copy match the sources. It leaves alone the files that do already, so they are not rebuilt. */
async function restoreCopy(): Promise<void> {
  const sources = await sourcesIn(".");
  for (const file of sources) {
    const target = join(COPY, file);
    const text = await readFile(file, "utf8");
    if (text === (await readFile(target, "utf8").catch(() => undefined))) continue;
    await mkdir(dirname(target), { recursive: true });
    await writeFile(target, text);
  }
  for (const file of await sourcesIn(COPY)) if (!sources.includes(file)) await rm(join(COPY, file));
}

async function buildAndRun(tests: string) {
  const cudaTests = await buildCudaTests(COPY, FOLDER);
  return execa(cudaTests, [`--gtest_filter=${tests}`, "--gtest_fail_fast"], { reject: false, all: true });
}

test.each(MUTATIONS)("the tests catch $fault", async ({ fault, file, from, to, tests }) => {
  await restoreCopy();
  const sound = await buildAndRun(tests);
  expect(sound.exitCode, sound.all).toBe(0);

  const path = join(COPY, "native/cuda", file);
  const text = await readFile(path, "utf8");
  expect(text, `${file} has changed. Update this mutation.`).toMatch(from);
  await writeFile(path, text.replace(from, to));
  const { all, failed, signal } = await buildAndRun(tests);
  expect(failed).toBe(true);

  // A test that crashes is the last to start, and is never listed as failed.
  const lastStarted = [...all.matchAll(/^\[ RUN +\] (.*)/gm)].at(-1);
  const witness = (/^\[ +FAILED +\] ([^\s,]+)/m.exec(all) ?? lastStarted)?.[1];
  const reason = /^CUDA emulator: (.*)/m.exec(all)?.[1] ?? signal ?? "The results are wrong.";
  console.log(`${witness} caught ${fault}. ${reason}`);
});
