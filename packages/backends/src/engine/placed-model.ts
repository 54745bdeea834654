import type { AdapterSource, EnginePhaseProfile, WeightSpec } from "../../../core/src/index.js";
import type { NativeModel, NativeReplica, NativeSizes } from "./addon.js";
import { DeviceWeights, type WeightSet } from "./weight-set.js";

/** A native model, wherever its weights lie: on one device, or across ranks. */
export interface PlacedModel
  extends Pick<NativeModel, "configure" | "quantize" | "tune" | "detach" | "step"> {
  /** What the fullest device needs. */
  readonly sizes: NativeSizes;
  readonly weights: WeightSet;
  /** Each runs passes of its own, with caches of its own. */
  readonly replicas: readonly NativeReplica[];
  /** Aborts if a rank is lost. */
  readonly lost?: AbortSignal;
  attach(adapter: AdapterSource, trainable: boolean): Promise<WeightSet>;
  /** Runs one job on each replica, all of which score or run backward, and waits for every one of them. */
  together<T>(job: (replica: number) => Promise<T>): Promise<T[]>;
  takeProfile(): Promise<EnginePhaseProfile[]>;
  close(): Promise<void>;
}

/** A model that is whole in this process. */
export function onOneDevice(native: NativeModel, specs: readonly WeightSpec[]): PlacedModel {
  return {
    sizes: native.sizes(),
    weights: new DeviceWeights(native, specs),
    replicas: [native],
    configure: (savers) => native.configure(savers),
    quantize: () => native.quantize(),
    tune: (earlier) => native.tune(earlier),
    attach: async (adapter, trainable) =>
      new DeviceWeights(native, adapter.weights, await native.attach(adapter, trainable)),
    detach: (adapter) => native.detach(adapter),
    step: (settings, adapter) => native.step(settings, adapter),
    together: async (job) => [await job(0)],
    takeProfile: async () => native.takeProfile(),
    close: async () => native.close(),
  };
}
