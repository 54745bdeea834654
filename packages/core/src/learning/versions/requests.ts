import { randomBytes } from "node:crypto";
import { readdir, readFile, rm, unlink } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { z } from "zod";
import { writeAtomically } from "../../atomic-file.js";
import { InputError, messageOf } from "../../errors.js";
import { type Claim, holderOf } from "../../run/claim.js";
import type { VersionStore } from "./store.js";

const POLL_MS = 100;
const ANSWER_SECONDS = 60;
/** Names the claim that it is meant for, so that no later server acts on it. */
const MESSAGE = /^\.espalier-rollback-(\w+)-\w+\.(request|answer)$/;

const requestSchema = z.object({ to: z.int() });
const answerSchema = z.object({ error: z.string().optional(), isInput: z.boolean().optional() });

/**
 * Has the server that holds a folder roll back, through a file there, which needs neither its address nor its
 * key. Whoever removes the request owns it. Returns false if the holder left without taking it.
 */
export async function requestRollback(
  directory: string,
  holder: Claim,
  to: number,
  signal: AbortSignal,
): Promise<boolean> {
  const stem = join(directory, `.espalier-rollback-${holder.id}-${randomBytes(4).toString("hex")}`);
  const deadline = performance.now() + ANSWER_SECONDS * 1000;
  await writeJson(`${stem}.request`, { to });
  while (true) {
    const isHeld = (await holderOf(directory))?.id === holder.id;
    const answer = await take(`${stem}.answer`);
    if (answer !== undefined) {
      const { error, isInput } = answerSchema.parse(JSON.parse(answer));
      if (error !== undefined) throw isInput ? new InputError(error) : new Error(error);
      return true;
    }
    if (!isHeld || signal.aborted || performance.now() > deadline) {
      const isWithdrawn = (await take(`${stem}.request`)) !== undefined;
      signal.throwIfAborted();
      if (!isHeld) return false;
      const outcome = isWithdrawn ? "Nothing has changed" : "It may yet roll back";
      throw new Error(
        `The server that holds ${directory} has not answered in ${ANSWER_SECONDS} s. ${outcome}.`,
      );
    }
    await sleep(POLL_MS);
  }
}

/** Acts on `requestRollback`, until the function that it returns is called. */
export function answerRollbackRequests(
  { directory, claimId }: VersionStore,
  rollback: (to: number) => Promise<unknown>,
  warn: (text: string) => void,
): () => Promise<void> {
  const answer = async (path: string) => {
    const request = await take(path);
    if (request === undefined) return;
    let result: z.input<typeof answerSchema> = {};
    try {
      await rollback(requestSchema.parse(JSON.parse(request)).to);
    } catch (error) {
      result = { error: messageOf(error), isInput: error instanceof InputError };
    }
    await writeJson(path.replace(/request$/, "answer"), result);
  };
  // Polled, since a network file system reports no changes.
  const look = async () => {
    for (const name of await readdir(directory).catch(() => [])) {
      const [, claim, kind] = MESSAGE.exec(name) ?? [];
      if (claim === claimId && kind === "request") await answer(join(directory, name));
      else if (claim !== undefined && claim !== claimId) await rm(join(directory, name), { force: true });
    }
  };
  let looking: Promise<void> | undefined;
  const timer = setInterval(() => {
    looking ??= look()
      .catch((error: unknown) => warn(`Cannot answer a request to roll back: ${messageOf(error)}`))
      .finally(() => {
        looking = undefined;
      });
  }, 2 * POLL_MS).unref();
  return async () => {
    clearInterval(timer);
    await looking;
  };
}

function writeJson(path: string, value: object): Promise<void> {
  return writeAtomically(path, [Buffer.from(JSON.stringify(value))]);
}

/** Reads and removes a file, unless another process removes it first. */
async function take(path: string): Promise<string | undefined> {
  try {
    const text = await readFile(path, "utf8");
    await unlink(path);
    return text;
  } catch {
    return undefined;
  }
}
