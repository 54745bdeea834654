import { realpath } from "node:fs/promises";
import { join, sep } from "node:path";
import { HTTPException } from "hono/http-exception";
import { errorCode } from "../../core/src/atomic-file.js";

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
    if (path.startsWith(this.path + sep)) return path;
    throw new HTTPException(403, { message: `${parts.join("/")} is a link out of the run's folder.` });
  }
}
