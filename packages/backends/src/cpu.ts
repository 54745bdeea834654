import {
  type Backend,
  type BackendCapabilities,
  type BackendStatus,
  backend,
  type LoadOptions,
  type MemoryEstimate,
  type ModelGraph,
  type ModelHandle,
  type ModelSource,
  messageOf,
} from "../../core/src/index.js";
import { loadAddon } from "./engine/addon.js";
import { ENGINE_CAPABILITIES, EngineModel } from "./engine/engine-model.js";
import { onOneDevice } from "./engine/placed-model.js";
import { estimateMemory } from "./memory/estimate.js";
import type { DeviceNeeds } from "./memory/footprint.js";
import { freeHostBytes } from "./memory/host.js";
import { MemoryPool } from "./memory/pool.js";
import { OnRanks } from "./ranks/on-ranks.js";
import { hasRanks, type Layout } from "./split/layout.js";

/** Every Trainer in the process draws on the same memory. */
const HOST_MEMORY = new MemoryPool(freeHostBytes);
/** `TilePlan::kMostRows` and `kMostQueries` in native/cpu/attention_plan.h. */
const TILE_ROWS = 32;
const TILE_QUERIES = 512;
/** A thread's working memory grows by this much more than it is asked to. */
const SCRATCH_SLACK = 1.25;

/** One thread's working memory for each key, as native/cpu/kernels/attention.cpp carves it. */
export function attentionBytesPerKey({ ops }: ModelGraph, trainable: boolean): number {
  let floats = 0;
  for (const { kind, inputs, width, attributes } of ops) {
    if (kind !== "attention") continue;
    const group = width / ops[inputs[1]].width;
    const scores = Math.min(TILE_ROWS * group, Math.max(TILE_QUERIES, group));
    // Going backward, the scores have gradients, and so do the key and its value.
    floats = Math.max(floats, trainable ? 2 * scores + 2 * attributes.headSize[0] : scores);
  }
  return 4 * floats * SCRATCH_SLACK;
}

/** What the CPU device needs to run a graph on this many threads. */
export function cpuNeeds(graph: ModelGraph, threads: number): DeviceNeeds {
  return {
    preferredBatchTokens: 1024,
    shortPassTokens: 128,
    reservedBytes: 96 * 2 ** 20,
    scratchBytesPerKey: {
      forward: threads * attentionBytesPerKey(graph, false),
      backward: threads * attentionBytesPerKey(graph, true),
    },
    maxRunningRequests: 256,
    mostCachedTokens: 2 ** 18,
    takesTurns: false,
    packsLogits: true,
    decodesWhole: false,
    // `packedBytes` in native/cpu/kernels/linear.cpp, for BF16 on AVX-512, which pads the most.
    padding: { outputs: 64, inputs: 32 },
    words: { memory: "memory" },
  };
}

function needsOnRanks({ graphs, ranks }: Layout, threads: number): DeviceNeeds {
  const needs = cpuNeeds(graphs[0], threads);
  // Replicas exchange the whole gradient in each pass, so larger passes pay there.
  return ranks.worldSize > ranks.tpSize ? { ...needs, preferredBatchTokens: 2048 } : needs;
}

/** The native engine on this machine's CPU. */
@backend("cpu")
export class CpuBackend implements Backend {
  readonly capabilities: BackendCapabilities = ENGINE_CAPABILITIES;
  private readonly ranks = new OnRanks("cpu", needsOnRanks);

  status(): BackendStatus {
    try {
      const { path, cores } = loadAddon().describeCpu();
      return {
        usable: true,
        priority: 0,
        detail: `${path} kernels, ${cores} ${cores === 1 ? "core" : "cores"}`,
      };
    } catch (error) {
      return { usable: false, priority: 0, detail: messageOf(error) };
    }
  }

  estimate(source: ModelSource, options: LoadOptions): MemoryEstimate {
    const addon = loadAddon();
    const threads = options.threads ?? Math.ceil(addon.describeCpu().cores / (options.worldSize ?? 1));
    const needs = (layout: Layout) => needsOnRanks(layout, threads);
    return estimateMemory(source, options, addon, needs, HOST_MEMORY.availableBytes());
  }

  async load(source: ModelSource, options: LoadOptions): Promise<ModelHandle> {
    if (hasRanks(options)) return this.ranks.load(source, options);
    const addon = loadAddon();
    const threads = options.threads ?? addon.describeCpu().cores;
    const [{ graph }, { dtype, trainable, profile }] = [source, options];
    return EngineModel.load(source, options, {
      ...cpuNeeds(graph, threads),
      memory: HOST_MEMORY,
      createModel: () =>
        onOneDevice(new addon.Model(graph, dtype, trainable, threads, profile), graph.weights),
    });
  }

  joinRanks(): Promise<void> {
    return this.ranks.join();
  }
}
