import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { resolve } from "node:path";
import { messageOf } from "../../../core/src/index.js";
import { type Addon, builtModule } from "./addon.js";
import { buildRecord } from "./build-record.js";

/** The GPU that this process uses. See native/cuda/gpu.h. */
interface Gpu {
  name: string;
  /** 90 for compute capability 9.0. */
  capability: number;
  multiprocessors: number;
  totalBytes: number;
  /** 13000 for CUDA 13.0. */
  driverVersion: number;
  runtimeVersion: number;
  busId: string;
}

/** The module of the CUDA device. */
interface CudaAddon extends Addon {
  /** Throws the reason if there is no GPU that the device can use. */
  describeGpu(): Gpu;
  countGpus(): number;
  /** Call it before any model is made. */
  chooseGpu(index: number): void;
  freeBytes(): number;
  /** 22903 for NCCL 2.29.3. Throws the reason if there is none. */
  ncclVersion(): number;
}

/** Whether the CUDA device was built, or failed to build, and the user has not hidden every card. */
export function isGpuExpected(): boolean {
  const { CUDA_VISIBLE_DEVICES: visible, ESPALIER_CUDA_ADDON: named } = process.env;
  if (visible === "" || visible === "-1") return false;
  return Boolean(named || existsSync(builtModule("espalier-cuda")) || buildRecord()?.failed);
}

/** Loads the engine with the CUDA device, or throws the reason. `ESPALIER_CUDA_ADDON` names another build. */
export function loadCudaAddon(): CudaAddon {
  const named = process.env.ESPALIER_CUDA_ADDON;
  const file = named ? resolve(named) : builtModule("espalier-cuda");
  const rebuild = 'run "ESPALIER_CUDA=1 npx espalier build".';
  if (!existsSync(file)) {
    if (named) throw new Error(`ESPALIER_CUDA_ADDON names ${file}, which does not exist.`);
    const reason = buildRecord()?.skipped ?? "It needs nvcc, on PATH or under CUDA_HOME.";
    throw new Error(`The CUDA device was not built. ${reason} To build it, ${rebuild}`);
  }
  try {
    return createRequire(import.meta.url)(file);
  } catch (error) {
    const library = /(libcublas[\w.]*): cannot open/.exec(messageOf(error))?.[1];
    const problem = library
      ? `cuBLAS is missing: ${library} was not found. Add its folder to LD_LIBRARY_PATH, or install it and`
      : `The CUDA device does not load (${messageOf(error)}). To build it again,`;
    throw new Error(`${problem} ${rebuild}`, { cause: error });
  }
}
