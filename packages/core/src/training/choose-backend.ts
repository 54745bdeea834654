import type { Backend, HostedBackend } from "../contracts/backend.js";
import { InputError, messageOf } from "../errors.js";
import type { Registry } from "../registry/index.js";

/** A backend that can run on this machine. */
export interface ChosenBackend<Kind = Backend> {
  readonly name: string;
  readonly backend: Kind;
}

/** Whether a backend only answers chat requests. */
export function isHosted(backend: Backend | HostedBackend): backend is HostedBackend {
  return !("load" in backend);
}

/** The named backend or, without a name, the usable one of the highest priority that is not hosted. */
export async function chooseBackend(
  registry: Registry,
  name?: string,
  onWarning?: (text: string) => void,
): Promise<ChosenBackend<Backend | HostedBackend>> {
  if (name !== undefined) {
    const backend = await registry.resolve("backend", name);
    const { usable, detail } = await backend.status();
    if (!usable) throw new InputError(`The backend "${name}" cannot run here: ${detail}`);
    return { name, backend };
  }
  let best: (ChosenBackend & { priority: number }) | undefined;
  const reasons: string[] = [];
  const missed: { name: string; priority: number; detail: string }[] = [];
  for (const { name } of registry.list("backend")) {
    // One that cannot even start, such as a remote one with no address, must not block the others.
    try {
      const backend = await registry.resolve("backend", name);
      if (isHosted(backend)) continue;
      const { usable, priority, detail, expected, onlyByName } = await backend.status();
      if (onlyByName) continue;
      if (!usable && expected) missed.push({ name, priority, detail });
      if (!usable) reasons.push(`${name}: ${detail}`);
      else if (!best || priority > best.priority) best = { name, backend, priority };
    } catch (error) {
      reasons.push(`${name}: ${messageOf(error)}`);
    }
  }
  const sentences = reasons.map((reason) => reason.replace(/\.?$/, "."));
  if (!best) throw new Error(`No backend can run here. ${sentences.join(" ") || "None is registered."}`);
  for (const { name, priority, detail } of missed) {
    if (priority <= best.priority) continue;
    onWarning?.(`Using the backend "${best.name}", because "${name}" cannot run here: ${detail}`);
  }
  return best;
}
