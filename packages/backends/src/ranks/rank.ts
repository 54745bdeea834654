import { createRequire } from "node:module";
import { hostname } from "node:os";
import { deserialize, serialize } from "node:v8";
import type { Dtype } from "../../../core/src/index.js";
import type { NativeGraph, NativeModel, Placement } from "../engine/addon.js";
import { type DeviceName, type Hardware, type Neighbourhood, openHardware } from "./hardware.js";
import { fillHolding, type Holding } from "./holding.js";
import type { Stored } from "./own-files.js";
import type { Reply, Request } from "./protocol.js";

/** What a rank makes its share of a model from. */
interface ModelShare {
  readonly device: DeviceName;
  readonly graph: NativeGraph;
  readonly dtype: Dtype;
  readonly trainable: boolean;
  readonly threads: number;
  readonly profile?: boolean;
  readonly placement: Placement;
}

/** Every rank of a replica gets the same result from these, so only the first sends it. */
const REPEATED_RESULTS: readonly (keyof NativeModel)[] = ["sample", "score", "values"];

/**
 * One rank's models. It takes one call at a time, whichever model that is for. So all ranks make their
 * exchanges in the order in which the calls were sent, and none can wait for another in a circle.
 */
export class Rank {
  private readonly devices = new Map<DeviceName, Promise<Hardware>>();
  private readonly models = new Map<number, { native: NativeModel; placement: Placement }>();
  private queue: Promise<unknown> = Promise.resolve();

  constructor(private readonly world: object) {}

  /** The reply to a request, once all earlier ones have theirs. */
  answer(message: Buffer): Promise<Buffer> {
    const reply = this.queue.then(() => this.run(deserialize(message))).then(serialize);
    this.queue = reply;
    return reply;
  }

  identify(): { host: string; version: string } {
    return { host: hostname(), version: createRequire(import.meta.url)("espalier-rl/package.json").version };
  }

  async describe(device: DeviceName, place: Neighbourhood) {
    const opened = this.devices.get(device) ?? openHardware(device, place);
    this.devices.set(device, opened);
    const hardware = await opened;
    return { ...hardware.report, freeBytes: hardware.freeBytes() };
  }

  async create(id: number, { device, graph, dtype, trainable, threads, profile, placement }: ModelShare) {
    const hardware = await this.devices.get(device);
    if (!hardware) throw new Error(`The ${device} device has not been opened.`);
    const native = new hardware.addon.Model(graph, dtype, trainable, threads, profile, placement);
    this.models.set(id, { native, placement });
    return native.sizes();
  }

  connect(id: number): Promise<void> {
    return this.find(id).native.connect(this.world);
  }

  async invoke(id: number, method: keyof NativeModel, args: readonly unknown[]): Promise<unknown> {
    const { native, placement } = this.find(id);
    const result = await Reflect.apply(native[method], native, args);
    return REPEATED_RESULTS.includes(method) && placement.rank % placement.tpSize > 0 ? undefined : result;
  }

  /** Returns false, and reads nothing, unless this rank sees the files that have this stamp. */
  async readFiles(id: number, adapter: number, holdings: readonly Holding[], stored: Stored, stamp: string) {
    const { stampOf, withStored } = await import("./own-files.js");
    if ((await stampOf(stored)) !== stamp) return false;
    const { native } = this.find(id);
    await withStored(
      stored,
      holdings.map(({ weight }) => weight),
      async (source) => {
        for (const holding of holdings) {
          await fillHolding(holding, source, (...rows) => native.writeRows(holding.index, ...rows, adapter));
        }
      },
    );
    return true;
  }

  close(id: number): void {
    this.models.get(id)?.native.close();
    this.models.delete(id);
  }

  private find(id: number) {
    const model = this.models.get(id);
    if (!model) throw new Error("The model is closed.");
    return model;
  }

  private async run({ id, method, args }: Request): Promise<Reply> {
    try {
      return { id, value: await Reflect.apply(this[method], this, args) };
    } catch (thrown) {
      const error: Error & { code?: string; midExchange?: boolean } =
        thrown instanceof Error ? thrown : new Error(String(thrown));
      const { message, name, code, midExchange } = error;
      return { id, failure: { message, name, code, midExchange } };
    }
  }
}
