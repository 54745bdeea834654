#!/usr/bin/env node
// The command. It is not compiled, so that it can still say what is wrong where nothing else would load.
import { existsSync, readFileSync } from "node:fs";
import module from "node:module";

const main = new URL("../dist/cli/src/main.js", import.meta.url);
const { engines } = JSON.parse(readFileSync(new URL("../package.json", import.meta.url), "utf8"));
const oldest = engines.node.replace(">=", "");

if (process.versions.node.localeCompare(oldest, "en", { numeric: true }) < 0) {
  console.error(`error: Espalier needs Node.js ${oldest} or later, and this is ${process.version}.`);
  process.exitCode = 1;
} else if (!existsSync(main)) {
  const isClone = existsSync(new URL("../tsconfig.json", import.meta.url));
  const advice = isClone
    ? 'Run "npm run build" in its folder.'
    : 'Install it again with scripts allowed, or from the tarball that "npm pack" makes in a clone.';
  console.error(`error: Espalier has not been compiled, since its install scripts did not run. ${advice}`);
  process.exitCode = 1;
} else {
  // From Node.js 22, V8 can keep what it compiles for the next command.
  if ("enableCompileCache" in module && typeof module.enableCompileCache === "function") {
    module.enableCompileCache();
  }
  await import(main.href);
}
