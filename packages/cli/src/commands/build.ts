import { join } from "node:path";
import { execa } from "execa";
import { buildRecord } from "../../../backends/src/engine/build-record.js";
import type { CommandDefinition } from "../command.js";
import { libraryRoot, PACKAGE_ROOT } from "../installation.js";

/** `espalier build` */
export const definition: CommandDefinition = {
  groups: () => ({}),
  async run(_: object, { hooks, print }) {
    const script = [join(libraryRoot("jiti"), "lib/jiti-cli.mjs"), join(PACKAGE_ROOT, "install/main.ts")];
    const { failed } = await execa(process.execPath, script, {
      // Either would make the install script skip the build that is asked for here.
      env: { npm_command: undefined, ESPALIER_BUILD_NATIVE: undefined },
      stdio: ["ignore", 2, 2],
      cancelSignal: hooks.signal,
      reject: false,
    });
    hooks.signal.throwIfAborted();
    const built = failed ? undefined : buildRecord()?.summary;
    if (!built) throw new Error("The build failed, for the reason above.");
    print({ built }, `Built the engine. ${built}`);
  },
};
