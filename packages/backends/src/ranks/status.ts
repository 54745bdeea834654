import { messageOf } from "../../../core/src/index.js";
import { loadCudaAddon } from "../engine/cuda-addon.js";
import { loadMpi, mpiName } from "./mpi.js";

/** Whether MPI and NCCL can be used: with the version of each, or else the reason. */
export function collectiveStatuses(): { name: string; usable: boolean; detail: string }[] {
  return Object.entries({ mpi: () => mpiName(loadMpi()), nccl: ncclName }).map(([name, describe]) => {
    try {
      return { name, usable: true, detail: describe() };
    } catch (error) {
      return { name, usable: false, detail: messageOf(error) };
    }
  });
}

function ncclName(): string {
  const version = loadCudaAddon().ncclVersion();
  return `NCCL ${Math.floor(version / 10_000)}.${Math.floor(version / 100) % 100}.${version % 100}`;
}
