import { createReadStream, existsSync } from "node:fs";
import { mkdir, readFile, stat } from "node:fs/promises";
import { dirname, join, relative, resolve } from "node:path";
import { getHFHubCachePath, getRepoFolderName } from "@huggingface/hub";
import { linkAtomically, removeLeftovers, writeAtomically } from "../atomic-file.js";
import { COMMIT_HASH, type HubFile, type HubRepository } from "./client.js";

/** A partial download that has not grown for this long belongs to a process that has died. */
const ABANDONED_SECONDS = 900;
/** Our own folder, beside those that the other tools know. */
const FILE_LISTS = ".espalier-file-lists";

/**
 * One repository's part of the cache that all Hugging Face tools share. Contents are in `blobs/`, each
 * commit's folder in `snapshots/` links to them, and `refs/main` names the commit to use without a network.
 */
export class HubCache {
  private readonly root: string;

  constructor(repository: HubRepository) {
    this.root = resolve(getHFHubCachePath(), getRepoFolderName(repository));
  }

  /** The folder of a commit's files. */
  snapshot(commit: string): string {
    return join(this.root, "snapshots", commit);
  }

  /** Whether a commit's file is there. If it is, it is whole. */
  has(commit: string, name: string): boolean {
    return existsSync(join(this.snapshot(commit), name));
  }

  /** The commit that was last downloaded for a branch, tag or hash, if any. */
  async commitOf(ref: string): Promise<string | undefined> {
    if (COMMIT_HASH.test(ref)) return existsSync(this.snapshot(ref)) ? ref : undefined;
    return (await this.read(join("refs", ref)))?.trim().match(COMMIT_HASH)?.[0];
  }

  /** Makes a commit the one to use for a branch or tag without a network. */
  async setCommit(ref: string, commit: string): Promise<void> {
    if ((await this.commitOf(ref)) !== commit) await this.write(join("refs", ref), commit);
  }

  /** The names of all of a commit's files, downloaded or not, if they were noted. */
  async fileList(commit: string): Promise<string[] | undefined> {
    return (await this.read(join(FILE_LISTS, commit)))?.split("\0");
  }

  /** Notes a commit's files, so that half of a split never passes for all of it without a network. */
  setFileList(commit: string, names: readonly string[]): Promise<void> {
    return this.write(join(FILE_LISTS, commit), names.join("\0"));
  }

  /** Adds a file to a commit. `content` is not read if another commit has the same. */
  async add(commit: string, file: HubFile, content: AsyncIterable<Uint8Array>): Promise<void> {
    const blob = join(this.root, "blobs", file.etag);
    const stored = await stat(blob).catch(() => undefined);
    if (stored?.size !== file.bytes) {
      await mkdir(dirname(blob), { recursive: true });
      await removeLeftovers(dirname(blob), ABANDONED_SECONDS);
      await writeAtomically(blob, content);
    }
    if (this.has(commit, file.name)) return;
    const link = join(this.snapshot(commit), file.name);
    await mkdir(dirname(link), { recursive: true });
    // Another process may make the link meanwhile, and be about to open it.
    await linkAtomically(relative(dirname(link), blob), link).catch(() =>
      // Some file systems have no symbolic links.
      writeAtomically(link, createReadStream(blob)),
    );
  }

  private read(name: string): Promise<string | undefined> {
    return readFile(join(this.root, name), "utf8").catch(() => undefined);
  }

  private async write(name: string, text: string): Promise<void> {
    try {
      await mkdir(dirname(join(this.root, name)), { recursive: true });
      await writeAtomically(join(this.root, name), [Buffer.from(text)]);
    } catch {
      // The cache may be read-only, and these notes only matter without a network.
    }
  }
}
