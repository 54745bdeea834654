import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { builtModule } from "../engine/addon.js";
import { buildRecord } from "../engine/build-record.js";

const DEFAULT_SILENCE_SECONDS = 60;
/** A longer timer would fire at once. */
const LONGEST_SILENCE_SECONDS = Math.floor(2 ** 31 / 1000);

/** The module that native/addon/mpi_module.cpp defines. */
export interface MpiAddon {
  describeMpi(): { library: string; launcher: string };
  /** Waits for every rank. The listener is given an empty message for a rank that has gone silent. */
  join(
    silenceSeconds: number,
    listener: (rank: number, message: Buffer) => void,
  ): { rank: number; size: number; world: object };
  /** Messages go only between the first rank and another, and arrive in order. */
  send(rank: number, message: Buffer): void;
  /** Whether waiting for messages keeps the process alive. At first it does. */
  keepAlive(keep: boolean): void;
  /** Every rank must call it, with nothing under way. */
  leave(): void;
  /** Ends every rank, and never returns. */
  abort(): never;
}

/** Loads the MPI module, or throws the reason. */
export function loadMpi(file = builtModule("espalier-mpi")): MpiAddon {
  const advice = 'Install Open MPI with its headers, and run "npx espalier build".';
  if (!existsSync(file)) {
    throw new Error(
      ["The MPI module was not built.", buildRecord()?.mpi?.skipped, advice].filter(Boolean).join(" "),
    );
  }
  try {
    return createRequire(import.meta.url)(file);
  } catch (error) {
    throw new Error(`The MPI module does not load (${error}). ${advice}`, { cause: error });
  }
}

/** Such as "Open MPI v4.1.4". */
export function mpiName(mpi: MpiAddon): string {
  return mpi.describeMpi().library.split(/[,\n]/)[0].replaceAll(/\s+/g, " ");
}

/** How long a rank may give no sign of life. */
export function silenceSeconds(text = process.env.ESPALIER_RANK_TIMEOUT_S): number {
  const seconds = text ? Number(text) : DEFAULT_SILENCE_SECONDS;
  if (seconds > 0) return Math.min(seconds, LONGEST_SILENCE_SECONDS);
  throw new Error(`ESPALIER_RANK_TIMEOUT_S must be a number of seconds above 0, not "${text}".`);
}
