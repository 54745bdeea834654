import type { TransferProgress } from "../contracts/model.js";
import { InputError } from "../errors.js";
import type { HubCache } from "./cache.js";
import { ACCESS_ADVICE, type HubClient, type HubFile, isRefusal } from "./client.js";

/** How downloads are watched and stopped. */
export interface DownloadOptions {
  /** Told of a large download, across all its files. It is not called for files that are cached. */
  readonly onProgress?: (progress: TransferProgress) => void;
  /** Aborting stops any download, also one that starts later. */
  readonly signal?: AbortSignal;
}

/** Brings into the cache those of a commit's files that it lacks. */
export async function downloadFiles(
  client: HubClient,
  cache: HubCache,
  commit: string,
  names: readonly string[],
  { onProgress, signal }: DownloadOptions,
): Promise<void> {
  const fail = (file: string, error: unknown): never => {
    signal?.throwIfAborted();
    const problem = `Cannot download ${file} of ${client.name}: ${client.explain(error)}.`;
    if (isRefusal(error)) throw new InputError(`${problem} ${ACCESS_ADVICE}`);
    throw new Error(`${problem} Try again: the files that finished are kept.`, { cause: error });
  };
  const files: HubFile[] = [];
  for (const name of names.filter((name) => !cache.has(commit, name))) {
    files.push(await client.describe(commit, name).catch((error) => fail(name, error)));
  }
  const label = `Downloading ${client.name}`;
  const totalBytes = files.reduce((sum, file) => sum + file.bytes, 0);
  let earlierBytes = 0;
  for (const file of files) {
    const report = (bytes: number) => onProgress?.({ label, doneBytes: earlierBytes + bytes, totalBytes });
    report(0);
    await cache
      .add(commit, file, counted(client.download(file), report))
      .catch((error) => fail(file.name, error));
    report(file.bytes);
    earlierBytes += file.bytes;
  }
}

async function* counted(chunks: AsyncIterable<Uint8Array>, report: (bytes: number) => void) {
  let bytes = 0;
  for await (const chunk of chunks) {
    yield chunk;
    bytes += chunk.length;
    report(bytes);
  }
}
