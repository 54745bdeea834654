import { existsSync } from "node:fs";
import { rm } from "node:fs/promises";
import { join } from "node:path";
import type { ModelHandle } from "../contracts/backend.js";
import { InputError } from "../errors.js";
import { requireOwnFiles } from "../model/own-file.js";
import { checkCheckpointFormat, writeCheckpointFormat } from "./checkpoint-format.js";
import { savedRoles } from "./folders.js";
import type { ModelSet } from "./model-set.js";

/** What `Trainer.save` may be told. */
export interface SaveOptions {
  /** Writes an adapter and its base as one whole model. A model that has no adapter is whole anyway. */
  readonly merged?: boolean;
  /** Writes only this role's adapter, in the folder itself. */
  readonly role?: string;
}

/** The dot keeps it apart from every role's folder, and "critic" is a likely role. */
const CRITIC_FOLDER = "critic.model";

/** Writes the policy, with each role's adapter in a subfolder. */
export async function saveModels(
  models: ModelSet,
  directory: string,
  { merged, role }: SaveOptions,
  warn: (text: string) => void,
): Promise<void> {
  checkDirectory(directory);
  const { roles } = models;
  if (role !== undefined && !roles.includes(role)) {
    const advice = roles.length > 0 ? `Give one of ${roles.join(", ")}, or` : "No role has, so";
    throw new InputError(`The role "${role}" has no adapter of its own. ${advice} leave the role out.`);
  }
  if (merged && models.isAdapter) {
    if (role === undefined && roles.length > 0) {
      warn(
        `Only the shared adapter is merged. Those of ${roles.join(", ")} each need a save with that role.`,
      );
    }
    return models.policy(role).save(directory, { merged });
  }
  if (role !== undefined) return models.policy(role).save(directory);
  for (const [folder, model] of policyFolders(models, directory)) await model.save(folder);
  const strays = models.isAdapter
    ? (await savedRoles(directory)).filter((name) => !roles.includes(name))
    : [];
  if (strays.length > 0) {
    warn(`${directory} also holds older adapters, which will load with this one: ${strays.join(", ")}.`);
  }
}

/** Writes every trainable model, with its optimizer's state. */
export async function saveCheckpoint(models: ModelSet, directory: string): Promise<void> {
  checkDirectory(directory);
  const criticFolder = join(directory, CRITIC_FOLDER);
  const critic = models.loadedCritic;
  if (critic) await critic.save(criticFolder, { optimizer: true });
  else await rm(criticFolder, { recursive: true, force: true });
  for (const [folder, model] of policyFolders(models, directory))
    await model.save(folder, { optimizer: true });
  await writeCheckpointFormat(directory);
}

/** Restores every trainable model. `onFirstChange` marks the point from which a failure leaves a mixture. */
export async function restoreCheckpoint(models: ModelSet, directory: string, onFirstChange: () => void) {
  checkDirectory(directory);
  for (const subfolder of ["", CRITIC_FOLDER, ...models.roles]) await requireOwnFiles(directory, subfolder);
  await checkCheckpointFormat(directory);
  const [saved, own] = [await savedRoles(directory), models.roles].map((roles) => roles.join(", ") || "none");
  if (existsSync(directory) && saved !== own) {
    throw new InputError(
      `The roles that have an adapter in ${directory} (${saved}) are not this Trainer's (${own}). ` +
        "Use the options that the checkpoint was trained with.",
    );
  }
  const criticFolder = join(directory, CRITIC_FOLDER);
  const folders = policyFolders(models, directory).toReversed();
  const hasCritic = existsSync(criticFolder);
  if (hasCritic) folders.push([criticFolder, await models.companion("critic")]);
  for (const [folder, model] of folders) {
    await model.restore(folder).catch((error: unknown) => {
      // A folder that does not suit is refused before anything is read from it.
      if (!(error instanceof InputError)) onFirstChange();
      throw error;
    });
    onFirstChange();
  }
  if (!hasCritic) await models.resetCritic();
}

/** The shared policy is last, so that a new folder whose writing was cut short is not taken for a model. */
function policyFolders(models: ModelSet, directory: string): [string, ModelHandle][] {
  const roles = models.roles.map((role): [string, ModelHandle] => [
    join(directory, role),
    models.policy(role),
  ]);
  return [...roles, [directory, models.policy()]];
}

function checkDirectory(directory: string): void {
  if (typeof directory !== "string" || directory === "") throw new InputError("Give the path of a folder.");
}
