import { existsSync, readFileSync, rmSync } from "node:fs";
import { resolve } from "node:path";
import { execa } from "execa";
import { beforeAll, describe, expect, test } from "vitest";
import { cmakeVariables, planCuda, switchOf } from "../../install/plan.js";
import { findNvcc, supportedArchitectures } from "../../install/toolkit.js";
import { espalier } from "../support/cli.js";
import { buildEmulatedTarget, buildTargets } from "../support/cuda-builds.js";
import { formatKernels, kernelUses, launchedSharedBytes } from "../support/kernel-report.js";
import { userFolder } from "../support/user-folder.js";

const FOLDER = "build-nvcc";
const HAS_DRIVER = ["/dev/nvidiactl", "/dev/dxg"].some(existsSync);

// With ESPALIER_CUDA=1, as in CI, a missing or older nvcc is an error and not a reason to do less.
const nvcc = switchOf(process.env, "ESPALIER_CUDA") ? undefined : findNvcc(process.env);
const supported = nvcc ? supportedArchitectures(nvcc, process.env) : undefined;
const ARCHITECTURES = [80, 90, 120].filter((each) => supported?.includes(each) ?? true);
const plan = planCuda({ ...process.env, CUDAARCHS: ARCHITECTURES.map((each) => `${each}-real`).join(";") });

describe.skipIf("skipped" in plan)("the CUDA device, compiled by nvcc with warnings as errors", () => {
  let output: string;
  beforeAll(async () => {
    // ptxas reports only on what it compiles.
    rmSync(FOLDER, { recursive: true, force: true });
    const variables = { ...cmakeVariables(plan, {}), CMAKE_CUDA_FLAGS: "-Xptxas=-v" };
    output = await buildTargets(FOLDER, variables, ["espalier-cuda"]);
  }, 900_000);

  test("has every kernel for each architecture, and reports what it uses", async () => {
    const uses = await kernelUses(output);
    const opTests = await buildEmulatedTarget("cuda_tests");
    const log = userFolder()("launches");
    await execa(opTests, { env: { ESPALIER_EMULATOR_LAUNCH_LOG: log } });
    const dynamicBytes = await launchedSharedBytes(opTests, readFileSync(log, "utf8"));
    process.stdout.write(`${formatKernels(uses, dynamicBytes)}\n`);

    const kernelsFor = (each: number) =>
      uses.flatMap(({ kernel, architecture }) => (architecture === `sm_${each}` ? kernel : [])).sort();
    for (const each of ARCHITECTURES) expect(kernelsFor(each)).toEqual(kernelsFor(ARCHITECTURES[0]));
    expect(uses.filter(({ registers, spilledBytes }) => !(registers > 0 && spilledBytes >= 0))).toEqual([]);
    expect(uses.some(({ kernel }) => dynamicBytes.get(kernel))).toBe(true);
  });

  // CI installs NCCL. Elsewhere, the device is built without it if it is missing.
  test.runIf(switchOf(process.env, "ESPALIER_CUDA"))("finds all that it calls in NCCL", async () => {
    // conda-forge's NCCL needs the C++ library beside it, which may be newer than the system's.
    const LD_LIBRARY_PATH =
      /^NCCL_LIBRARY:FILEPATH=(.*)\//m.exec(readFileSync(`${FOLDER}/CMakeCache.txt`, "utf8"))?.[1] ?? "";
    const env = { ESPALIER_CUDA_ADDON: resolve(FOLDER, "Release/espalier-cuda.node"), LD_LIBRARY_PATH };
    const { collectives } = JSON.parse((await espalier("check --json", { env })).stdout);
    expect(collectives).toContainEqual({
      name: "nccl",
      usable: true,
      detail: expect.stringMatching(/^NCCL 2\./),
    });
  });

  test.skipIf(HAS_DRIVER)("loads, and says that there is no driver", async () => {
    const env = { ESPALIER_CUDA_ADDON: resolve(FOLDER, "Release/espalier-cuda.node") };
    expect(await espalier("serve --model-path tiny --backend cuda", { env })).toMatchObject({
      exitCode: 2,
      stderr: expect.stringContaining("No NVIDIA driver is installed"),
    });
  });
});
