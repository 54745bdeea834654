import type { LoadOptions, ModelHandle, ModelSource } from "../../../core/src/index.js";
import type { DeviceName } from "./hardware.js";
import type { NeedsOf, RankLoader } from "./rank-loader.js";

/** A backend's way to its ranks. It loads the code for them on first use, which most runs never make. */
export class OnRanks {
  private loader?: Promise<RankLoader>;

  constructor(
    private readonly device: DeviceName,
    private readonly needsOf: NeedsOf,
  ) {}

  async load(source: ModelSource, options: LoadOptions): Promise<ModelHandle> {
    this.loader ??= import("./rank-loader.js").then(
      (module) => new module.RankLoader(this.device, this.needsOf),
    );
    return (await this.loader).load(source, options);
  }

  /** See `Backend.joinRanks`. */
  async join(): Promise<void> {
    await (await import("./cluster.js")).joinLaunched();
  }
}
