import type { LoadOptions, ModelGraph } from "../../../core/src/index.js";
import type { Placement } from "../engine/addon.js";
import type { DeviceNeeds } from "../memory/footprint.js";
import { type SplitGraph, splitGraph } from "./split-graph.js";

/** How a model lies on its ranks, which may be one. */
export interface Layout extends SplitGraph {
  readonly ranks: Omit<Placement, "rank">;
  readonly split: DeviceNeeds["split"];
}

/** Whether these options ask for more than one device. */
export function hasRanks({ tpSize = 1, worldSize = tpSize }: LoadOptions): boolean {
  return worldSize > 1;
}

/** Splits a graph as the options ask, or throws an `InputError` that says why it cannot be. */
export function layOut(graph: ModelGraph, options: LoadOptions): Layout {
  const { tpSize = 1, worldSize = tpSize, shardWeights = false, quantize } = options;
  const { graphs, shares } = splitGraph(graph, tpSize, quantize !== undefined);
  const replicas = worldSize / tpSize;
  return {
    graphs,
    shares,
    ranks: { worldSize, tpSize, shardWeights: shardWeights && replicas > 1 },
    split: { replicas, tpSize, shareOf: (adapter) => shares.ofAdapter(adapter).weightsOf(0) },
  };
}
