import { type Context, Hono } from "hono";
import { HTTPException } from "hono/http-exception";
import { stream } from "hono/streaming";
import { z } from "zod";
import { messageOf } from "../../../core/src/index.js";
import type { Catalog, Place, Tree } from "../../wire/episodes.js";
import type { RunEnv, ServedRun } from "../served-run.js";
import { episodeOf } from "./episode.js";
import { EpisodeFolder, setsOf } from "./folder.js";
import { readGroup } from "./group.js";
import { parseEpisode, parseSequences } from "./logged.js";
import { count, searchQuery, setName } from "./query.js";
import { search } from "./search.js";
import type { StepFile } from "./step-file.js";
import { tokensOf } from "./tokens.js";
import { readTree } from "./tree.js";
import { Vocabularies } from "./vocabularies.js";

const placeQuery = z.object({ set: setName, step: count, line: count });

/** The routes under `api/runs/:run/episodes`. */
export function episodeRoutes(): Hono<RunEnv> {
  const vocabularies = new Vocabularies();
  return new Hono<RunEnv>()
    .get("/sets", async (c) => {
      const { logEpisodes } = await optionsOf(c.var.run);
      const keptPerStep = typeof logEpisodes === "number" ? logEpisodes : undefined;
      return c.json({ sets: await setsOf(c.var.run), keptPerStep } satisfies Catalog);
    })
    .get("/search", streamSearch)
    .get("/episode", (c) =>
      answerAt(c, async (file, place) => {
        const logged = parseEpisode(await file.line(place.line));
        return logged && episodeOf(logged, place);
      }),
    )
    .get("/group", (c) => answerAt(c, readGroup))
    .get("/tree", (c) =>
      answerAt(c, async (file, place): Promise<Tree | undefined> => {
        const group = await readGroup(file, place);
        if (!group) return undefined;
        const { vocabulary, tokenizerProblem } = await vocabularies.of(c.var.run);
        const adapters = [(await optionsOf(c.var.run)).loraRoles ?? []].flat();
        const settings = { line: place.line, adapters, vocabulary, signal: c.req.raw.signal };
        return { ...(await readTree(file, group, settings)), tokenizerProblem };
      }),
    )
    .get("/tokens", (c) =>
      answerAt(c, async (file, { line }) => {
        const { index } = checked(z.object({ index: count }), c.req.query());
        const bytes = await file.line(line);
        const sequence = parseSequences(bytes)?.[index];
        if (!sequence) return undefined;
        const { vocabulary } = await vocabularies.of(c.var.run);
        return tokensOf(sequence, parseEpisode(bytes)?.advantage ?? null, vocabulary);
      }),
    );
}

/** Sends findings as JSON Lines, and stops reading when the client leaves. */
function streamSearch(c: Context<RunEnv>): Response {
  const query = checked(searchQuery, { ...c.req.query(), where: c.req.queries("where") ?? [] });
  c.header("Content-Type", "application/x-ndjson; charset=utf-8");
  return stream(c, async (body) => {
    const left = new AbortController();
    body.onAbort(() => left.abort());
    const send = async (value: object) => void (await body.writeln(JSON.stringify(value)));
    try {
      await search(new EpisodeFolder(c.var.run, query.set), query, send, left.signal);
    } catch (error) {
      if (!left.signal.aborted) await send({ error: messageOf(error) });
    }
  });
}

/** Answers with what `read` makes of the place that the request names. */
async function answerAt(
  c: Context<RunEnv>,
  read: (file: StepFile, place: Place) => Promise<object | undefined>,
): Promise<Response> {
  const { set, ...place } = checked(placeQuery, c.req.query());
  const answer = await new EpisodeFolder(c.var.run, set).open(place.step, async (file) => {
    const found = await read(file, place);
    if (found) return found;
    const fault =
      place.line > (await file.lineCount()) ? "is not in the file, or is cut short" : "is damaged";
    throw new HTTPException(404, { message: `Line ${place.line} of step ${place.step} ${fault}.` });
  });
  if (answer) return c.json(answer);
  throw new HTTPException(404, { message: `Step ${place.step} has no logged episodes.` });
}

function checked<Schema extends z.ZodType>(schema: Schema, parameters: object): z.infer<Schema> {
  const parsed = schema.safeParse(parameters);
  if (parsed.success) return parsed.data;
  const [{ path, message }] = parsed.error.issues;
  throw new HTTPException(400, { message: `The address has a bad "${String(path[0])}": ${message}.` });
}

/** Episodes can be read without `run.json`, so one that is damaged is no reason to refuse. */
async function optionsOf(run: ServedRun): Promise<Readonly<Record<string, unknown>>> {
  return (await run.record().catch(() => undefined))?.options ?? {};
}
