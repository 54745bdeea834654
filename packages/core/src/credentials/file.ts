import { chmod, mkdir, readFile, realpath, stat } from "node:fs/promises";
import { homedir } from "node:os";
import { dirname, isAbsolute, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { errorCode, removeLeftovers, writeAtomically } from "../atomic-file.js";
import { InputError, messageOf } from "../errors.js";
import { RunLock } from "../run/lock.js";
import { type Credentials, formatCredentials, parseCredentials } from "./format.js";

const MOST_BYTES = 2 ** 20;
const LOCK_WAIT_MS = 20_000;

/** Where the profiles are kept. The XDG specification has a relative `XDG_CONFIG_HOME` ignored. */
export function credentialsPath(): string {
  const { XDG_CONFIG_HOME = "" } = process.env;
  const home = isAbsolute(XDG_CONFIG_HOME) ? XDG_CONFIG_HOME : join(homedir(), ".config");
  return join(home, "espalier", "credentials.json");
}

/** The saved profiles. Throws an `InputError` for a file that is damaged, or open to other users. */
export async function readCredentials(): Promise<Credentials> {
  const path = credentialsPath();
  const cannotRead = (error: unknown): never => {
    throw new InputError(`Cannot read ${path}: ${messageOf(error)}.`);
  };
  // A service often has no home, or another user's, and needs no profile.
  const stats = await stat(path).catch((error: unknown) =>
    ["ENOENT", "ENOTDIR", "EACCES"].includes(errorCode(error) ?? "") ? undefined : cannotRead(error),
  );
  if (!stats) return { profiles: new Map() };
  if (!stats.isFile() || stats.size > MOST_BYTES) {
    throw new InputError(`${path} is not a credentials file. Move it away, and log in again.`);
  }
  if (stats.mode & 0o077) {
    throw new InputError(
      `${path} is open to other users (mode ${(stats.mode & 0o777).toString(8)}), so it is not used. ` +
        "Run chmod 600 on it, and replace any key that others may have read.",
    );
  }
  return parseCredentials(await readFile(path).catch(cannotRead), path);
}

/** Has `change` edit the profiles, and saves them. Commands take turns, so none loses another's change. */
export async function changeCredentials<T>(change: (credentials: Credentials) => T): Promise<T> {
  const path = credentialsPath();
  const folder = dirname(path);
  try {
    await mkdir(folder, { recursive: true, mode: 0o700 });
    // Under sudo, the new file would be root's, and closed to its user.
    if ((await stat(folder)).uid !== process.geteuid?.()) {
      throw new InputError(
        `${folder} belongs to another user. Run this as that user, or set XDG_CONFIG_HOME.`,
      );
    }
    await chmod(folder, 0o700);
    const lock = await takeTurn(folder);
    try {
      const credentials = await readCredentials();
      const result = change(credentials);
      // What a killed command left holds secrets too.
      await removeLeftovers(folder);
      await writeAtomically(await realpath(path).catch(() => path), [formatCredentials(credentials)], 0o600);
      return result;
    } finally {
      await lock.release();
    }
  } catch (error) {
    if (errorCode(error) === undefined) throw error;
    throw new InputError(`Cannot write ${path}: ${messageOf(error)}. XDG_CONFIG_HOME can move it.`);
  }
}

async function takeTurn(folder: string): Promise<RunLock> {
  for (const deadline = Date.now() + LOCK_WAIT_MS; Date.now() < deadline; await sleep(100 * Math.random())) {
    try {
      return await RunLock.acquire(folder);
    } catch (error) {
      if (!(error instanceof InputError)) throw error;
    }
  }
  throw new InputError(`Another command is changing the profiles in ${folder}. Try again in a minute.`);
}
