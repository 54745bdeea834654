import type { AdapterSource, EnginePhaseProfile } from "../../../core/src/index.js";
import type { NativeModel, NativeReplica, NativeScores, NativeSizes, Placement } from "../engine/addon.js";
import { NodeList } from "../engine/nodes.js";
import type { PlacedModel } from "../engine/placed-model.js";
import { QueryList } from "../engine/queries.js";
import { adapterOf, type WeightShares } from "../split/shares.js";
import { Lockstep } from "./lockstep.js";
import type { RemoteModel } from "./remote-model.js";
import { SpreadWeights } from "./spread-weights.js";

type ScoringMethod = "score" | "values";

/** A pass over a tree, and what a replica with nothing to do runs beside it. */
interface Pass {
  readonly method: ScoringMethod;
  readonly backward: boolean;
  readonly args: Parameters<NativeModel[ScoringMethod]>;
  readonly emptyArgs: Parameters<NativeModel[ScoringMethod]>;
}

const [NO_INTS, NO_FLOATS] = [new Int32Array(), new Float32Array()];
const NO_NODES = new NodeList().toNative();
const NO_QUERIES = new QueryList(1).toNative();
const NO_TARGETS = { first: Int32Array.of(0), tokens: NO_INTS, dLogprobs: NO_FLOATS, dEntropy: NO_FLOATS };
const NO_VALUES = { rows: NO_INTS, dValues: NO_FLOATS };

/** A model on several ranks, which the engine uses as it does one on a device. */
export class SpreadModel implements PlacedModel {
  readonly replicas: readonly NativeReplica[];
  readonly lost: AbortSignal;
  private readonly lockstep: Lockstep<Pass, NativeScores | Float32Array>;

  constructor(
    private readonly model: RemoteModel,
    private readonly layout: Omit<Placement, "rank">,
    private readonly shares: WeightShares,
    readonly sizes: NativeSizes,
    readonly weights: SpreadWeights,
    readonly close: () => Promise<void>,
  ) {
    const count = layout.worldSize / layout.tpSize;
    this.replicas = Array.from({ length: count }, (_, replica) => this.replicaAt(replica));
    this.lost = model.job.lost;
    this.lockstep = new Lockstep(count, (passes) => this.runRound(passes));
  }

  configure(...args: Parameters<NativeModel["configure"]>): Promise<void> {
    return this.model.all("configure", ...args);
  }

  quantize(): Promise<void> {
    return this.model.all("quantize");
  }

  /** The ranks of a replica have weights of different shapes, so each has a line of its own. */
  async tune(earlier: string): Promise<string> {
    const { tpSize } = this.layout;
    const { job } = this.model;
    const lines = earlier.split("\n");
    const tunings = await this.model.each(job.ranks, "tune", (rank) => [lines[rank % tpSize] ?? lines[0]]);
    const odd = tunings.findIndex((tuning, rank) => tuning !== tunings[rank % tpSize]);
    if (odd >= 0) {
      throw new Error(
        `${job.nameOf(odd)} would round differently from rank ${odd % tpSize}, since it chose other kernels. ` +
          "Give every rank the same kind of card and the same CUDA libraries.",
      );
    }
    return tunings.slice(0, tpSize).join("\n").trimEnd();
  }

  async attach(source: AdapterSource, trainable: boolean): Promise<SpreadWeights> {
    const { model, layout } = this;
    const shares = this.shares.ofAdapter(source);
    const [adapter] = await model.each(model.job.ranks, "attach", (rank) => [
      adapterOf(source, shares, rank % layout.tpSize),
      trainable,
    ]);
    return SpreadWeights.of(model, shares, adapter, source.layers);
  }

  detach(adapter: number): Promise<void> {
    return this.model.unlessLost(this.model.all("detach", adapter));
  }

  step(...args: Parameters<NativeModel["step"]>): Promise<number> {
    return this.model.all("step", ...args);
  }

  together<T>(job: (replica: number) => Promise<T>): Promise<T[]> {
    return this.lockstep.run(job);
  }

  /** It is the first rank's. */
  takeProfile(): Promise<EnginePhaseProfile[]> {
    return this.model.all("takeProfile");
  }

  private replicaAt(replica: number): NativeReplica {
    const { model } = this;
    const { worldSize, tpSize, shardWeights } = this.layout;
    const ranks = model.job.ranks.slice(replica * tpSize, (replica + 1) * tpSize);
    const run = <M extends ScoringMethod>(pass: Pass & { method: M }) => {
      const isTogether = worldSize > tpSize && (pass.backward || shardWeights);
      const result = isTogether
        ? this.lockstep.submit(replica, pass)
        : model.on<ScoringMethod>(ranks, pass.method, ...pass.args);
      return result as ReturnType<NativeModel[M]>;
    };
    return {
      resetCache: (...args) => model.on(ranks, "resetCache", ...args),
      release: (use) => model.unlessLost(model.on(ranks, "release", use)),
      encodeImage: (...args) => model.on(ranks, "encodeImage", ...args),
      backwardImage: (...args) => model.on(ranks, "backwardImage", ...args),
      dropImage: (image) => model.unlessLost(model.on(ranks, "dropImage", image)),
      async sample(...args) {
        const gathering = shardWeights && !model.isGathered && model.all("gatherWeights");
        return (await Promise.all([gathering, model.on(ranks, "sample", ...args)]))[1];
      },
      score(...args) {
        const [, , , backward, adapter] = args;
        return run({
          method: "score",
          backward,
          args,
          emptyArgs: [NO_NODES, NO_QUERIES, NO_TARGETS, backward, adapter],
        });
      },
      values(...args) {
        const [, , backward, adapter] = args;
        return run({ method: "values", backward, args, emptyArgs: [NO_NODES, NO_VALUES, backward, adapter] });
      },
    };
  }

  private async runRound(passes: ReadonlyMap<number, Pass>): Promise<(NativeScores | Float32Array)[]> {
    const { tpSize } = this.layout;
    const [{ method, emptyArgs }] = passes.values();
    const argsOf = (rank: number) => passes.get(Math.floor(rank / tpSize))?.args ?? emptyArgs;
    const results = await this.model.each(this.model.job.ranks, method, argsOf);
    return results.filter((_, rank) => rank % tpSize === 0);
  }
}
