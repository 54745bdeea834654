import { readFileSync } from "node:fs";
import { type Addon, loadAddon } from "../engine/addon.js";
import { freeHostBytes } from "../memory/host.js";

/** The devices that run on ranks. */
export type DeviceName = "cpu" | "cuda";

/** A rank's place among those on its machine. */
export interface Neighbourhood {
  readonly index: number;
  readonly count: number;
}

/** What a rank says of its device. */
export interface HardwareReport {
  /** Devices of one kind give the same bits. */
  readonly kind: string;
  readonly cores: number;
  /** Ranks of one machine with the same one share their cores, or their GPU. */
  readonly unit: string;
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
    const report = { kind: `${path} kernels`, cores, unit: allowedCores(), totalBytes: 0 };
    return { addon, report, freeBytes: () => freeHostBytes() / place.count };
  }
  const addon = (await import("../engine/cuda-addon.js")).loadCudaAddon();
  addon.ncclVersion();
  // A launcher may show each rank only its own. Ranks that then have the same one are refused.
  addon.chooseGpu(place.index % Math.max(1, addon.countGpus()));
  const { name, totalBytes, busId } = addon.describeGpu();
  return { addon, report: { kind: name, cores: 1, unit: busId, totalBytes }, freeBytes: addon.freeBytes };
}

function allowedCores(): string {
  try {
    return /^Cpus_allowed:(.*)$/m.exec(readFileSync("/proc/self/status", "utf8"))?.[1] ?? "";
  } catch {
    // Only Linux binds a process to cores.
    return "";
  }
}
