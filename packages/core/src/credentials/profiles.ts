import { OptionError, type OptionsInput, parseOptions } from "../options/parse.js";
import { changeCredentials, credentialsPath, readCredentials } from "./file.js";
import type { Credentials, Profile } from "./format.js";
import { entryFor, nameInUse, PROFILE_VARIABLE, requireProfile, shownUrl } from "./in-use.js";
import { logoutOptions, profileArgument } from "./options.js";

const allLogoutOptions = { ...profileArgument, ...logoutOptions };

/** What `logout` takes. */
export type LogoutConfig = OptionsInput<typeof allLogoutOptions>;

/** A profile without its secrets. */
export interface ProfileSummary {
  readonly name: string;
  readonly inUse: boolean;
  readonly hub?: { readonly endpoint: string; readonly user?: string };
  readonly backends: readonly { readonly name: string; readonly url: string; readonly hasKey: boolean }[];
}

/** The saved profiles, without their secrets. */
export interface ProfileListing {
  readonly path: string;
  readonly inUse: string | null;
  readonly profiles: readonly ProfileSummary[];
}

/** Describes the profiles, and warns if the environment picks one that is not among them. */
export function listingOf(credentials: Credentials, onWarning: (text: string) => void): ProfileListing {
  const inUse = nameInUse(credentials);
  const summary = ([name, { hub, backends = {} }]: [string, Profile]): ProfileSummary => ({
    name,
    inUse: name === inUse,
    hub: hub && { endpoint: shownUrl(hub.endpoint), user: hub.user },
    backends: Object.entries(backends).map(([name, { url, key }]) => ({
      name,
      url: shownUrl(url),
      hasKey: key !== undefined,
    })),
  });
  const profiles = [...credentials.profiles].map(summary).sort((a, b) => a.name.localeCompare(b.name));
  const found = profiles.find((profile) => profile.inUse);
  if (inUse !== undefined && !found) onWarning(`${PROFILE_VARIABLE} names no saved profile.`);
  return { path: credentialsPath(), inUse: found?.name ?? null, profiles };
}

/** Lists the profiles, after making the named one active, as `espalier orgs` does. */
export async function switchProfile(
  config: { readonly name?: string },
  onWarning: (text: string) => void,
): Promise<ProfileListing> {
  const { name } = parseOptions(profileArgument, config);
  const saved = await readCredentials();
  if (name === undefined) return listingOf(saved, onWarning);
  return changeCredentials((credentials) => {
    requireProfile(credentials, name);
    credentials.active = name;
    if (nameInUse(credentials) !== name) onWarning(`${PROFILE_VARIABLE} is set, and picks another profile.`);
    return listingOf(credentials, onWarning);
  });
}

/** What `logout` leaves, and the profiles that it removed or took a part from. */
export interface LogoutResult extends ProfileListing {
  readonly changed: readonly string[];
}

/** Removes a profile, a part of one, or all of them. No other becomes active, since it is another account. */
export async function logout(config: LogoutConfig): Promise<LogoutResult> {
  const { name: given, hub, backend, all } = parseOptions(allLogoutOptions, config);
  if (all && (given !== undefined || hub || backend !== undefined)) {
    throw new OptionError(logoutOptions, (name) => `${name("all")} removes everything. Give it alone.`);
  }
  const remove = (credentials: Credentials): LogoutResult => {
    const names = all ? [...credentials.profiles.keys()] : [given ?? nameInUse(credentials) ?? []].flat();
    const changed = names.filter((name) => {
      const profile = requireProfile(credentials, name);
      const isPartial = hub || backend !== undefined;
      if (isPartial && !removeParts(profile, hub, backend)) return false;
      if (isPartial && (profile.hub || Object.keys(profile.backends ?? {}).length > 0)) return true;
      if (credentials.active === name) credentials.active = undefined;
      return credentials.profiles.delete(name);
    });
    return { ...listingOf(credentials, () => {}), changed };
  };
  // With nothing to remove, no file is made.
  const rehearsed = remove(await readCredentials());
  return rehearsed.changed.length === 0 ? rehearsed : changeCredentials(remove);
}

/** Returns whether the profile had any of them. */
function removeParts(profile: Profile, hub: boolean, backend: string | undefined): boolean {
  const hadHub = hub && profile.hub !== undefined;
  const hadBackend = backend !== undefined && entryFor(profile, backend) !== undefined;
  if (hadHub) profile.hub = undefined;
  if (hadBackend) delete profile.backends?.[backend];
  return hadHub || hadBackend;
}
