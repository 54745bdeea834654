import { Registry } from "espalier-rl";
import { execa } from "execa";
import { afterEach, expect, test, vi } from "vitest";
import { isGpuExpected } from "../../packages/backends/src/engine/cuda-addon.js";
import { userFolder } from "../support/user-folder.js";

afterEach(() => void vi.unstubAllEnvs());

async function reasonWith(module: string): Promise<string> {
  vi.stubEnv("ESPALIER_CUDA_ADDON", module);
  const { usable, detail } = await (await new Registry().resolve("backend", "cuda")).status();
  expect(usable).toBe(false);
  return detail;
}

test("a module that is missing or damaged is the reason that the backend is unusable", async () => {
  const path = userFolder({ "damaged.node": "not a library" });
  expect(await reasonWith(path("missing.node"))).toMatch(/^ESPALIER_CUDA_ADDON names .* does not exist/);
  expect(await reasonWith(path("damaged.node"))).toMatch(
    /does not load .* "ESPALIER_CUDA=1 npx espalier build"/,
  );
});

test("a GPU is expected where there is a module for it, unless every card is hidden", () => {
  vi.stubEnv("ESPALIER_CUDA_ADDON", "some.node");
  const expected = [undefined, "0", "-1", ""].map((visible) => {
    vi.stubEnv("CUDA_VISIBLE_DEVICES", visible);
    return isGpuExpected();
  });
  expect(expected).toEqual([true, true, false, false]);
});

test.runIf(process.platform === "linux")("a module whose cuBLAS has gone says so", async () => {
  const path = userFolder({ "empty.cpp": "" });
  const link = (...args: string[]) => execa("c++", ["-shared", "empty.cpp", ...args], { cwd: path() });
  await link("-o", "stub.so", "-Wl,-soname,libcublasLt.so.99");
  await link("-o", "module.node", "-Wl,--no-as-needed", "stub.so");
  expect(await reasonWith(path("module.node"))).toMatch(
    /^cuBLAS is missing: libcublasLt.so.99 .*LD_LIBRARY_PATH/,
  );
});
