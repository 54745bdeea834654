import { mkdir, mkdtemp, readFile, rm } from "node:fs/promises";
import { join } from "node:path";
import { z } from "zod";
import { type ModelFiles, messageOf, SafetensorsFile, writeAdapterFolder } from "../../../core/src/index.js";
import { parseJson } from "./replies.js";
import type { Session } from "./session.js";

const CONFIG = "adapter_config.json";
const WEIGHTS = "adapter_model.safetensors";
const REDIRECTS = [301, 302, 303, 307, 308];
const MOST_REDIRECTS = 5;

const urlsSchema = z.object({ urls: z.record(z.string(), z.string()) });

/** Writes the adapter at a `tinker://` path as a PEFT folder. If the download fails, nothing changes. */
export async function downloadAdapter(session: Session, path: string, directory: string, base: ModelFiles) {
  await mkdir(directory, { recursive: true });
  // Not the system's, which may be too small.
  const scratch = await mkdtemp(join(directory, ".download-"));
  try {
    await fetchFiles(session, path, scratch);
    const { config, file } = await openFiles(scratch).catch((error: unknown) => {
      throw session.connection.error(`sent no adapter in peft's format (${messageOf(error)})`);
    });
    const tensors = [...file.tensors].map(([name, { shape }]) => {
      return { name, shape, dtype: "float32" as const, read: () => file.read(name) };
    });
    const modules = tensors.flatMap(({ name }) => /([^.]+)\.lora_A\./.exec(name)?.[1] ?? []);
    const own = {
      ...config,
      task_type: "CAUSAL_LM",
      base_model_name_or_path: base.location ?? base.name,
      // SkyRL names none, and peft would then load only the few that are its default.
      target_modules: config.target_modules ?? [...new Set(modules)].sort(),
    };
    const contents = { config: `${JSON.stringify(own, null, 2)}\n`, tensors };
    await writeAdapterFolder(directory, base, contents).finally(() => file.close());
  } finally {
    await rm(scratch, { recursive: true, force: true });
  }
}

async function openFiles(folder: string) {
  const config = parseJson({ body: await readFile(join(folder, CONFIG)) });
  if (!config) throw new Error(`${CONFIG} is not JSON`);
  return { config, file: await SafetensorsFile.open(join(folder, WEIGHTS)) };
}

/** The service signs an address for each file. SkyRL, and the service before it, have one archive. */
async function fetchFiles(session: Session, path: string, folder: string): Promise<void> {
  const [run, ...name] = path.slice("tinker://".length).split("/");
  const checkpoint = `training_runs/${run}/checkpoints/${name.join("/")}`;
  if (name[0] === "external_weights") {
    const { urls } = await session.json({ to: `${checkpoint}/external_weights_urls` }, urlsSchema);
    for (const file of [CONFIG, WEIGHTS])
      if (urls[file]) await fetchFile(session, urls[file], join(folder, file));
    return;
  }
  const file = join(folder, "archive");
  await fetchFile(session, `${checkpoint}/archive`, file);
  const { extract } = await import("tar");
  // Only these two, as plain files, so an archive can write nowhere else.
  const filter = (entry: string, about: object) =>
    "type" in about && about.type === "File" && [CONFIG, WEIGHTS].includes(entry.replace(/^\.\//, ""));
  await extract({ file, cwd: folder, filter, strict: true, preserveOwner: false }).catch((error: unknown) => {
    throw session.connection.error(`sent an archive that could not be unpacked (${messageOf(error)})`);
  });
}

/** The connection sends the key to the API's own origin alone, wherever a redirect leads. */
async function fetchFile(session: Session, from: string, file: string): Promise<void> {
  let to = session.connection.urlOf(from);
  for (let redirects = 0; redirects <= MOST_REDIRECTS; redirects++) {
    const { status, headers } = await session.send({ to, file, accept: "*/*", expected: REDIRECTS });
    if (!REDIRECTS.includes(status)) return;
    to = new URL(headers.location ?? "", to);
  }
  throw session.connection.error("redirected a download too many times");
}
