import { InputError, launchOf, messageOf } from "../../../core/src/index.js";
import { MemoryPool } from "../memory/pool.js";
import type { DeviceName, HardwareReport } from "./hardware.js";
import { Job } from "./job.js";
import { LocalRanks } from "./local-ranks.js";
import { joinJob } from "./membership.js";

/** The ranks that a launcher started for this process, once it has joined them. */
let launched: Job | undefined;

/** As of the last survey. Every Trainer in the process draws on the same machines. */
const leastFreeBytes = { cpu: 0, cuda: 0 };
const POOLS = {
  cpu: new MemoryPool(() => leastFreeBytes.cpu),
  cuda: new MemoryPool(() => leastFreeBytes.cuda),
};

/** See `Backend.joinRanks`. */
export async function joinLaunched(): Promise<Job> {
  if (launched) return launched;
  const link = refusing(joinJob);
  if (!link) {
    // A scheduler signals every rank. The first then saves a checkpoint, for which it needs the others.
    for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, () => undefined);
    return new Promise(() => undefined);
  }
  if (link.size === 1) {
    throw new InputError(
      "MPI found no other ranks, though a launcher started several. Use the mpirun of the MPI that Espalier " +
        "was built with, or give srun the --mpi that this MPI takes, such as --mpi=pmix.",
    );
  }
  launched = new Job(link);
  return launched;
}

/** A job's ranks, with one kind of device open on each. */
export class Cluster {
  reports: readonly HardwareReport[] = [];

  /** Takes the launcher's ranks, or else starts some on this machine. */
  static async start(device: DeviceName, size: number): Promise<Cluster> {
    refuseOtherLaunches(size);
    const job = launchOf() ? await joinLaunched() : new Job(await LocalRanks.start(size).catch(refuse));
    try {
      const identities = await job.call(job.ranks, "identify", () => []);
      job.hosts = identities.map(({ host }) => host);
      requireSame(
        job,
        identities.map(({ version }) => `Espalier ${version}`),
        "Install one version everywhere.",
      );
      return new Cluster(job, device);
    } catch (error) {
      await job.close();
      throw error;
    }
  }

  private constructor(
    readonly job: Job,
    readonly device: DeviceName,
  ) {}

  /** Asks each rank for its device and its free memory, and refuses ranks that could not work together. */
  async survey(): Promise<void> {
    const { job, device } = this;
    const reports = await job
      .call(job.ranks, "describe", (rank) => {
        const neighbours = job.ranks.filter((other) => job.hosts[other] === job.hosts[rank]);
        return [device, { index: neighbours.indexOf(rank), count: neighbours.length }];
      })
      .catch(refuse);
    const advice =
      device === "cpu" ? "Set ESPALIER_CPU_PATH to kernels that all of them run." : "Use one kind.";
    requireSame(
      job,
      reports.map(({ kind }) => kind),
      `They would round differently. ${advice}`,
    );
    this.reports = reports;
    const crowded =
      device === "cuda" && job.ranks.map((rank) => this.sharersOf(rank)).find(({ length }) => length > 1);
    if (crowded) {
      throw new InputError(
        `${job.nameOf(crowded[1])} would have the GPU of rank ${crowded[0]}. Each rank needs its own: lower ` +
          "--world-size, or check CUDA_VISIBLE_DEVICES.",
      );
    }
    leastFreeBytes[device] = Math.min(...reports.map(({ freeBytes }) => freeBytes));
  }

  /** What the rank with the least has free. */
  get memory(): MemoryPool {
    return POOLS[this.device];
  }

  /** A rank's share of the cores that it may run on. */
  threadsOf(rank: number): number {
    return Math.max(1, Math.floor(this.reports[rank].cores / this.sharersOf(rank).length));
  }

  private sharersOf(rank: number): number[] {
    const { job, reports } = this;
    return job.ranks.filter(
      (other) => job.hosts[other] === job.hosts[rank] && reports[other].unit === reports[rank].unit,
    );
  }
}

/** Under these launchers, Espalier cannot start ranks itself. */
function refuseOtherLaunches(size: number): void {
  if (launchOf()) return;
  const tasks = Number(process.env.SLURM_STEP_NUM_TASKS);
  if (tasks > 1) {
    throw new InputError(
      `srun started ${tasks} tasks without MPI. Give it --mpi=pmix, or --mpi=pmi2 for MPICH.`,
    );
  }
  if (process.env.OMPI_COMM_WORLD_SIZE !== undefined) {
    throw new InputError(
      `mpirun started one rank, and ${size} are needed. Give it -n ${size}, or do without it.`,
    );
  }
}

function requireSame(job: Job, values: readonly string[], advice: string): void {
  const odd = values.findIndex((value) => value !== values[0]);
  if (odd >= 0)
    throw new InputError(`${job.nameOf(odd)} has ${values[odd]}, and rank 0 has ${values[0]}. ${advice}`);
}

function refuse(error: unknown): never {
  throw new InputError(`Several ranks cannot run here. ${messageOf(error)}`, { cause: error });
}

function refusing<T>(work: () => T): T {
  try {
    return work();
  } catch (error) {
    return refuse(error);
  }
}
