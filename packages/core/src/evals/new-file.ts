import { randomBytes } from "node:crypto";
import { existsSync } from "node:fs";
import { type FileHandle, mkdir, open, rename, rm } from "node:fs/promises";
import { dirname } from "node:path";
import { flush } from "../atomic-file.js";
import { jsonLines } from "../run/logs.js";

/** A new JSON Lines file. Its rows gather under another name, so it appears whole or not at all. */
export class NewFile {
  private isWhole = false;

  private constructor(
    readonly path: string,
    private readonly partialPath: string,
    private readonly file: FileHandle,
  ) {}

  /** Makes the folder too. */
  static async open(path: string): Promise<NewFile> {
    const partialPath = `${path}.${process.pid}-${randomBytes(4).toString("hex")}.incomplete`;
    await mkdir(dirname(path), { recursive: true });
    return new NewFile(path, partialPath, await open(partialPath, "ax"));
  }

  /** Adds a line for each row. */
  async append(rows: readonly object[]): Promise<void> {
    for (const chunk of jsonLines(rows)) await this.file.appendFile(chunk);
  }

  /** Gives the file its name. */
  async publish(): Promise<void> {
    const { path, partialPath } = this;
    await this.file.sync();
    this.isWhole = true;
    if (existsSync(path)) {
      throw new Error(`${path} has appeared meanwhile, so the rows are in ${partialPath}.`);
    }
    await rename(partialPath, path);
    await flush(dirname(path));
  }

  /** Removes the rows, unless they were published. */
  async close(): Promise<void> {
    await this.file.close();
    if (!this.isWhole) await rm(this.partialPath, { force: true });
  }
}
