import { realpath, stat } from "node:fs/promises";
import { join, sep } from "node:path";
import { HTTPException } from "hono/http-exception";
import { errorCode, RECORD_FILE, type RunRecord, readRunRecord } from "../../core/src/host.js";

/** What the routes under `api/runs/:run` find in `c.var`. */
export interface RunEnv {
  Variables: { run: ServedRun };
}

/** One run's folder. Routes reach its files through this alone, so they read nothing outside it. */
export class ServedRun {
  /** `path` has no link in it. */
  constructor(readonly path: string) {}

  /** The real path of a file or folder in the run, or undefined if there is none. */
  async locate(...parts: string[]): Promise<string | undefined> {
    let path: string;
    try {
      path = await realpath(join(this.path, ...parts));
    } catch (error) {
      if (errorCode(error) === "ENOENT" || errorCode(error) === "ENOTDIR") return undefined;
      throw error;
    }
    const refusal = (fault: string) => new HTTPException(403, { message: `${parts.join("/")} is ${fault}.` });
    if (!path.startsWith(this.path + sep)) throw refusal("a link out of the run's folder");
    // Reading a pipe or a device might never end.
    const stats = await stat(path).catch(() => undefined);
    if (stats && !stats.isFile() && !stats.isDirectory()) throw refusal("not a plain file");
    return stats && path;
  }

  /** What its `run.json` holds, if it has one. */
  async record(): Promise<RunRecord | undefined> {
    return (await this.locate(RECORD_FILE)) ? readRunRecord(this.path) : undefined;
  }
}
