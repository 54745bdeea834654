import { readdirSync, readFileSync } from "node:fs";

/** By rank, the processes that Open MPI started with this text in the variable TEST_JOB. Only Linux tells. */
export function rankPids(job: string): number[] {
  const pids: number[] = [];
  for (const pid of readdirSync("/proc").filter((name) => /^\d+$/.test(name))) {
    const variables = environmentOf(pid);
    const rank = variables.find((one) => one.startsWith("OMPI_COMM_WORLD_RANK="))?.split("=")[1];
    if (rank && variables.includes(`TEST_JOB=${job}`)) pids[Number(rank)] = Number(pid);
  }
  return pids;
}

function environmentOf(pid: string): string[] {
  try {
    return readFileSync(`/proc/${pid}/environ`, "utf8").split("\0");
  } catch {
    // It has ended, or is another user's.
    return [];
  }
}
