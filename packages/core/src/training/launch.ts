import { Registry } from "../registry/index.js";
import { isHosted } from "./choose-backend.js";

/** This process's place among those that a launcher has started. */
export interface Launch {
  readonly rank: number;
  readonly size: number;
}

/** A rank and a size, as Open MPI, MPICH or Slurm's PMI-2, and Slurm's PMIx give them. */
const VARIABLES = [
  ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"],
  ["PMI_RANK", "PMI_SIZE"],
  ["PMIX_RANK", "SLURM_STEP_NUM_TASKS"],
];

let joined: Launch | undefined;

/** It is undefined unless `mpirun` or `srun` started this process as one of several. */
export function launchOf(env: NodeJS.ProcessEnv = process.env): Launch | undefined {
  const launches = VARIABLES.map(([rank, size]) => ({ rank: Number(env[rank]), size: Number(env[size]) }));
  return joined ?? launches.find(({ rank, size }) => rank >= 0 && size > 1);
}

/**
 * Under a launcher, returns only in the first rank, so that a command runs once. It must come before all that
 * the command does. A world size of 1 leaves each process to itself.
 */
export async function joinLaunchedRanks(
  options: { readonly worldSize?: unknown } | undefined,
): Promise<void> {
  const launch = launchOf();
  if (!launch || joined || Number(options?.worldSize) === 1) return;
  const registry = new Registry();
  try {
    for (const { name } of registry.list("backend")) {
      // One that cannot even start must not block the others.
      const backend = await registry.resolve("backend", name).catch(() => undefined);
      if (backend && !isHosted(backend)) await backend.joinRanks?.();
    }
  } finally {
    await registry.dispose();
  }
  joined = launch;
  // A program that an agent starts must not take itself for this rank.
  for (const [rank] of VARIABLES) delete process.env[rank];
}
