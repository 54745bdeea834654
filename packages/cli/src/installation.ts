import { existsSync, realpathSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";

const require = createRequire(import.meta.url);

/** The folder that this copy of Espalier is installed in. */
export const PACKAGE_ROOT = dirname(require.resolve("espalier-rl/package.json"));

/** What to do where there is no record of a build. */
export const BUILD_ADVICE = 'The install did not compile the engine. Run "npx espalier build".';

/** The folder of a library that Espalier depends on. Not all of them export their `package.json`. */
export function libraryRoot(name: string): string {
  const found = require.resolve
    .paths(name)
    ?.map((modules) => join(modules, name))
    .find((folder) => existsSync(folder));
  if (!found) throw new Error(`The library ${name} is missing. Install espalier-rl again.`);
  return realpathSync(found);
}
