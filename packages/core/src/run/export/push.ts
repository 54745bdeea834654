import { readdir, stat } from "node:fs/promises";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { type CommitOperation, commit, createRepo, HubApiError, modelInfo } from "@huggingface/hub";
import type { Hooks } from "../../commands/hooks.js";
import { InputError } from "../../errors.js";
import { HubAccount } from "../../hub/account.js";
import { isOffline, readEndpoint, readToken } from "../../hub/settings.js";
import { exportError } from "./options.js";

/** The files that decide what a loader takes a folder for. Old ones would win over new ones, or mix with them. */
const MODEL_FILE =
  /^((adapter_)?config\.json|(adapter_)?model(-\d+-of-\d+)?\.safetensors|model\.safetensors\.index\.json)$/;
const TOKEN_ADVICE = "Run espalier login with a token that may write there, or set HF_TOKEN.";

/** Where an export went on the Hub. */
export interface PushResult {
  readonly repository: string;
  readonly url: string;
  readonly commit: string;
  readonly private: boolean;
}

interface Repository {
  readonly name: string;
  readonly isPrivate: boolean;
  readonly files: readonly string[];
}

/** A repository on the Hub that is known to exist, and to take this user's commits. */
export class PushTarget {
  private constructor(
    private readonly account: HubAccount,
    private readonly repository: Repository,
    private readonly hooks: Required<Hooks>,
  ) {}

  /** Checks the token and the right to write, and makes the repository if there is none. */
  static async open(id: string, isPublic: boolean, hooks: Required<Hooks>): Promise<PushTarget> {
    if (isOffline()) throw new InputError(`Cannot push to ${id} while HF_HUB_OFFLINE is set. Unset it.`);
    const endpoint = readEndpoint();
    const token = await readToken(endpoint, hooks.onWarning);
    if (!token) throw new InputError(`Cannot push to ${id} without a Hub token. ${TOKEN_ADVICE}`);
    const account = new HubAccount(endpoint, token, hooks);
    try {
      const { user, isReadOnly } = await account.identify();
      if (isReadOnly) throw new InputError(`The Hub token of ${user} can only read. ${TOKEN_ADVICE}`);
      const name = id.includes("/") ? id : `${user}/${id}`;
      const repository = await findOrCreate(account, name, isPublic);
      if (!repository.isPrivate && !isPublic) {
        throw exportError(
          (option) => `${name} exists and is public. Add ${option("public")} to publish the model there.`,
        );
      }
      if (repository.isPrivate && isPublic) {
        hooks.onWarning(`${name} exists and stays private. Its settings on the Hub can make it public.`);
      }
      return new PushTarget(account, repository, hooks);
    } catch (error) {
      throw failure(error, account, id, hooks.signal);
    }
  }

  /** Uploads a folder as one commit, so the repository has all of it or none. */
  async push(directory: string, title: string): Promise<PushResult> {
    const { account, hooks } = this;
    const { name, isPrivate, files: earlier } = this.repository;
    const sizes = await fileSizes(directory);
    const stale = earlier.filter((path) => MODEL_FILE.test(path) && !sizes.has(path));
    const operations: CommitOperation[] = [
      ...[...sizes.keys()].map((path) => ({
        operation: "addOrUpdate" as const,
        path,
        content: pathToFileURL(join(directory, path)),
      })),
      ...stale.map((path) => ({ operation: "delete" as const, path })),
    ];
    const totalBytes = [...sizes.values()].reduce((sum, bytes) => sum + bytes, 0);
    let doneBytes = 0;
    account.onSent = (bytes) => {
      doneBytes += bytes;
      hooks.onProgress({ kind: "transfer", label: `Uploading to ${name}`, doneBytes, totalBytes });
    };
    account.onSent(0);
    try {
      hooks.signal.throwIfAborted();
      const repo = { type: "model", name } as const;
      const abortSignal = hooks.signal;
      const output = await commit({
        ...account.params(),
        repo,
        title,
        operations,
        useXet: false,
        abortSignal,
      });
      if (!output?.commit.oid) throw new Error("its answer names no commit");
      account.onSent(totalBytes - doneBytes);
      if (stale.length > 0) {
        hooks.onWarning(`Removed an earlier model's ${stale.join(", ")} from ${name}. Its history has them.`);
      }
      const url = `${account.endpoint}/${name}`;
      return { repository: name, url, commit: output.commit.oid, private: isPrivate };
    } catch (error) {
      throw failure(error, account, name, hooks.signal);
    }
  }
}

async function findOrCreate(account: HubAccount, name: string, isPublic: boolean): Promise<Repository> {
  const params = account.params();
  const unless = (status: number) => (error: unknown) => {
    if (!(error instanceof HubApiError && error.statusCode === status)) throw error;
  };
  const look = () => modelInfo({ ...params, name, revision: "main", additionalFields: ["filePaths"] });
  let info = await look().catch(unless(404));
  if (!info) {
    const visibility = isPublic ? "public" : "private";
    // Another push may have made it meanwhile, so its visibility is read back either way.
    await createRepo({ ...params, repo: { type: "model", name }, visibility }).catch(unless(409));
    info = await look();
  }
  // A commit's first request changes nothing, and needs the same right. A renamed repository has a new id.
  const response = await params.fetch(`${params.hubUrl}/api/models/${info.name}/preupload/main`, {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify({ files: [{ path: "README.md", size: 1, sample: btoa("#") }] }),
  });
  const data = await response.json().catch(() => ({}));
  if (!response.ok) throw Object.assign(new HubApiError(response.url, response.status), { data });
  return { name: info.name, isPrivate: info.private === true, files: info.filePaths };
}

async function fileSizes(directory: string): Promise<Map<string, number>> {
  const sizes = new Map<string, number>();
  for (const path of (await readdir(directory, { recursive: true })).sort()) {
    const stats = await stat(join(directory, path));
    if (stats.isFile()) sizes.set(path, stats.size);
  }
  return sizes;
}

/** It has no cause, which `--verbose` would print with the storage's signed addresses. */
function failure(error: unknown, account: HubAccount, name: string, signal: AbortSignal): unknown {
  if (signal.aborted) return signal.reason;
  if (error instanceof InputError) return error;
  const problem = `Cannot push to ${name}: ${account.explain(error)}.`;
  if (account.isRefusal(error)) return new InputError(`${problem} ${TOKEN_ADVICE}`);
  if (error instanceof HubApiError && [400, 404, 413, 422].includes(error.statusCode)) {
    return new InputError(problem);
  }
  return new Error(`${problem} Try again: large files that arrived are not sent twice.`);
}
