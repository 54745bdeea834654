import { type LoginConfig, login, loginOptions } from "../../../core/src/host.js";
import type { CommandDefinition } from "../command.js";
import { describeInUse, PROFILE_ARGUMENT } from "../credentials-text.js";
import { readSecret } from "../secret-input.js";

/** `espalier login` */
export const definition: CommandDefinition = {
  groups: () => ({ Login: loginOptions }),
  argument: { ...PROFILE_ARGUMENT, help: "The profile to save to (default: the one in use, or default)" },
  stopNotice: "Cancelled.",
  async run(config: LoginConfig, { hooks, print, say }) {
    const ask = (what: string) =>
      readSecret(
        process.stdin,
        () => say(`Paste the ${what}, and press Enter. It is not shown.`),
        hooks.signal,
      );
    const result = await login(config, ask, hooks);
    print(result, `Saved the profile ${result.saved} in ${result.path}\n${describeInUse(result)}`);
  },
};
