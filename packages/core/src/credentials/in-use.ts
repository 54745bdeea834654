import type { ConnectOptions, ServerSettings } from "../contracts/backend.js";
import { InputError } from "../errors.js";
import { rememberSecret, withoutSecrets } from "../run/secrets.js";
import { readCredentials } from "./file.js";
import { type Credentials, PROFILE_NAME, type Profile } from "./format.js";

/** Picks a profile for one command. */
export const PROFILE_VARIABLE = "ESPALIER_PROFILE";

/** A variable's value, unless it is unset or blank. */
export function valueOfVariable(name: string | undefined): string | undefined {
  return (name && process.env[name]?.trim()) || undefined;
}

/** The name that the environment picks, or else the active one. The first may name no profile. */
export function nameInUse({ active }: Credentials): string | undefined {
  return valueOfVariable(PROFILE_VARIABLE) ?? active;
}

/** The profile of that name, or an error that lists those that there are. */
export function requireProfile({ profiles }: Credentials, name: string): Profile {
  const profile = profiles.get(name);
  if (profile) return profile;
  const shown = PROFILE_NAME.test(name) ? `"${name}"` : "of that name";
  const source = name === valueOfVariable(PROFILE_VARIABLE) ? `, which ${PROFILE_VARIABLE} names` : "";
  const known = profiles.size > 0 ? `The profiles are: ${[...profiles.keys()].join(", ")}. ` : "";
  throw new InputError(`There is no profile ${shown}${source}. ${known}espalier login NAME saves one.`);
}

/** A profile's entry for a backend. */
export function entryFor(profile: Profile | undefined, backend: string) {
  return profile?.backends && Object.hasOwn(profile.backends, backend)
    ? profile.backends[backend]
    : undefined;
}

/** Whether two addresses differ only in their spelling. */
function isSameUrl(first: string, second: string): boolean {
  const plain = (text: string) => new URL(text).href.replace(/\/+(?=\?|$)/, "");
  return URL.canParse(first) && URL.canParse(second) && plain(first) === plain(second);
}

/** An address without any part that may be a key. */
export function shownUrl(url: string): string {
  return String(withoutSecrets({ url }).url);
}

/** The Hub token of the profile in use, if it was saved for this endpoint. */
export async function savedHubToken(
  endpoint: string,
  onWarning?: (text: string) => void,
): Promise<string | undefined> {
  const { name, profile } = await profileInUse();
  if (!profile?.hub) return undefined;
  if (isSameUrl(profile.hub.endpoint, endpoint)) return rememberSecret(profile.hub.token);
  onWarning?.(
    `The Hub token of the profile "${name}" is for ${shownUrl(profile.hub.endpoint)}, so it is not sent ` +
      `to ${shownUrl(endpoint)}.`,
  );
  return undefined;
}

/**
 * How to reach a remote backend. `baseUrl` and the variables that the backend reads come before the profile,
 * whose key is given out only together with its own address.
 */
export async function connectionTo(
  backend: string,
  { keyVariable, urlVariable }: ServerSettings = {},
  baseUrl?: string,
  onWarning?: (text: string) => void,
): Promise<ConnectOptions> {
  const chosenUrl = baseUrl ?? valueOfVariable(urlVariable);
  const hasKey = valueOfVariable(keyVariable) !== undefined;
  if (chosenUrl !== undefined && hasKey) return { baseUrl };
  const { name, profile } = await profileInUse();
  const saved = entryFor(profile, backend);
  if (!saved) return { baseUrl };
  if (chosenUrl !== undefined && !isSameUrl(chosenUrl, saved.url)) {
    const text = `The key of the profile "${name}" is for ${shownUrl(saved.url)}, so it is not sent elsewhere.`;
    if (saved.key) onWarning?.(text);
    return { baseUrl };
  }
  if (!hasKey) return { baseUrl: saved.url, apiKey: saved.key && rememberSecret(saved.key) };
  onWarning?.(`${keyVariable} is set, so it is the key for ${shownUrl(saved.url)} of the profile "${name}".`);
  return { baseUrl: saved.url };
}

async function profileInUse(): Promise<{ name?: string; profile?: Profile }> {
  const credentials = await readCredentials();
  const name = nameInUse(credentials);
  return name === undefined ? {} : { name, profile: requireProfile(credentials, name) };
}
