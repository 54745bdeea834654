import { Hono } from "hono";
import { HTTPException } from "hono/http-exception";
import { METRICS_FILE } from "../../core/src/host.js";
import { messageOf } from "../../core/src/index.js";
import { assetRoutes } from "./assets.js";
import { Catalog } from "./catalog.js";
import { episodeRoutes } from "./episodes/routes.js";
import { guard } from "./guard.js";
import { imageRoutes } from "./images.js";
import { readMetrics } from "./metrics-log.js";
import { optionsOf } from "./run-options.js";
import type { RunEnv } from "./served-run.js";

/** The dashboard's routes, which only read. A failure is answered as `{ error }`, for the page to show. */
export function dashboardApp(folder: string, allowedHosts: readonly string[] = []): Hono<RunEnv> {
  const catalog = new Catalog(folder);
  return new Hono<RunEnv>()
    .use(guard(allowedHosts))
    .get("/api/runs", async (c) => c.json(await catalog.list()))
    .use("/api/runs/:run/*", async (c, next) => {
      c.set("run", await catalog.open(c.req.param("run")));
      await next();
    })
    .get("/api/runs/:run/metrics", async (c) =>
      c.json(await readMetrics(await c.var.run.locate(METRICS_FILE), c.req.query("after"))),
    )
    .get("/api/runs/:run/options", async (c) => c.json(await optionsOf(c.var.run)))
    .route("/api/runs/:run/episodes", episodeRoutes())
    .route("/api/runs/:run/images", imageRoutes())
    .route("/", assetRoutes())
    .notFound((c) => c.json({ error: "There is no such page." }, 404))
    .onError((error, c) =>
      c.json({ error: messageOf(error) }, error instanceof HTTPException ? error.status : 500),
    );
}
