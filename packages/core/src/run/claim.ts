import { hash, randomBytes } from "node:crypto";
import { readFileSync, readlinkSync } from "node:fs";
import { readdir, readFile, stat } from "node:fs/promises";
import { hostname } from "node:os";
import { join } from "node:path";
import { errorCode } from "../atomic-file.js";

/** Who holds a claim is in its name, so it appears in one piece: machine, process id, process start, id. */
const CLAIM = /^\.espalier-lock-(\w+)-(\d+)-(\w+)-(\w+)$/;
const STOP_PREFIX = ".espalier-stop-";
const SILENCE_MS = 60_000;

/** A process's claim on a run folder: a file, which starts with its own first path and a zero byte. */
export interface Claim {
  readonly id: string;
  readonly path: string;
  /** Only for a process that this one can see. */
  readonly pid?: number;
  /** When that process started, which tells it from a later one with the same id. */
  readonly start: string;
  /** False if its process has ended, or if it is only the copy of another folder's claim. */
  readonly isLive: boolean;
}

/** True for the name of a claim. */
export function isClaim(name: string): boolean {
  return CLAIM.test(name);
}

/** True for the name of a request to stop. */
export function isStopRequest(name: string): boolean {
  return name.startsWith(STOP_PREFIX);
}

/** The file that asks one claim's holder, and no later one, to stop. */
export function stopRequestPath(directory: string, claimId: string): string {
  return join(directory, STOP_PREFIX + claimId);
}

/** Names a claim by this process. */
export function newClaim(directory: string): Pick<Claim, "id" | "path"> {
  const id = randomBytes(4).toString("hex");
  const owner = `${machineId()}-${process.pid}-${startOf(process.pid) ?? "unknown"}`;
  return { id, path: join(directory, `.espalier-lock-${owner}-${id}`) };
}

/** The claims on a folder, live or not. It changes nothing. */
export async function claimsOn(directory: string): Promise<Claim[]> {
  const claims: Claim[] = [];
  for (const name of await readdir(directory)) {
    const [, machine, owner, start, id] = CLAIM.exec(name) ?? [];
    if (id === undefined) continue;
    const path = join(directory, name);
    const pid = machine === machineId() ? Number(owner) : undefined;
    const isLive =
      pid === undefined ? await isBeating(path) : isAlive(pid, start) && (await isOriginal(path));
    claims.push({ id, path, pid, start, isLive });
  }
  return claims;
}

/** The live claim on a folder, if there is one. */
export async function holderOf(directory: string): Promise<Claim | undefined> {
  return (await claimsOn(directory)).find(({ isLive }) => isLive);
}

/** Whether the process that had this id and start is still there. */
export function isAlive(pid: number, start: string): boolean {
  try {
    process.kill(pid, 0);
  } catch (error) {
    if (errorCode(error) !== "EPERM") return false;
  }
  return (startOf(pid) ?? start) === start;
}

async function isBeating(path: string): Promise<boolean> {
  return Date.now() - ((await statIfThere(path))?.mtimeMs ?? 0) < SILENCE_MS;
}

/** Copying a live run's folder copies its claim, whose process has no interest in the copy. */
async function isOriginal(path: string): Promise<boolean> {
  const content = await readFile(path).catch(() => Buffer.alloc(0));
  const firstPath = content.toString("utf8", 0, Math.max(content.indexOf(0), 0));
  if (firstPath === "" || firstPath === path) return true;
  const [own, first] = await Promise.all([path, firstPath].map(statIfThere));
  // Its process may see this folder under another path, as in a container.
  return first ? first.ino === own?.ino : isBeating(path);
}

function statIfThere(path: string) {
  return stat(path).catch(() => undefined);
}

/** Equal for two processes only if each can look up the other's process id. */
function machineId(): string {
  const boot = ifReadable(() => readFileSync("/proc/sys/kernel/random/boot_id", "utf8"));
  const namespace = ifReadable(() => readlinkSync("/proc/self/ns/pid"));
  return hash("sha256", `${boot ?? hostname()} ${namespace}`).slice(0, 12);
}

/** Known only on Linux. */
function startOf(pid: number): string | undefined {
  const line = ifReadable(() => readFileSync(`/proc/${pid}/stat`, "utf8"));
  const fields = line?.slice(line.lastIndexOf(")") + 2).split(" ");
  // A killed process keeps its id until its parent collects it.
  return fields?.[0] === "Z" ? "ended" : fields?.[19];
}

function ifReadable(read: () => string): string | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}
