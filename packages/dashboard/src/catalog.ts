import { realpath } from "node:fs/promises";
import { dirname, relative, resolve, sep } from "node:path";
import { HTTPException } from "hono/http-exception";
import { lastMetrics, METRICS_FILE, PACE_STEPS, paceOf, RECORD_FILE } from "../../core/src/host.js";
import { listRuns, messageOf, type RunSummary } from "../../core/src/index.js";
import type { RunEntry, RunList } from "../wire/runs.js";
import { ServedRun } from "./served-run.js";

/** The runs in a folder. A request names one by its id, which is looked up and never joined to a path. */
export class Catalog {
  private readonly folder: string;
  private summaries = new Map<string, RunSummary>();
  /** A folder may hold hundreds of runs, nearly all at rest, and the page asks for the list all the time. */
  private entries = new Map<string, RunEntry>();

  constructor(folder: string) {
    this.folder = resolve(folder);
  }

  /** The runs as they are now, the newest first. */
  async list(): Promise<RunList> {
    await this.scan();
    const entries = new Map<string, RunEntry>();
    for (const [id, summary] of this.summaries) {
      const version = JSON.stringify([id, { ...summary, record: undefined }]);
      entries.set(version, this.entries.get(version) ?? (await this.entryOf(id, summary)));
    }
    this.entries = entries;
    return { folder: this.folder, runs: [...entries.values()] };
  }

  /** Throws an `HTTPException` if there is no such run. */
  async open(id: string): Promise<ServedRun> {
    if (!this.summaries.has(id)) await this.scan();
    const listed = this.summaries.get(id)?.path;
    const path = listed && (await realpath(listed).catch(() => undefined));
    if (!path) throw new HTTPException(404, { message: `There is no run named ${id}.` });
    if (listed !== this.folder && dirname(path) !== (await realpath(dirname(listed)))) {
      throw new HTTPException(403, {
        message: `${id} is a link out of the runs folder, and is not followed.`,
      });
    }
    return new ServedRun(path);
  }

  private async scan(): Promise<void> {
    const found = await listRuns(this.folder);
    const direct = new Set(found.flatMap(({ name, path }) => (dirname(path) === this.folder ? name : [])));
    // A project folder can hold a run of one name both in itself and in its runs/.
    const idOf = ({ name, path }: RunSummary) =>
      direct.has(name) ? relative(this.folder, path).replace(sep, ":") : name;
    this.summaries = new Map(found.map((summary) => [idOf(summary), summary]));
  }

  private async entryOf(id: string, summary: RunSummary): Promise<RunEntry> {
    const { state, loading, step, totalSteps, startedAt, updatedAt, model, algo, best } = summary;
    const error = summary.error?.replaceAll(summary.path + sep, "");
    try {
      const run = await this.open(id);
      await Promise.all([run.locate(RECORD_FILE), run.locate(METRICS_FILE)]);
      const recent = await lastMetrics(run.path, PACE_STEPS);
      const last = recent.at(-1);
      const pace = state === "running" ? finite(paceOf(recent)) : undefined;
      const description = summary.record?.options.description;
      return {
        ...{ id, name: id, state, loading, step, totalSteps, startedAt, updatedAt, model, algo, error, best },
        description: typeof description === "string" ? description : undefined,
        reward: finite(last?.reward),
        loss: finite(last?.loss),
        secondsLeft: pace && pace * (totalSteps - step),
      };
    } catch (thrown) {
      return { id, name: id, state: "unreadable", step: 0, error: messageOf(thrown) };
    }
  }
}

function finite(value: unknown): number | undefined {
  return typeof value === "number" && Number.isFinite(value) ? value : undefined;
}
