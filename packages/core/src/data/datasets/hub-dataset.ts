import { readFile } from "node:fs/promises";
import { join, posix } from "node:path";
import type { TransferProgress } from "../../contracts/model.js";
import { InputError } from "../../errors.js";
import { groupBy } from "../../group-by.js";
import { HubCache } from "../../hub/cache.js";
import { ACCESS_ADVICE, HubClient, isRefusal, NETWORK_ADVICE } from "../../hub/client.js";
import { downloadFiles } from "../../hub/download.js";
import { isOffline } from "../../hub/settings.js";
import { CARD_FILE, cardConfigs, chooseConfig, splitsOfConfig } from "./card.js";
import { type HubDatasetId, NotCachedError } from "./hub-id.js";
import { type Dataset, dataFilesAmong, type Splits } from "./layout.js";
import { listFolder } from "./local-dataset.js";

/** Where the Hub keeps its own Parquet copy of a data set, as `config/split/0000.parquet`. */
const PARQUET_BRANCH = "refs/convert/parquet";

interface HubOptions {
  readonly offline?: boolean;
  readonly signal?: AbortSignal;
  readonly onWarning?: (text: string) => void;
  readonly onTransfer?: (progress: TransferProgress) => void;
}

/** One commit of a data set. */
interface Snapshot {
  readonly names: readonly string[];
  readonly open: Dataset["open"];
  /** Makes it the commit to use without a network, which opening a data file does too. */
  keep(): Promise<void>;
}

/**
 * Opens a Hub data set. Its own files are read, by the rules of the `datasets` library. The dataset viewer's
 * routes are no substitute: they cut long cells, lag behind commits, and are closed to most private sets.
 * Only a set with a loading script, or in another format, comes from the viewer's Parquet copy.
 */
export async function openHubDataset(id: HubDatasetId, options: HubOptions): Promise<Dataset> {
  const { repository, revision, config } = id;
  const offline = options.offline || isOffline();
  const client = offline ? undefined : await HubClient.create({ type: "dataset", name: repository }, options);
  const hub = new HubDataset(repository, client, options);
  const main = await hub.snapshot(revision ?? "main", (reason) =>
    revision
      ? `the Hub gives no revision ${revision} of such a data set (${reason}). ${ACCESS_ADVICE}`
      : `the Hub gives no data set of that name (${reason}). Check the spelling. ${ACCESS_ADVICE}`,
  );
  const files = dataFilesAmong(main.names);
  if (files.length > 0 && !main.names.includes(`${posix.basename(repository)}.py`)) {
    const card = main.names.includes(CARD_FILE) ? await main.open(CARD_FILE) : undefined;
    const configs = await cardConfigs(card && (await readFile(card.path, "utf8")), card?.file ?? repository);
    const splits = splitsOfConfig(files, configs, config, repository);
    if ([...splits.values()].some(({ length }) => length > 0)) return { splits, open: main.open };
  }

  const unreadable = `The Hub data set ${repository} is not stored as JSON, CSV or Parquet files`;
  if (revision)
    throw new InputError(`${unreadable}, and the Hub converts only the newest. Leave out @${revision}.`);
  const noCopy = new InputError(`${unreadable}, and the Hub has no Parquet copy. Convert it with datasets.`);
  const copy = await hub.snapshot(PARQUET_BRANCH, () => {
    throw noCopy;
  });
  const shards = dataFilesAmong(copy.names).filter((name) => name.split("/").length === 3);
  if (shards.length === 0) throw noCopy;
  await main.keep();
  return { splits: convertedSplits(shards, id, options), open: copy.open };
}

function convertedSplits(shards: readonly string[], id: HubDatasetId, { onWarning }: HubOptions): Splits {
  const configs = groupBy(shards, (name) => name.split("/")[0]);
  const own = configs.get(chooseConfig([...configs.keys()], id.config, id.repository)) ?? [];
  if (own.some((name) => name.includes("/partial-"))) {
    onWarning?.(
      `The Hub's Parquet copy of ${id.repository} is partial: it has the first 5 GB of a large split.`,
    );
  }
  // A folder holds at most 10,000 shards, and a split with more goes on in `train-part1`.
  return groupBy(own, (name) => name.split("/")[1].replace(/^partial-|-part\d+$/g, ""));
}

/** A data set's repository: on the Hub while that answers, and else in the cache. */
class HubDataset {
  private readonly cache: HubCache;
  private whyCached = "To download it, unset HF_HUB_OFFLINE.";

  constructor(
    private readonly name: string,
    private client: HubClient | undefined,
    private readonly options: HubOptions,
  ) {
    this.cache = new HubCache({ type: "dataset", name });
  }

  /** The commit that a branch, tag or hash names. `explainRefusal` words a 401, 403 or 404. */
  async snapshot(ref: string, explainRefusal: (reason: string) => string): Promise<Snapshot> {
    const { cache, client, name, options } = this;
    const cached = await cache.commitOf(ref);
    const missing = `Cannot read the data ${name}: there is no such file or folder, and`;
    try {
      if (client) {
        // With a copy to fall back on, waiting out an outage would only hold up the run.
        const commit = await client.datasetCommit(ref, { retries: cached === undefined });
        const listed = await cache.fileList(commit);
        const names = listed ?? (await client.listFiles(commit));
        if (!listed) await cache.setFileList(commit, names);
        return this.at(ref, commit, names);
      }
    } catch (error) {
      options.signal?.throwIfAborted();
      const reason = client?.explain(error) ?? "";
      if (!cached && isRefusal(error)) throw new InputError(`${missing} ${explainRefusal(reason)}`);
      if (cached) options.onWarning?.(`The cached copy of ${name} is used, since ${reason}.`);
      this.whyCached = `It cannot be downloaded: ${reason}. ${NETWORK_ADVICE}`;
      this.client = undefined;
    }
    if (!cached)
      throw new NotCachedError(`${missing} no Hub data set of that name is cached. ${this.whyCached}`);
    // What `hf download` cached has no list of ours.
    const names =
      (await cache.fileList(cached)) ?? (await listFolder(cache.snapshot(cached)).catch(() => []));
    return this.at(ref, cached, names);
  }

  private at(ref: string, commit: string, names: readonly string[]): Snapshot {
    const keep = () => this.cache.setCommit(ref, commit);
    const open = async (name: string) => {
      await this.download(commit, name);
      if (name !== CARD_FILE) await keep();
      return { file: `${this.name}/${name}`, path: join(this.cache.snapshot(commit), name) };
    };
    return { names, open, keep };
  }

  private async download(commit: string, name: string): Promise<void> {
    const { cache, client, options } = this;
    if (client) {
      const onProgress = name === CARD_FILE ? undefined : options.onTransfer;
      await downloadFiles(client, cache, commit, [name], { onProgress, signal: options.signal });
    } else if (!cache.has(commit, name)) {
      throw new NotCachedError(`${name} of the Hub data set ${this.name} is not cached. ${this.whyCached}`);
    }
  }
}
