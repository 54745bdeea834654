// What `npm install` and `espalier build` run. The packages may not be compiled yet, so this imports none.
import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { buildEngine, removeObjects } from "./build.js";

const root = fileURLToPath(new URL("..", import.meta.url));
const folder = join(root, "build");
const program = createRequire(import.meta.url).resolve("cmake-js/bin/cmake-js");
const isClone = existsSync(join(root, "tsconfig.json"));

// To install from git, npm sets this and packs a temporary clone. Only the copy that it unpacks needs an engine.
if (isClone && process.env._PACOTE_NO_PREPARE_) process.exit(0);

try {
  buildEngine(folder, process.env, {
    cmakeJs: (args) =>
      spawnSync(process.execPath, [program, ...args], { cwd: root, stdio: "inherit" }).status === 0,
    say: (text) => console.error(`espalier: ${text}`),
  });
  if (!isClone) removeObjects(folder);
} catch (error) {
  console.error(`error: ${error instanceof Error ? error.message : error}`);
  process.exitCode = 1;
}
