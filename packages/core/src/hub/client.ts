import { createHash } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { HubApiError, listFiles, modelInfo } from "@huggingface/hub";
import { fetch, type RequestInit, type Response } from "undici";
import { z } from "zod";
import { httpDispatcher } from "../http-dispatcher.js";
import { askedWaitSeconds, explainFailure, waitBeforeRetry } from "./failures.js";
import { milliseconds, readEndpoint, readToken } from "./settings.js";

/** A model or a data set on the Hub. */
export interface HubRepository {
  readonly type: "model" | "dataset";
  readonly name: string;
}

/** A repository's newest commit. */
export interface HubRevision {
  readonly commit: string;
  readonly files: ReadonlySet<string>;
}

/** One file of a commit. */
export interface HubFile {
  readonly name: string;
  readonly url: string;
  /** Names its content in the cache. */
  readonly etag: string;
  readonly bytes: number;
  readonly sha256?: string;
}

/** A commit's hash. It names a folder, so nothing else may pass for one. */
export const COMMIT_HASH = /^[0-9a-f]{40}$/;

/** What to try after a refusal. */
export const ACCESS_ADVICE =
  "If it is private or gated, get access on its Hub page, and run espalier login or set HF_TOKEN.";
/** What to try when the Hub does not answer. */
export const NETWORK_ADVICE = "Check the network, HF_ENDPOINT and HTTPS_PROXY.";

const datasetSchema = z.object({
  id: z
    .string()
    .regex(/^\w[\w.-]*(\/\w[\w.-]*)?$/)
    .optional(),
  sha: z.string().regex(COMMIT_HASH),
});
const revisionSchema = z.object({ sha: z.string().regex(COMMIT_HASH), filePaths: z.array(z.string()) });
const MAX_REDIRECTS = 5;

/** How to stop a client, and hear from it. */
export interface ClientOptions {
  readonly signal?: AbortSignal;
  readonly onWarning?: (text: string) => void;
}

/** An answer with an error's status. */
class StatusError extends HubApiError {
  constructor(
    url: string,
    status: number,
    readonly waitSeconds: number,
  ) {
    super(url, status);
  }
}

/**
 * Talks to the Hub about one repository. Files are fetched here and not by `@huggingface/hub`, whose
 * downloads cannot be continued after a dropped connection, and fail on mirrors that send no ETag with a
 * range.
 */
export class HubClient {
  /** The repository's id, as it was given. */
  readonly name: string;
  /** Its present id, if it has been renamed since. */
  private id: string;
  private readonly endpoint = readEndpoint();
  private readonly dispatcher = httpDispatcher(milliseconds("HF_HUB_DOWNLOAD_TIMEOUT", 60));

  private constructor(
    private readonly repository: HubRepository,
    private readonly token: string | undefined,
    private readonly options: ClientOptions,
  ) {
    this.name = this.id = repository.name;
  }

  /** Takes the address, token, proxy and time limits from the environment. */
  static async create(repository: HubRepository, options: ClientOptions): Promise<HubClient> {
    return new HubClient(repository, await readToken(readEndpoint(), options.onWarning), options);
  }

  /** A model's newest commit. Asks once and briefly, since the cache is the fallback. */
  async revision(): Promise<HubRevision> {
    const signal = this.briefly();
    const info = await modelInfo({
      name: this.id,
      revision: "main",
      hubUrl: this.endpoint,
      additionalFields: ["sha", "filePaths"],
      fetch: ((url: string) => this.request(url, { signal })) as unknown as typeof globalThis.fetch,
    });
    const parsed = revisionSchema.safeParse(info);
    if (!parsed.success) throw new Error("its answer names no commit");
    return { commit: parsed.data.sha, files: new Set(parsed.data.filePaths.filter(staysInside)) };
  }

  /** The commit that a data set's branch, tag or hash names. */
  datasetCommit(ref: string, { retries }: { retries: boolean }): Promise<string> {
    const ask = async () => {
      const revision = ref === "main" ? "" : `/revision/${encodeURIComponent(ref)}`;
      const url = `${this.endpoint}/api/datasets/${this.id}${revision}?expand=sha`;
      const response = await this.request(url, { signal: this.briefly() });
      const parsed = datasetSchema.safeParse(await response.json().catch(() => undefined));
      if (!parsed.success) throw new Error("its answer names no commit");
      this.id = parsed.data.id ?? this.id;
      return parsed.data.sha;
    };
    return retries ? this.retrying(ask) : ask();
  }

  /** The paths of all of a commit's files, which the Hub gives a page at a time. */
  async listFiles(commit: string): Promise<string[]> {
    const page = (url: string) =>
      this.retrying(async () => {
        // A mirror passes on links to the next page that point at the Hub itself.
        const response = await this.request(this.endpoint + url.slice(url.indexOf("/api/")), {});
        return new globalThis.Response(await response.text(), { headers: [...response.headers] });
      });
    const entries = listFiles({
      repo: { type: this.repository.type, name: this.id },
      revision: commit,
      recursive: true,
      fetch: page as typeof globalThis.fetch,
    });
    const paths: string[] = [];
    for await (const { type, path } of entries) {
      if (type === "file" && staysInside(path)) paths.push(path);
    }
    return paths;
  }

