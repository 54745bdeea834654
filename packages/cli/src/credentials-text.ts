import type { ProfileListing, ProfileSummary } from "../../core/src/host.js";

/** The argument of the commands that manage profiles, less its help. */
export const PROFILE_ARGUMENT = { usage: "[name]", key: "name" };

/** What a profile holds, in one line. */
export function describeProfile({ hub, backends }: ProfileSummary): string {
  const parts = [
    ...(hub ? [`the Hub at ${hub.endpoint}${hub.user ? ` as ${hub.user}` : ""}`] : []),
    ...backends.map(({ name, url, hasKey }) => `${name} at ${url}${hasKey ? "" : " with no key"}`),
  ];
  return parts.join("; ") || "nothing";
}

/** A line that says which profile is in use, or how to get one. */
export function describeInUse({ profiles }: ProfileListing): string {
  const profile = profiles.find(({ inUse }) => inUse);
  if (profile) return `Profile in use: ${profile.name} (${describeProfile(profile)})`;
  const advice = profiles.length > 0 ? "espalier orgs NAME picks one" : "espalier login saves one";
  return `No profile is in use. ${advice}.`;
}
