import { readFileSync } from "node:fs";
import { type Addon, loadAddon } from "../engine/addon.js";
import { freeHostBytes } from "../engine/host-memory.js";

/** The devices that run on ranks. */
export type DeviceName = "cpu" | "cuda";

/** A rank's place among those on its machine. */
export interface Neighbourhood {
  readonly index: number;
  readonly count: number;
  /** All of them inherit one environment, since no launcher has set it for each. */
  readonly sharesEnvironment: boolean;
}

/** What a rank says of its device. */
export interface HardwareReport {
  /** Devices of one kind give the same bits. */
  readonly kind: string;
  readonly cores: number;
  /** Ranks of one machine with the same set share their cores. */
  readonly coreSet: string;
  /** The size of a GPU's memory, or 0. */
  readonly totalBytes: number;
}

/** A rank's device. */
export interface Hardware {
  readonly addon: Addon;
  readonly report: HardwareReport;
  /** This rank's share. */
  freeBytes(): number;
}

/** Loads a device's module in a rank, or throws the reason. */
export async function openHardware(device: DeviceName, place: Neighbourhood): Promise<Hardware> {
  if (device === "cpu") {
    const addon = loadAddon();
    const { path, cores } = addon.describeCpu();
    const report = { kind: `${path} kernels`, cores, coreSet: allowedCores(), totalBytes: 0 };
    return { addon, report, freeBytes: () => freeHostBytes() / place.count };
  }
  process.env.CUDA_VISIBLE_DEVICES = visibleGpus(process.env.CUDA_VISIBLE_DEVICES, place);
  const addon = (await import("../engine/cuda-addon.js")).loadCudaAddon();
  addon.ncclVersion();
  try {
    const { name, totalBytes } = addon.describeGpu();
    return { addon, report: { kind: name, cores: 1, coreSet: "", totalBytes }, freeBytes: addon.freeBytes };
  } catch (error) {
    if (error instanceof Error) error.message += ` ${oneEach(place)}`;
    throw error;
  }
}

/** The CUDA device uses the first GPU that it sees. The others stay visible, so that NCCL can reach them. */
export function visibleGpus(given: string | undefined, place: Neighbourhood): string {
  const all = given?.split(",") ?? Array.from({ length: place.count }, (_, gpu) => String(gpu));
  if (all.length === 1 && !place.sharesEnvironment) return all[0];
  if (all.length < place.count) throw new Error(`CUDA_VISIBLE_DEVICES is "${given}". ${oneEach(place)}`);
  return [all[place.index], ...all.toSpliced(place.index, 1)].join();
}

function oneEach({ count }: Neighbourhood): string {
  return `Each rank needs a GPU of its own, and this machine has ${count} ${count === 1 ? "rank" : "ranks"}.`;
}

function allowedCores(): string {
  try {
    return /^Cpus_allowed:(.*)$/m.exec(readFileSync("/proc/self/status", "utf8"))?.[1] ?? "";
  } catch {
    // Only Linux binds a process to cores.
    return "";
  }
}
