import { existsSync } from "node:fs";
import { errorCode, writeAtomically } from "../atomic-file.js";
import { completeHooks, type Hooks } from "../commands/hooks.js";
import { InputError } from "../errors.js";
import { option, text } from "../options/define.js";
import { OptionError, type OptionsInput, parseOptions } from "../options/parse.js";
import { trafficOptions } from "../options/record-groups.js";
import { Catalog } from "./catalog.js";
import { PRIVATE_FILE } from "./file-access.js";
import { KeyTable } from "./key-table.js";
import { type Manifest, requireManifest } from "./manifest.js";
import { type PlainEpisode, plainEpisode } from "./plain-episode.js";
import { TrafficReader } from "./reader.js";
import { TrafficWriter } from "./writer.js";

const allOptions = { path: option(text(), { help: "The folder of serve --record" }), ...trafficOptions };

/** What `manageTraffic` takes. */
export type TrafficConfig = OptionsInput<typeof allOptions>;

/** What a store holds. */
export interface TrafficSummary extends Manifest {
  readonly responses: number;
  readonly episodes: number;
  readonly rewardedEpisodes: number;
  readonly bytes: number;
}

/** A file of episodes that was written. */
export interface Exported {
  readonly file: string;
  readonly episodes: number;
}

/** The episodes that were erased. */
export interface Deletions {
  readonly deleted: readonly { readonly id: string; readonly responses: number }[];
}

/** Describes a store, or shows, exports or deletes episodes, as `espalier traffic` does. */
export async function manageTraffic(
  config: TrafficConfig,
  given: Hooks = {},
): Promise<TrafficSummary | PlainEpisode | Exported | Deletions> {
  const { path, show, export: file, delete: ids } = parseOptions(allOptions, config);
  if ([show, file, ids[0]].filter((action) => action !== undefined).length > 1) {
    throw new OptionError(
      allOptions,
      (name) => `Give only one of ${name("show")}, ${name("export")} and ${name("delete")}.`,
    );
  }
  const hooks = completeHooks(given);
  const manifest = await requireManifest(path);
  if (ids.length > 0) return deleteEpisodes(path, [...new Set(ids)], hooks);
  const catalog = new Catalog(path, hooks.onWarning);
  await catalog.refresh();
  const reader = new TrafficReader(manifest.id, catalog);
  if (show !== undefined) {
    const episode = await reader.episode(show);
    if (!episode) throw new InputError(unknownIds(path, [show]));
    return plainEpisode(episode);
  }
  if (file !== undefined) return exportEpisodes(reader, file, hooks.signal);
  return { ...manifest, ...(await count(catalog, hooks.signal)), bytes: catalog.bytes };
}

/** From headers alone. Feedback may outlive its responses, and then counts for nothing. */
async function count(catalog: Catalog, signal: AbortSignal) {
  const counts = { responses: 0, episodes: 0, rewardedEpisodes: 0 };
  const isRewarded = new KeyTable<boolean>();
  for (const segment of catalog.segments) {
    signal.throwIfAborted();
    await segment.scan(0, ({ kind, episode, isErased }) => {
      if (isErased) return;
      const known = isRewarded.get(episode);
      if (kind === "response") {
        counts.responses++;
        if (known !== undefined) return;
        counts.episodes++;
        isRewarded.set(episode, false);
      } else if (known === false) {
        counts.rewardedEpisodes++;
        isRewarded.set(episode, true);
      }
    });
  }
  return counts;
}

async function exportEpisodes(reader: TrafficReader, file: string, signal: AbortSignal): Promise<Exported> {
  if (existsSync(file)) throw new InputError(`${file} exists already. Export to a new file.`);
  let episodes = 0;
  async function* lines() {
    for await (const episode of reader.episodes()) {
      signal.throwIfAborted();
      episodes++;
      yield Buffer.from(`${JSON.stringify(plainEpisode(episode))}\n`);
    }
  }
  await writeAtomically(file, lines(), PRIVATE_FILE).catch((error: unknown) => {
    const code = errorCode(error);
    throw code === undefined
      ? error
      : new InputError(`Cannot export to ${file} (${code}).`, { cause: error });
  });
  return { file, episodes };
}

async function deleteEpisodes(path: string, ids: readonly string[], hooks: Hooks): Promise<Deletions> {
  const writer = await TrafficWriter.open(path, {}, hooks);
  const deleted: { id: string; responses: number }[] = [];
  try {
    for (const id of ids) deleted.push({ id, responses: await writer.delete(id) });
  } finally {
    await writer.close();
  }
  const unknown = deleted.filter(({ responses }) => responses === 0).map(({ id }) => id);
  if (unknown.length === 0) return { deleted };
  throw new InputError(
    unknownIds(path, unknown) + (unknown.length < ids.length ? " The rest are deleted." : ""),
  );
}

function unknownIds(path: string, ids: readonly string[]): string {
  return `${path} has no episode or response with id ${ids.map((id) => JSON.stringify(id)).join(" or ")}.`;
}
