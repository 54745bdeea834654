import { existsSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import { dirname } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { errorCode } from "../atomic-file.js";
import { completeHooks, type Hooks } from "../commands/hooks.js";
import { messageOf } from "../errors.js";
import { option, positive, text } from "../options/define.js";
import { type OptionsInput, parseOptions } from "../options/parse.js";
import { type Claim, holderOf, isAlive, stopRequestPath } from "./claim.js";
import { findRun, listRuns, type RunSummary, readRun } from "./reader.js";

const POLL_MS = 100;
const ANSWER_MS = 20_000;
/** A command exits just after it lets its folder go. A program that called `train` may never. */
const EXIT_MS = 2000;

/** The flags of `espalier stop`. */
export const stopOptions = {
  timeout: option(positive.optional(), {
    value: "SECONDS",
    help: "How long to wait for the run to save. It still stops if this runs out",
    unset: "as long as it takes",
  }),
};
const allOptions = { run: option(text(), { help: "A run's name or folder" }), ...stopOptions };

/** What `stopRun` takes. */
export type StopConfig = OptionsInput<typeof allOptions>;

/** A run as it is after `stopRun`. One that was stopped before it began has left no folder. */
export type StopResult = RunSummary & { readonly wasRunning: boolean };

/**
 * Has a run save its last whole step and end, and waits for that, as `espalier stop` does. It sends no
 * signal: it leaves a request in the run's folder, which only the process that now holds that looks for.
 */
export async function stopRun(config: StopConfig, given: Hooks = {}): Promise<StopResult> {
  const { run, timeout = Infinity } = parseOptions(allOptions, config);
  const hooks = completeHooks(given);
  const before = await findRun(run);
  const holder = await holderIfAny(before.path);
  if (!holder) {
    // The user may well have meant my-run-2.
    const live = (await listRuns(dirname(before.path))).filter(({ state }) => state === "running");
    if (live.length > 0) hooks.onWarning(`Still running: ${live.map(({ name }) => name).join(", ")}.`);
    return { ...(await readRun(before.path)), wasRunning: false };
  }
  await writeFile(stopRequestPath(before.path, holder.id), "").catch((cause: unknown) => {
    if (errorCode(cause) === "ENOENT") return;
    throw new Error(`Cannot ask ${before.name} to stop: ${messageOf(cause)}`, { cause });
  });
  await waitForRelease(before, holder, timeout, hooks);
  await waitForExit(holder);

  const after = await readRun(before.path);
  // A run that was still loading has written nothing, and has let its claim go unless it died.
  const hasBegun = after.record?.writer === holder.id;
  if (hasBegun || existsSync(holder.path) || after.state === "running") return { ...after, wasRunning: true };
  const state = after.state === "finished" ? "finished" : "stopped";
  return {
    ...(after.record ? after : before),
    state,
    loading: true,
    error: undefined,
    pid: undefined,
    wasRunning: true,
  };
}

async function waitForRelease(
  { name, path }: RunSummary,
  holder: Claim,
  timeoutSeconds: number,
  { signal, onWarning }: Required<Hooks>,
): Promise<void> {
  const askedAt = performance.now();
  let hasWarned = false;
  while ((await holderIfAny(path))?.id === holder.id) {
    signal.throwIfAborted();
    const waitedMs = performance.now() - askedAt;
    if (waitedMs > timeoutSeconds * 1000) {
      throw new Error(`${name} has not stopped after ${timeoutSeconds} s. It will once it has saved.`);
    }
    if (!hasWarned && waitedMs > ANSWER_MS && existsSync(stopRequestPath(path, holder.id))) {
      hasWarned = true;
      const who = holder.pid === undefined ? "Its process, on another machine," : `Process ${holder.pid}`;
      onWarning(
        `${name} has not answered. ${who} may be suspended, or stuck in a plugin's code. ` +
          "If you kill it, the run can be resumed from its last checkpoint.",
      );
    }
    await sleep(POLL_MS);
  }
}

async function waitForExit({ pid, start }: Claim): Promise<void> {
  if (pid === undefined || pid === process.pid) return;
  for (let waited = 0; waited < EXIT_MS && isAlive(pid, start); waited += POLL_MS) await sleep(POLL_MS);
}

async function holderIfAny(path: string): Promise<Claim | undefined> {
  try {
    return await holderOf(path);
  } catch (error) {
    if (errorCode(error) === "ENOENT") return undefined;
    throw error;
  }
}
