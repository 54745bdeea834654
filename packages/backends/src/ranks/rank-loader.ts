import type { LoadOptions, ModelHandle, ModelSource } from "../../../core/src/index.js";
import type { NativeSizes } from "../engine/addon.js";
import { EngineModel } from "../engine/engine-model.js";
import type { DeviceNeeds } from "../memory/footprint.js";
import { type Layout, layOut } from "../split/layout.js";
import { checkNf4Blocks } from "../split/split-graph.js";
import { Cluster } from "./cluster.js";
import type { DeviceName, HardwareReport } from "./hardware.js";
import { RemoteModel } from "./remote-model.js";
import { SpreadModel } from "./spread-model.js";
import { SpreadWeights } from "./spread-weights.js";

/** What one rank's device needs for its share of a graph. */
export type NeedsOf = (layout: Layout, threads: number, hardware: HardwareReport) => DeviceNeeds;

/** Ranks, and how many models are on them or on their way. */
interface Lease {
  readonly cluster: Promise<Cluster>;
  users: number;
}

/** Loads one backend's models on ranks. Models of one world size share ranks, which end with the last of them. */
export class RankLoader {
  private readonly leases = new Map<number, Lease>();

  constructor(
    private readonly device: DeviceName,
    private readonly needsOf: NeedsOf,
  ) {}

  async load(source: ModelSource, options: LoadOptions): Promise<ModelHandle> {
    const layout = layOut(source.graph, options);
    if (options.quantize) checkNf4Blocks(source.graph, layout.shares);
    const { lease, release } = this.lease(layout.ranks.worldSize);
    try {
      const cluster = await lease.cluster;
      await cluster.survey();
      const threadsOf = (rank: number) => options.threads ?? cluster.threadsOf(rank);
      return await EngineModel.load(source, options, {
        ...this.needsOf(layout, Math.max(...cluster.job.ranks.map(threadsOf)), cluster.reports[0]),
        split: layout.split,
        memory: cluster.memory,
        createModel: () => spread(cluster, layout, options, threadsOf, release),
      });
    } catch (error) {
      await release();
      throw error;
    }
  }

  /** `release` may be called twice. */
  private lease(size: number): { lease: Lease; release: () => Promise<void> } {
    const lease = this.leases.get(size) ?? { cluster: Cluster.start(this.device, size), users: 0 };
    this.leases.set(size, lease);
    lease.users++;
    let isHeld = true;
    const release = async () => {
      const isLast = isHeld && --lease.users === 0;
      isHeld = false;
      if (!isLast) return;
      this.leases.delete(size);
      await lease.cluster.then(
        ({ job }) => job.close(),
        () => undefined,
      );
    };
    return { lease, release };
  }
}

async function spread(
  { job, device }: Cluster,
  { ranks, graphs, shares }: Layout,
  { dtype, trainable, profile }: LoadOptions,
  threadsOf: (rank: number) => number,
  release: () => Promise<void>,
): Promise<SpreadModel> {
  const model = new RemoteModel(job);
  const { id } = model;
  const free = () => model.unlessLost(job.call(job.ranks, "close", () => [id]));
  try {
    const sizes = await job.call(job.ranks, "create", (rank) => {
      const own = {
        graph: graphs[rank % ranks.tpSize],
        threads: threadsOf(rank),
        placement: { ...ranks, rank },
      };
      return [id, { device, dtype, trainable, profile, ...own }];
    });
    await job.call(job.ranks, "connect", () => [id], true);
    const weights = await SpreadWeights.of(model, shares);
    let closed: Promise<void> | undefined;
    const close = () => {
      closed ??= free().finally(release);
      return closed;
    };
    return new SpreadModel(
      model,
      ranks,
      shares,
      sizes.reduce<NativeSizes>(largest, sizes[0]),
      weights,
      close,
    );
  } catch (error) {
    await free();
    throw error;
  }
}

/** The larger of each of two sizes' numbers, at any depth. */
function largest<T>(a: T, b: T): T {
  if (typeof a !== "object" || a === null) return a > b ? a : b;
  return Object.fromEntries(
    Object.entries(a).map(([key, own]) => [key, largest(own, b[key as keyof T])]),
  ) as T;
}
