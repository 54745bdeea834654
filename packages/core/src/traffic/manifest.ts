import { randomUUID } from "node:crypto";
import { mkdir, readFile } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { z } from "zod";
import { errorCode, flush, removeLeftovers, writeAtomically } from "../atomic-file.js";
import type { Hooks } from "../commands/hooks.js";
import { InputError, messageOf } from "../errors.js";
import { refuseNewerFormat } from "../format-version.js";
import { DEFAULT_RETENTION } from "../options/record-groups.js";
import { holderOf } from "../run/claim.js";
import { RunLock } from "../run/lock.js";
import { SEGMENTS_FOLDER, segmentNumbers } from "./catalog.js";
import { isDiskFull, PRIVATE_FILE, PRIVATE_FOLDER } from "./file-access.js";

const FORMAT = 1;
const MANIFEST = "traffic.json";
/** A little longer than a claim from another machine takes to go stale. */
const TAKEOVER_SECONDS = 70;

const manifestSchema = z.object({
  format: z.literal(FORMAT),
  id: z.string(),
  maxDays: z.number().positive(),
  maxGb: z.number().positive(),
});

/** What `traffic.json` holds. */
export type Manifest = z.infer<typeof manifestSchema>;
/** How long traffic is kept, and how much. */
export type Retention = Pick<Manifest, "maxDays" | "maxGb">;

/** Throws an `InputError` if the folder is not a store that this version can read. */
export async function requireManifest(directory: string): Promise<Manifest> {
  const manifest = await readManifest(directory);
  if (manifest) return manifest;
  throw new InputError(
    `${directory} has no recorded traffic. Name the folder that serve --record was given.`,
  );
}

/** Becomes a store's only writer, and makes the store if there is none. Limits that are given are kept. */
export async function claimStore(
  directory: string,
  limits: Partial<Retention>,
  hooks: Hooks,
): Promise<{ manifest: Manifest; lock: RunLock }> {
  const folder = join(directory, SEGMENTS_FOLDER);
  // Before anything is written, so that a newer store is left as it is.
  await readManifest(directory);
  const made = await mkdir(folder, { recursive: true, mode: PRIVATE_FOLDER });
  for (let path = resolve(folder); made && path !== dirname(resolve(made)); path = dirname(path)) {
    await flush(dirname(path));
  }
  await waitForFolder(directory, folder, hooks);
  const lock = await RunLock.acquire(folder, { evenIfFull: true });
  try {
    await removeLeftovers(folder);
    const before = await readManifest(directory);
    const kept = before ?? { format: FORMAT, id: randomUUID(), ...DEFAULT_RETENTION };
    const { maxDays = kept.maxDays, maxGb = kept.maxGb } = limits;
    const manifest = manifestSchema.parse({ ...kept, maxDays, maxGb });
    if (maxDays !== before?.maxDays || maxGb !== before.maxGb) {
      const text = `${JSON.stringify(manifest, null, 2)}\n`;
      await writeAtomically(join(directory, MANIFEST), [Buffer.from(text)], PRIVATE_FILE).catch((error) => {
        // A lower limit is how a user frees a full disk.
        if (!before || !isDiskFull(error)) throw error;
        hooks.onWarning?.(`The disk of ${directory} is full, so the new limits hold only until a restart.`);
      });
    }
    return { manifest, lock };
  } catch (error) {
    await lock.release();
    throw error;
  }
}

async function readManifest(directory: string): Promise<Manifest | undefined> {
  const path = join(directory, MANIFEST);
  let stored: { format?: unknown } | null;
  try {
    stored = JSON.parse(await readFile(path, "utf8"));
  } catch (error) {
    if (error instanceof SyntaxError) throw damaged(path, "is not JSON");
    if (errorCode(error) !== "ENOENT") throw new InputError(`Cannot read ${path} (${messageOf(error)}).`);
    const numbers = await segmentNumbers(join(directory, SEGMENTS_FOLDER)).catch(() => []);
    if (numbers.length > 0) throw damaged(path, "is missing");
    return undefined;
  }
  refuseNewerFormat({ formatVersion: stored?.format }, path, FORMAT);
  const { data } = manifestSchema.safeParse(stored);
  if (!data) throw damaged(path, "is damaged");
  return data;
}

function damaged(path: string, fault: string): InputError {
  const example = JSON.stringify({ format: FORMAT, id: "any", ...DEFAULT_RETENTION });
  return new InputError(`${path} ${fault}. Restore it, or write it anew with your limits: ${example}`);
}

/** A container that is restarted after a kill cannot see that its last process is dead, so it waits. */
async function waitForFolder(directory: string, folder: string, hooks: Hooks): Promise<void> {
  for (let waited = 0; ; waited++) {
    const holder = await holderOf(folder);
    if (!holder) return;
    if (holder.pid !== undefined || waited === TAKEOVER_SECONDS) {
      const who = holder.pid === undefined ? "another machine or container" : `process ${holder.pid}`;
      throw new InputError(
        `${directory} is being written by ${who}, and a store has one writer. Stop that first, or ` +
          "record to another folder. A running server deletes an episode at DELETE /v1/episodes/ID.",
      );
    }
    if (waited === 0) {
      hooks.onWarning?.(
        `Another machine or container holds ${directory}. Waiting a minute for it to let go.`,
      );
    }
    await sleep(1000);
    hooks.signal?.throwIfAborted();
  }
}
