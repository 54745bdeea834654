import { existsSync } from "node:fs";
import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { isAbsolute, join, resolve, sep } from "node:path";
import { completeHooks, type Hooks } from "../../commands/hooks.js";
import { folderOnDisk } from "../../data/spool.js";
import { InputError } from "../../errors.js";
import { ADAPTER_CONFIG_FILE, HUB_ID } from "../../model/layout.js";
import { modelOptions } from "../../options/trainer-groups.js";
import { DEFAULT_ROLE } from "../../proxy/model-names.js";
import { savedRoles } from "../../training/folders.js";
import { CHECKPOINTS_FOLDER, MODEL_FOLDER } from "../layout.js";
import { findRun, type RunSummary, readRun } from "../reader.js";
import { mergeAdapter } from "./merge.js";
import { modelCard } from "./model-card.js";
import { type ExportConfig, type ExportOptions, exportError, parseExportConfig } from "./options.js";
import type { PushResult } from "./push.js";
import { Snapshot } from "./snapshot.js";
import { type ExportSource, findSource } from "./source.js";
import { requireUnused, writeNewFolder } from "./target.js";

export type { ExportConfig };

const ATTEMPTS = 10;

/** What `exportRun` wrote. */
export interface ExportResult {
  /** Only with `output`. */
  readonly path?: string;
  /** Only with `push`. */
  readonly pushed?: PushResult;
  readonly runPath: string;
  readonly step: number;
  /** `model` is a whole model that was trained whole, and `merged` one that was trained as an adapter. */
  readonly form: "model" | "adapter" | "merged";
  /** The model that an adapter lies on, or was merged into. */
  readonly base?: string;
  /** The roles whose adapters are in subfolders. */
  readonly roles: readonly string[];
}

/**
 * Writes a run's weights of one step to a new folder, with a model card and no optimizer state, as `espalier
 * export` does. The folder appears whole or not at all. The run may be under way. With `push`, it uploads
 * that folder to the Hub, and `output` may be left out.
 */
export async function exportRun(config: ExportConfig, given: Hooks = {}): Promise<ExportResult> {
  const hooks = completeHooks(given);
  const options = parseExportConfig(config);
  const output = options.output === undefined ? undefined : resolve(options.output);
  const { run, source, snapshot } = await holdSource(await findRun(options.run), options);
  let temporary: string | undefined;
  try {
    checkForm(run, snapshot, options);
    if (output !== undefined) await checkOutput(output, run);
    const target = await openTarget(options, hooks);
    if (output === undefined) temporary = await mkdtemp(join(folderOnDisk(), "espalier-push-"));
    const path = output ?? join(String(temporary), "model");
    if (options.checkpoint === undefined && run.state !== "finished") {
      hooks.onWarning(
        `${run.name} has not finished, so this is its latest checkpoint, of step ${source.step}.`,
      );
    }

    const form = snapshot.isAdapter ? (options.merged ? "merged" : "adapter") : "model";
    const { role } = options;
    const roles = form === "adapter" && role === undefined ? snapshot.roles : [];
    let base: string | undefined;
    await writeNewFolder(path, async (directory, scratch) => {
      const copy = form === "merged" ? join(scratch, "adapter") : directory;
      await snapshot.copyTo(copy, role === DEFAULT_ROLE ? "" : role, hooks.signal);
      if (snapshot.isAdapter) base = await settleBase(copy, options.baseCkpt);
      if (form === "merged") {
        const dtype = options.dtype ?? modelOptions.dtype.parse(run.record?.options.dtype);
        await mergeAdapter({ copy, original: source.path, dtype, plugin: options.plugin }, directory, hooks);
      }
      const card = await modelCard(run, {
        step: source.step,
        form,
        base,
        role,
        roles,
        quantize: snapshot.quantize,
      });
      await writeFile(join(directory, "README.md"), card);
      hooks.signal.throwIfAborted();
    });
    if (form === "adapter" && base && isAbsolute(base)) {
      const where = existsSync(base) ? "is a folder on this machine" : "is no longer there";
      hooks.onWarning(
        `The adapter's base, ${base}, ${where}. To use it elsewhere, export it with --merged or --base-ckpt.`,
      );
    }
    const pushed = await target?.push(path, `Upload step ${source.step} of ${run.name}`).catch((error) => {
      if (output) hooks.onWarning(`${output} is whole. To try the push again, leave the folder out.`);
      throw error;
    });
    return { path: output, runPath: run.path, step: source.step, form, base, roles, pushed };
  } finally {
    await snapshot.close();
    if (temporary) await rm(temporary, { recursive: true, force: true });
  }
}

