import { readFile, stat } from "node:fs/promises";
import { Hono } from "hono";
import { HTTPException } from "hono/http-exception";
import { digestOf, IMAGE_LIMITS, IMAGES_FOLDER, type ImageHeader, readHeader } from "../../core/src/host.js";
import { InputError } from "../../core/src/index.js";
import type { ShownImage } from "../wire/episodes.js";
import { excerptOf } from "./episodes/row.js";
import type { RunEnv } from "./served-run.js";

const STORED_NAME = /^[0-9a-f]{64}\.(?:png|jpeg|webp|gif)$/;
const SOURCE_CHARACTERS = 120;
/** A name is a hash of the content, so a browser need never ask again. */
const KEPT = "private, max-age=31536000, immutable";

/** What to show for a logged `url`. All but the path of a stored image is only text. */
export function shownImage(url: string): ShownImage {
  const file = url.startsWith(`${IMAGES_FOLDER}/`) ? url.slice(IMAGES_FOLDER.length + 1) : "";
  return STORED_NAME.test(file) ? { file } : { source: excerptOf(url, 0, SOURCE_CHARACTERS) };
}

/** The route under `api/runs/:run/images`. It sends a file only if its bytes are what its name says. */
export function imageRoutes(): Hono<RunEnv> {
  return new Hono<RunEnv>().get("/:name", async (c) => {
    const name = c.req.param("name");
    const path = STORED_NAME.test(name) ? await c.var.run.locate(IMAGES_FOLDER, name) : undefined;
    const stats = path ? await stat(path) : undefined;
    if (!path || !stats?.isFile()) {
      throw new HTTPException(404, { message: `The image is not in the run's ${IMAGES_FOLDER} folder.` });
    }
    if (stats.size > IMAGE_LIMITS.maxImageBytes) throw refusal("The image's file is too large to show.");
    const bytes = await readFile(path);
    const header = headerOf(bytes);
    const { format, width, height } = header;
    if (name !== `${digestOf({ ...header, bytes })}.${format}`) {
      throw refusal("The image's file has changed since the run stored it.");
    }
    // An episode is logged with the image that it failed on, which could take gigabytes to draw.
    if (width * height > IMAGE_LIMITS.maxImagePixels) {
      throw refusal(`The image is too large to show: ${width} × ${height} pixels.`);
    }
    return c.body(bytes, 200, { "Content-Type": `image/${format}`, "Cache-Control": KEPT });
  });
}

function headerOf(bytes: Buffer): ImageHeader {
  try {
    return readHeader(bytes);
  } catch (error) {
    throw error instanceof InputError ? refusal(error.message) : error;
  }
}

function refusal(message: string): HTTPException {
  return new HTTPException(422, { message });
}
