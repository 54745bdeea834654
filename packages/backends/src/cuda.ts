import {
  type Backend,
  type BackendCapabilities,
  type BackendStatus,
  backend,
  type LoadOptions,
  type MemoryEstimate,
  type ModelHandle,
  type ModelSource,
  messageOf,
} from "../../core/src/index.js";
import { loadAddon } from "./engine/addon.js";
import { isGpuExpected, loadCudaAddon } from "./engine/cuda-addon.js";
import { ENGINE_CAPABILITIES, EngineModel } from "./engine/engine-model.js";
import { onOneDevice } from "./engine/placed-model.js";
import { estimateMemory } from "./memory/estimate.js";
import type { DeviceNeeds } from "./memory/footprint.js";
import { MemoryPool } from "./memory/pool.js";
import { OnRanks } from "./ranks/on-ranks.js";
import { hasRanks, type Layout } from "./split/layout.js";

/** Every Trainer in the process draws on the same GPU. */
const GPU_MEMORY = new MemoryPool(() => loadCudaAddon().freeBytes());
const MOST_RUNNING_REQUESTS = 1024;

/** What the CUDA device needs on a card with this much memory. */
export function gpuNeeds(totalBytes: number): DeviceNeeds {
  return {
    preferredBatchTokens: 16_384,
    shortPassTokens: 2048,
    // Kernels are loaded, and graphs and cuBLAS take their memory, only as they are first used. So does the
    // kernels' scratch.
    reservedBytes: Math.min(2 * 2 ** 30, 64 * 2 ** 20 + totalBytes / 16),
    scratchBytesPerKey: { forward: 0, backward: 0 },
    maxRunningRequests: MOST_RUNNING_REQUESTS,
    mostCachedTokens: 2 ** 20,
    takesTurns: true,
    packsLogits: false,
    decodesWhole: true,
    padding: { outputs: 1, inputs: 8 },
    words: { memory: "the GPU's memory", elsewhere: "--backend cpu" },
  };
}

/** NCCL takes its buffers as each group is made and first used. Their size is an allowance, and not measured. */
function gpuNeedsOnRanks({ ranks: { worldSize, tpSize } }: Layout, totalBytes: number): DeviceNeeds {
  const needs = gpuNeeds(totalBytes);
  const groups = (tpSize > 1 ? 2 : 0) + (worldSize > tpSize ? Math.min(tpSize, 2) : 0);
  return { ...needs, reservedBytes: needs.reservedBytes + groups * Math.min(2 ** 29, totalBytes / 128) };
}

/** The native engine on NVIDIA GPUs: the first that `CUDA_VISIBLE_DEVICES` leaves, or one for each rank. */
@backend("cuda")
export class CudaBackend implements Backend {
  readonly capabilities: BackendCapabilities = ENGINE_CAPABILITIES;
  private readonly ranks = new OnRanks("cuda", (layout, _, { totalBytes }) =>
    gpuNeedsOnRanks(layout, totalBytes),
  );

  status(): BackendStatus {
    try {
      const { name, capability, totalBytes, driverVersion, runtimeVersion } = loadCudaAddon().describeGpu();
      const detail =
        `${name}, ${(totalBytes / 2 ** 30).toFixed(1)} GiB, ` +
        `compute capability ${(capability / 10).toFixed(1)}; ` +
        `built with CUDA ${versionText(runtimeVersion)}, driver for CUDA ${versionText(driverVersion)}`;
      return { usable: true, priority: 10, detail };
    } catch (error) {
      return { usable: false, priority: 10, detail: messageOf(error), expected: isGpuExpected() };
    }
  }

  estimate(source: ModelSource, options: LoadOptions): MemoryEstimate {
    // The CPU's engine gives the same sizes but for a matrix's padding, and the card is taken to be a large one.
    if (!this.status().usable) {
      return estimateMemory(source, options, loadAddon(), (layout) =>
        gpuNeedsOnRanks(layout, Number.POSITIVE_INFINITY),
      );
    }
    const addon = loadCudaAddon();
    const needs = (layout: Layout) => gpuNeedsOnRanks(layout, addon.describeGpu().totalBytes);
    return estimateMemory(source, options, addon, needs, GPU_MEMORY.availableBytes());
  }

  async load(source: ModelSource, options: LoadOptions): Promise<ModelHandle> {
    if (hasRanks(options)) return this.ranks.load(source, options);
    const addon = loadCudaAddon();
    const [{ graph }, { dtype, trainable, profile }] = [source, options];
    return EngineModel.load(source, options, {
      ...gpuNeeds(addon.describeGpu().totalBytes),
      memory: GPU_MEMORY,
      createModel: () => onOneDevice(new addon.Model(graph, dtype, trainable, 1, profile), graph.weights),
    });
  }

  joinRanks(): Promise<void> {
    return this.ranks.join();
  }
}

function versionText(version: number): string {
  return `${Math.floor(version / 1000)}.${Math.floor((version % 1000) / 10)}`;
}
