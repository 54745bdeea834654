import type { WeightReader } from "../contracts/model.js";
import { InputError } from "../errors.js";
import { HubCache } from "../hub/cache.js";
import { ACCESS_ADVICE, HubClient, type HubRevision, isRefusal, NETWORK_ADVICE } from "../hub/client.js";
import { type DownloadOptions, downloadFiles } from "../hub/download.js";
import { isOffline } from "../hub/settings.js";
import { FolderFiles, type StoredFiles } from "./folder.js";
import type { ModelGraph } from "./graph.js";
import {
  ADAPTER_CONFIG_FILE,
  ADAPTER_WEIGHTS_FILE,
  holdsWholeModel,
  INDEX_FILE,
  WEIGHTS_FILE,
} from "./layout.js";
import { noWeights, readShardNames } from "./weights/files.js";

/** Opens the newest commit of a Hub model, or the cached one if the Hub is off limits or out of reach. */
export async function openHubModel(repository: string, options: DownloadOptions): Promise<StoredFiles> {
  const cache = new HubCache({ type: "model", name: repository });
  const cachedOrFail = async (problem: string) => {
    const commit = await cache.commitOf("main");
    const has = (file: string) => commit !== undefined && cache.has(commit, file);
    if (commit && (holdsWholeModel(has) || (has(ADAPTER_CONFIG_FILE) && has(ADAPTER_WEIGHTS_FILE)))) {
      return new FolderFiles(cache.snapshot(commit), repository);
    }
    throw new InputError(`The model folder ${repository} does not exist, and ${problem}`);
  };
  const uncached = "no Hub model of that name is cached";

  if (isOffline()) {
    return cachedOrFail(`${uncached}. To download it, unset HF_HUB_OFFLINE.`);
  }
  const client = await HubClient.create({ type: "model", name: repository }, options);
  try {
    return new HubFiles(repository, await client.revision(), client, cache, options);
  } catch (error) {
    options.signal?.throwIfAborted();
    const reason = client.explain(error);
    return cachedOrFail(
      isRefusal(error)
        ? `the Hub gives no model of that name (${reason}). Check the spelling. ${ACCESS_ADVICE}`
        : `${uncached}. It cannot be downloaded: ${reason}. ${NETWORK_ADVICE}`,
    );
  }
}

/** One commit of a Hub model, whose files are downloaded when they are first asked for. */
class HubFiles implements StoredFiles {
  private readonly snapshot: FolderFiles;

  constructor(
    readonly name: string,
    private readonly revision: HubRevision,
    private readonly client: HubClient,
    private readonly cache: HubCache,
    private readonly options: DownloadOptions,
  ) {
    this.snapshot = new FolderFiles(cache.snapshot(revision.commit), name);
  }

  has(file: string): boolean {
    return this.revision.files.has(file);
  }

  async localPath(file: string): Promise<string> {
    await this.downloadWeights([file]);
    return this.snapshot.localPath(file);
  }

  async readText(file: string): Promise<string | undefined> {
    if (!this.has(file)) return undefined;
    await this.download([file]);
    return this.snapshot.readText(file);
  }

  async openWeights(graph: ModelGraph): Promise<WeightReader> {
    const names = this.has(WEIGHTS_FILE) ? [WEIGHTS_FILE] : await readShardNames(this);
    if (!names) throw noWeights(this.name);
    const absent = names.find((name) => !this.has(name));
    if (absent) throw new InputError(`${this.name} lacks ${absent}, which its ${INDEX_FILE} lists.`);
    await this.downloadWeights(names);
    return this.snapshot.openWeights(graph);
  }

  private async downloadWeights(names: readonly string[]): Promise<void> {
    await this.download(names, this.options.onProgress);
    // Only now, so that half a newer commit never hides a whole older one.
    await this.cache.setCommit("main", this.revision.commit);
  }

  private download(names: readonly string[], onProgress?: DownloadOptions["onProgress"]): Promise<void> {
    const options = { ...this.options, onProgress };
    return downloadFiles(this.client, this.cache, this.revision.commit, names, options);
  }
}
