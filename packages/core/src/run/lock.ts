import { randomBytes } from "node:crypto";
import { access, readdir, rm, truncate, utimes, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { errorCode } from "../atomic-file.js";
import { InputError } from "../errors.js";
import { type Claim, claimsOn, isStopRequest, newClaim, stopRequestPath } from "./claim.js";

const HEARTBEAT_MS = 10_000;
const STOP_POLL_MS = 200;
const RESERVE_BYTES = 32 * 1024;
const ATTEMPTS = 6;

/**
 * The sole right to write a run folder. Each contender first leaves a claim and then looks for others, so
 * two can never both win, and a dead process's claim is removed without a race to replace it.
 */
export class RunLock {
  private readonly timers: NodeJS.Timeout[];
  private readonly requestPath: string;

  private constructor(
    directory: string,
    readonly id: string,
    private readonly path: string,
  ) {
    const beat = () => utimes(path, new Date(), new Date()).catch(() => {});
    this.timers = [setInterval(beat, HEARTBEAT_MS).unref()];
    this.requestPath = stopRequestPath(directory, id);
  }

  /** Throws an `InputError` if a live process holds the folder. `evenIfFull` does without the reserve. */
  static async acquire(directory: string, { evenIfFull = false } = {}): Promise<RunLock> {
    for (let attempt = 1; ; attempt++) {
      // A new name each time, so that no rival can remove this claim for what it saw of the last.
      const { id, path } = newClaim(directory);
      let rival: Claim | undefined;
      try {
        // Random, so that a compressing file system sets the space aside too.
        await writeFile(path, [`${path}\0`, randomBytes(RESERVE_BYTES)]).catch(async (error: unknown) => {
          const isFull = errorCode(error) === "ENOSPC" || errorCode(error) === "EDQUOT";
          // A claim's name is enough to hold the folder.
          if (!evenIfFull || !isFull || !(await exists(path))) throw error;
        });
        rival = await findRival(directory, id);
      } catch (error) {
        await rm(path, { force: true });
        throw error;
      }
      if (rival === undefined) return new RunLock(directory, id, path);
      await rm(path, { force: true });
      if (attempt === ATTEMPTS) throw inUse(directory, rival);
      // Two that start together see each other, and both step back.
      await sleep(10 + Math.random() * 60);
    }
  }

  /** Calls `stop` when another process asks for that. Removing the request tells it that it was heard. */
  onStopRequest(stop: () => void): void {
    // Polled, since a network file system reports no changes.
    const look = async () => {
      if (!(await exists(this.requestPath).catch(() => false))) return;
      stop();
      await rm(this.requestPath).catch(() => {});
    };
    this.timers.push(setInterval(look, STOP_POLL_MS).unref());
  }

  /** Throws if the claim is gone, as when another machine took this suspended process for dead. */
  async confirm(): Promise<void> {
    if (await exists(this.path)) return;
    throw new Error("another process has taken the run over, or its folder has been moved or removed.");
  }

  /** Frees the disk space that the claim set aside, so that a run can record its end on a full disk. */
  async spendReserve(): Promise<void> {
    await truncate(this.path).catch(() => {});
  }

  async release(): Promise<void> {
    for (const timer of this.timers) clearInterval(timer);
    await rm(this.requestPath, { force: true });
    await rm(this.path, { force: true });
  }
}

/** The error for a folder that a live process holds. */
export function inUse(directory: string, { pid }: Claim): InputError {
  const holder =
    pid === undefined
      ? "a process on another machine or container. If that has ended, try again in a minute"
      : `process ${pid}. Stop that first (espalier stop), or use another folder`;
  return new InputError(`${directory} is in use by ${holder}.`);
}

/** Another live claim, if there is one. If not, it clears away what dead holders have left. */
async function findRival(directory: string, ownId: string): Promise<Claim | undefined> {
  const others = (await claimsOn(directory)).filter(({ id }) => id !== ownId);
  const rival = others.find(({ isLive }) => isLive);
  if (rival) return rival;
  const requests = (await readdir(directory)).filter(isStopRequest).map((name) => join(directory, name));
  for (const path of [...others.map((claim) => claim.path), ...requests]) {
    if (path !== stopRequestPath(directory, ownId)) await rm(path, { force: true });
  }
  return undefined;
}

async function exists(path: string): Promise<boolean> {
  try {
    await access(path);
    return true;
  } catch (error) {
    if (errorCode(error) === "ENOENT") return false;
    throw error;
  }
}
