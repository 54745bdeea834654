import { createHash, type Hash } from "node:crypto";
import { readdir, readFile, stat } from "node:fs/promises";
import { join } from "node:path";
import type { ModelSource } from "../contracts/model.js";
import { locationOf } from "../model/save.js";

/** A larger file counts by its size alone. */
const MOST_FILE_BYTES = 64 * 2 ** 20;
/** Any training or merging changes nearly every matrix, and reading all of a large model takes minutes. */
const SAMPLED_MATRICES = 32;

/** Of a file, or of the names and contents in a folder, less hidden files and links. None if it is absent. */
export async function digestOfPath(path: string): Promise<string | undefined> {
  if (!(await stat(path).catch(() => undefined))) return undefined;
  const digest = createHash("sha256");
  await addPath(digest, path, "");
  return digest.digest("hex");
}

async function addPath(digest: Hash, root: string, name: string): Promise<void> {
  const path = join(root, name);
  try {
    const stats = await stat(path);
    if (stats.isFile()) {
      digest.update(JSON.stringify([name, stats.size]));
      if (stats.size <= MOST_FILE_BYTES) digest.update(await readFile(path));
      return;
    }
    const entries = await readdir(path, { withFileTypes: true });
    const shown = entries.filter((entry) => !entry.name.startsWith(".") && !entry.isSymbolicLink());
    for (const child of shown.map((entry) => entry.name).sort())
      await addPath(digest, root, join(name, child));
  } catch {
    // What cannot be read here is of no use to the plugin either.
  }
}

/** By each model's location, a digest of the first row of some matrices from all through it. */
export async function digestsOfModels(sources: readonly ModelSource[]): Promise<Record<string, string>> {
  const digests: Record<string, string> = {};
  for (const source of sources) digests[locationOf(source.files)] ??= await digestOfModel(source);
  return digests;
}

async function digestOfModel({ files, graph }: ModelSource): Promise<string> {
  const matrices = graph.weights
    .filter(({ shape }) => shape.length === 2)
    .sort((a, b) => (a.name < b.name ? -1 : 1));
  const count = Math.min(matrices.length, SAMPLED_MATRICES);
  const digest = createHash("sha256");
  const reader = await files.openWeights(graph);
  try {
    for (let sample = 0; sample < count; sample++) {
      const weight = matrices[Math.floor((sample * matrices.length) / count)];
      const values = await (reader.readRows?.(weight, 0, 1) ?? reader.read(weight));
      digest.update(values.subarray(0, weight.shape[1]));
    }
  } finally {
    await reader.close();
  }
  return digest.digest("hex");
}
