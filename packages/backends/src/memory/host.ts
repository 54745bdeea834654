import { readFileSync } from "node:fs";
import { freemem, totalmem } from "node:os";
import { join } from "node:path";

/** Where each version of cgroups keeps a group's limit, its use, and the file cache within that use. */
const CGROUP_V2 = { mount: "sys/fs/cgroup", limit: "memory.max", usage: "memory.current", stat: "" };
const CGROUP_V1 = {
  mount: "sys/fs/cgroup/memory",
  limit: "memory.limit_in_bytes",
  usage: "memory.usage_in_bytes",
  stat: "total_",
};

/** The bytes that this process could still take, on this machine and within its cgroups. */
export function freeHostBytes(): number {
  // Only Linux counts the file cache, which would be given up, as free.
  if (process.platform !== "linux") return totalmem() - process.memoryUsage.rss();
  return Math.min(freemem(), cgroupHeadroom("/"));
}

/** The least room under a limit, among this process's cgroups and their ancestors. It may be infinite. */
export function cgroupHeadroom(root: string): number {
  let least = Number.POSITIVE_INFINITY;
  for (const [, controllers, path] of read(root, "proc/self/cgroup").matchAll(/^\d+:([^:\n]*):(.*)$/gm)) {
    if (controllers !== "" && !controllers.split(",").includes("memory")) continue;
    const files = controllers === "" ? CGROUP_V2 : CGROUP_V1;
    // A container may see its own group as the mount's root, and the rest of the path not at all.
    const names = path.split("/").filter(Boolean);
    for (let depth = 0; depth <= names.length; depth++) {
      least = Math.min(least, headroomOf(join(root, files.mount, ...names.slice(0, depth)), files));
    }
  }
  return least;
}

function headroomOf(group: string, files: typeof CGROUP_V2): number {
  const limit = Number.parseInt(read(group, files.limit), 10);
  if (Number.isNaN(limit)) return Number.POSITIVE_INFINITY;
  const cacheLine = new RegExp(`^${files.stat}(?:in)?active_file (\\d+)$`, "gm");
  let used = Number(read(group, files.usage));
  for (const [, bytes] of read(group, "memory.stat").matchAll(cacheLine)) used -= Number(bytes);
  return Math.max(0, limit - Math.max(0, used));
}

/** Empty if the file is missing or closed to this process. */
function read(folder: string, file: string): string {
  try {
    return readFileSync(join(folder, file), "utf8");
  } catch {
    return "";
  }
}
