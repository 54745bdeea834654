import { type LogoutConfig, logout, logoutOptions } from "../../../core/src/host.js";
import type { CommandDefinition } from "../command.js";
import { describeInUse, PROFILE_ARGUMENT } from "../credentials-text.js";

/** `espalier logout` */
export const definition: CommandDefinition = {
  groups: () => ({ Logout: logoutOptions }),
  argument: { ...PROFILE_ARGUMENT, help: "The profile to remove (default: the one in use)" },
  async run(config: LogoutConfig, { print }) {
    const result = await logout(config);
    const lines = result.changed.map((name) =>
      result.profiles.some((left) => left.name === name)
        ? `Removed that from the profile ${name}.`
        : `Removed the profile ${name}.`,
    );
    print(result, `${lines.join("\n") || "There was nothing to remove."}\n${describeInUse(result)}`);
  },
};
