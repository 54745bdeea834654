// To install from git, npm first runs `npm install` in a temporary clone. Under --global, that one inherits the
// flag, and installs no dependencies there. So this fetches what compiles the TypeScript, without needing any.
import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";

const { _PACOTE_NO_PREPARE_: fromGit, npm_execpath: npm } = process.env;

if (fromGit && npm && existsSync("tsconfig.json") && !existsSync("node_modules/typescript")) {
  const flags = ["--global=false", "--location=project", "--omit=dev", "--ignore-scripts", "--no-audit"];
  execFileSync(process.execPath, [npm, "ci", ...flags], { stdio: "inherit" });
}