async function checkOutput(path: string, run: RunSummary): Promise<void> {
  if ([CHECKPOINTS_FOLDER, MODEL_FOLDER].some((name) => (path + sep).startsWith(join(run.path, name, sep)))) {
    throw new InputError(`${path} is in a part of the run that it may replace. Give another folder.`);
  }
  await requireUnused(path);
}

async function openTarget(options: ExportOptions, hooks: Required<Hooks>) {
  if (options.push === undefined) return undefined;
  const { PushTarget } = await import("./push.js");
  return PushTarget.open(options.push, options.public, hooks);
}

/** A live run may prune a checkpoint between the look and the opening, and then has a newer one. */
async function holdSource(
  first: RunSummary,
  { checkpoint }: ExportOptions,
): Promise<{ run: RunSummary; source: ExportSource; snapshot: Snapshot }> {
  for (let attempt = 1, run = first; attempt <= ATTEMPTS; attempt++, run = await readRun(run.path)) {
    if (run.state === "unreadable") throw new InputError(run.error);
    const source = findSource(run, checkpoint);
    const snapshot = await Snapshot.take(source.path);
    if (snapshot) return { run, source, snapshot };
  }
  throw new InputError(`That checkpoint of ${first.name} has been removed. Export another one.`);
}

function checkForm({ name: run }: RunSummary, { isAdapter, roles }: Snapshot, options: ExportOptions): void {
  const { role, merged, baseCkpt } = options;
  const forAdapters = (["adapter", "role", "baseCkpt", "dtype"] as const).find((key) => options[key]);
  if (!isAdapter && forAdapters) {
    throw exportError(
      (name) => `${name(forAdapters)} is for LoRA, and ${run} trained a whole model. Leave it out.`,
    );
  }
  if (options.dtype && !merged) {
    throw exportError((name) => `${name("dtype")} is for merging. Add ${name("merged")}, or leave it out.`);
  }
  if (baseCkpt !== undefined && !existsSync(baseCkpt) && !HUB_ID.test(baseCkpt)) {
    throw exportError((name) => `${name("baseCkpt")} must be a model's folder or a Hub id, not ${baseCkpt}.`);
  }
  const choices = [...roles, `${DEFAULT_ROLE} (the shared one)`].join(", ");
  if (role !== undefined && role !== DEFAULT_ROLE && !roles.includes(role)) {
    throw exportError(
      (name) => `${run} has no adapter for "${role}". Give ${name("role")} one of ${choices}.`,
    );
  }
  // The shared adapter may never have been trained, and would then give the base back without a word.
  if (merged && role === undefined && roles.length > 0) {
    throw exportError(
      (name) =>
        `${run} has several adapters, and a merged model holds one. Give ${name("role")} one of ${choices}.`,
    );
  }
}

/** The base that the adapters in a folder name, once `given` has taken the place of the one that they did. */
async function settleBase(directory: string, given: string | undefined): Promise<string> {
  let base = given !== undefined && existsSync(given) ? resolve(given) : given;
  for (const folder of ["", ...(await savedRoles(directory))]) {
    const path = join(directory, folder, ADAPTER_CONFIG_FILE);
    const config = JSON.parse(await readFile(path, "utf8"));
    base ??= config.base_model_name_or_path;
    await writeFile(path, `${JSON.stringify({ ...config, base_model_name_or_path: base }, null, 2)}\n`);
  }
  return String(base);
}
