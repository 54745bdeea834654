// Mends `npm install --global git+URL`, and otherwise does nothing. It is JavaScript, as it can import no library.
//
// npm prepares a package from git by running `npm install` in a temporary clone, and that command inherits
// --global. So it fetches nothing to compile with. It also puts a link to the clone in place of the folder into
// which the first command is unpacking our dependencies, some of which are lost.
import { execFileSync } from "node:child_process";
import { cpSync, existsSync, mkdirSync, realpathSync, renameSync, rmSync, unlinkSync } from "node:fs";
import { join } from "node:path";

const WHOLE_COPY = ".whole_node_modules";
const { _PACOTE_NO_PREPARE_: isPreparing, npm_config_global_prefix: prefix, npm_execpath: npm } = process.env;
const target = join(prefix ?? "", process.platform === "win32" ? "" : "lib", "node_modules/espalier-rl");

if (existsSync(WHOLE_COPY)) {
  // This is the second run, in the installed folder, and npm has finished unpacking.
  rmSync("node_modules", { recursive: true, force: true });
  renameSync(WHOLE_COPY, "node_modules");
} else if (isPreparing && npm && existsSync(target) && realpathSync(target) === realpathSync(".")) {
  unlinkSync(target);
  mkdirSync(target, { recursive: true });
  const flags = ["--global=false", "--location=project", "--omit=dev", "--ignore-scripts", "--no-audit"];
  // It inherits --include=dev too.
  const env = { ...process.env, npm_config_include: undefined };
  execFileSync(process.execPath, [npm, "ci", ...flags], { env, stdio: "inherit" });
  cpSync("node_modules", join(target, WHOLE_COPY), { recursive: true, verbatimSymlinks: true });
}
