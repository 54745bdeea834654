import { switchProfile } from "../../../core/src/host.js";
import type { CommandDefinition } from "../command.js";
import { describeInUse, describeProfile, PROFILE_ARGUMENT } from "../credentials-text.js";
import { formatColumns } from "../format.js";

/** `espalier orgs` */
export const definition: CommandDefinition = {
  groups: () => ({}),
  argument: { ...PROFILE_ARGUMENT, help: "The profile to switch to" },
  async run(config: { name?: string }, { hooks, print, say }) {
    const listing = await switchProfile(config, hooks.onWarning ?? say);
    const rows = listing.profiles.map((each) => [each.inUse ? "*" : "", each.name, describeProfile(each)]);
    const isList = config.name === undefined && rows.length > 0;
    print(listing, isList ? formatColumns([["", "NAME", "HOLDS"], ...rows]) : describeInUse(listing));
  },
};