  /** A file's size and identity, without its content. */
  describe(commit: string, name: string): Promise<HubFile> {
    const path = name.split("/").map(encodeURIComponent).join("/");
    const prefix = this.repository.type === "dataset" ? "datasets/" : "";
    return this.retrying(() =>
      this.head(name, `${this.endpoint}/${prefix}${this.id}/resolve/${commit}/${path}`),
    );
  }

  /** Streams a file, continuing after dropped connections. It ends only if every byte came and was right. */
  async *download(file: HubFile): AsyncIterable<Uint8Array> {
    const hash = createHash("sha256");
    let done = 0;
    for (let failures = 0; done < file.bytes; failures++) {
      const start = done;
      try {
        for await (const chunk of this.readFrom(file, start)) {
          done += chunk.length;
          if (file.sha256) hash.update(chunk);
          yield chunk;
        }
        if (done < file.bytes) throw new Error(`the connection closed after ${done} of ${file.bytes} bytes`);
      } catch (error) {
        if (done > start) failures = 0;
        await this.waitToRetry(error, failures);
      }
    }
    if (done > file.bytes) throw new Error(`it is longer than the ${file.bytes} bytes that were announced`);
    if (file.sha256 && hash.digest("hex") !== file.sha256) throw new Error("its SHA-256 checksum is wrong");
  }

  /** Why a request failed, as a clause. */
  explain(error: unknown): string {
    return explainFailure(error, this.endpoint);
  }

  /** A large file's answer is a redirect to its storage, and only that redirect carries its checksum. */
  private async head(name: string, url: string): Promise<HubFile> {
    let location = url;
    let linkedEtag: string | undefined;
    for (let hops = 0; hops <= MAX_REDIRECTS; hops++) {
      const { headers } = await this.request(location, { method: "HEAD", redirect: "manual" });
      linkedEtag ??= unquote(headers.get("x-linked-etag"));
      const next = headers.get("location");
      if (next && !headers.has("x-linked-size")) {
        location = new URL(next, location).href;
        continue;
      }
      const etag = linkedEtag ?? unquote(headers.get("etag")) ?? "";
      const size = headers.get("x-linked-size") ?? headers.get("content-length") ?? "";
      if (!/^[\w-]{1,128}$/.test(etag) || !/^\d+$/.test(size))
        throw new Error("it has no usable ETag or size");
      const sha256 = linkedEtag?.match(/^[0-9a-f]{64}$/)?.[0];
      return { name, url, etag, bytes: Number(size), sha256 };
    }
    throw new Error("it redirects too many times");
  }

  private async *readFrom(file: HubFile, start: number): AsyncIterable<Uint8Array> {
    const response = await this.request(file.url, {}, start > 0 ? { range: `bytes=${start}-` } : {});
    // A server that ignores the range sends the whole file again.
    let skip = response.status === 206 ? 0 : start;
    for await (const chunk of response.body ?? []) {
      if (skip < chunk.length) yield chunk.subarray(skip);
      skip = Math.max(0, skip - chunk.length);
    }
  }

  private async request(
    url: string,
    init: RequestInit,
    extra: Record<string, string> = {},
  ): Promise<Response> {
    // The token is for the Hub alone. `fetch` drops it too, when it follows a redirect to another origin.
    const trusted = this.token && new URL(url).origin === new URL(this.endpoint).origin;
    const response = await fetch(url, {
      signal: this.options.signal,
      dispatcher: await this.dispatcher,
      headers: {
        "accept-encoding": "identity",
        ...extra,
        ...(trusted && { authorization: `Bearer ${this.token}` }),
      },
      ...init,
    });
    if (response.status < 400) return response;
    await response.body?.cancel();
    throw new StatusError(url, response.status, askedWaitSeconds(response));
  }

  private briefly(): AbortSignal {
    const timeout = AbortSignal.timeout(milliseconds("HF_HUB_ETAG_TIMEOUT", 10));
    return this.options.signal ? AbortSignal.any([this.options.signal, timeout]) : timeout;
  }

  private async retrying<T>(attempt: () => Promise<T>): Promise<T> {
    for (let failures = 0; ; failures++) {
      try {
        return await attempt();
      } catch (error) {
        await this.waitToRetry(error, failures);
      }
    }
  }

  private async waitToRetry(error: unknown, failures: number): Promise<void> {
    const { signal, onWarning } = this.options;
    signal?.throwIfAborted();
    const asked = error instanceof StatusError ? error.waitSeconds : 0;
    const wait = waitBeforeRetry(failures, asked);
    if (isRefusal(error) || wait === undefined) throw error;
    if (asked > 0) onWarning?.(`Waiting ${asked} s for ${this.name}, since ${this.explain(error)}.`);
    await sleep(wait, undefined, { signal });
  }
}

/** Whether the Hub said that the repository is missing, private or gated. Asking again would not help. */
export function isRefusal(error: unknown): boolean {
  return error instanceof HubApiError && [401, 403, 404].includes(error.statusCode);
}

/** A listed name becomes a path in the cache, and a line of the cache's list of names. */
function staysInside(name: unknown): boolean {
  return typeof name === "string" && !/[\\\p{Cc}]|(^|\/)\.{0,2}(\/|$)/u.test(name);
}

function unquote(etag: string | null): string | undefined {
  return etag?.replace(/^W\//, "").replaceAll('"', "");
}
