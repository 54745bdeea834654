import { createWriteStream, existsSync } from "node:fs";
import { type FileHandle, mkdir, open } from "node:fs/promises";
import { dirname, join } from "node:path";
import { pipeline } from "node:stream/promises";
import { errorCode } from "../../atomic-file.js";
import { InputError } from "../../errors.js";
import {
  ADAPTER_CONFIG_FILE,
  ADAPTER_WEIGHTS_FILE,
  COMPANION_FILES,
  CONFIG_FILE,
  WEIGHTS_FILE,
} from "../../model/layout.js";
import { QUANTIZE_KEY } from "../../model/lora/adapter.js";
import { ownFile } from "../../model/own-file.js";
import { SafetensorsFile } from "../../model/weights/safetensors.js";
import { savedRoles } from "../../training/folders.js";

const CHUNK_BYTES = 8 * 1024 * 1024;
const MODEL_FILES = [CONFIG_FILE, WEIGHTS_FILE];
const ADAPTER_FILES = [ADAPTER_CONFIG_FILE, ADAPTER_WEIGHTS_FILE];

/** A saved policy, with its files held open, so that pruning the checkpoint cannot cut a copy short. */
export class Snapshot {
  /** The form of the base that an adapter was trained on. It is known once the adapter has been copied. */
  quantize?: string;

  private constructor(
    private readonly directory: string,
    readonly isAdapter: boolean,
    /** The roles that have an adapter of their own. */
    readonly roles: readonly string[],
    /** By their paths in the folder. Neither the optimizer's state nor the critic is among them. */
    private readonly files: ReadonlyMap<string, FileHandle>,
  ) {}

  /** Undefined if the folder has just been removed. */
  static async take(directory: string): Promise<Snapshot | undefined> {
    const isAdapter = existsSync(join(directory, ADAPTER_CONFIG_FILE));
    const roles = await savedRoles(directory);
    const needed = isAdapter ? ADAPTER_FILES : MODEL_FILES;
    const files = new Map<string, FileHandle>();
    const snapshot = new Snapshot(directory, isAdapter, roles, files);
    try {
      for (const folder of ["", ...roles]) {
        for (const name of [...needed, ...COMPANION_FILES]) {
          const file = await openIfThere(directory, join(folder, name));
          if (file) files.set(join(folder, name), file);
          else if (needed.includes(name)) {
            throw new InputError(`${join(directory, folder)} lacks ${name}. Export another checkpoint.`);
          }
        }
      }
      // A checkpoint is renamed before it is emptied, so one that is still there was whole throughout.
      if (existsSync(directory)) return snapshot;
    } catch (error) {
      if (existsSync(directory)) {
        await snapshot.close();
        throw error;
      }
    }
    await snapshot.close();
    return undefined;
  }

  /** Copies it all, or only the adapter in one subfolder, where "" is the shared one. */
  async copyTo(directory: string, only: string | undefined, signal: AbortSignal): Promise<void> {
    for (const [name, file] of this.files) {
      if (only !== undefined && dirname(name) !== (only || ".")) continue;
      const path = join(directory, only ? name.slice(only.length) : name);
      await mkdir(dirname(path), { recursive: true });
      await pipeline(file.createReadStream({ highWaterMark: CHUNK_BYTES }), createWriteStream(path), {
        signal,
      });
      if (name.endsWith(".safetensors")) await this.readHeader(path, name);
    }
  }

  async close(): Promise<void> {
    await Promise.allSettled([...this.files.values()].map((file) => file.close()));
  }

  /** This also refuses a file that was cut short, as when the run's folder was copied to a full disk. */
  private async readHeader(copy: string, name: string): Promise<void> {
    const tensors = await SafetensorsFile.open(copy).catch((error: unknown) => {
      if (!(error instanceof InputError)) throw error;
      throw new InputError(error.message.replaceAll(copy, join(this.directory, name)), { cause: error });
    });
    this.quantize = tensors.metadata[QUANTIZE_KEY];
    await tensors.close();
  }
}

async function openIfThere(directory: string, name: string): Promise<FileHandle | undefined> {
  try {
    const path = await ownFile(directory, name);
    return path === undefined ? undefined : await open(path);
  } catch (error) {
    if (errorCode(error) === "ENOENT") return undefined;
    throw error;
  }
}
