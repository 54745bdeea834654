import { parseFlags, USAGE } from "./flags.js";
import { formatReport } from "./report.js";
import { runScript } from "./script.js";
import { runSideBySide } from "./side-by-side.js";

await runScript(async () => {
  const flags = parseFlags(process.argv.slice(2));
  if (flags.help) {
    console.log(USAGE);
  } else if (flags.limits) {
    const { runLimits } = await import("./limits/index.js");
    const { only, json, ckpt, threads, quick } = flags;
    if (!(await runLimits({ only, json, ckpt, threads, quick }))) process.exitCode = 1;
  } else if (flags.serving) {
    const { compareServers, formatComparison } = await import("./serving/index.js");
    const comparison = await compareServers(flags);
    console.log(flags.json ? JSON.stringify(comparison) : formatComparison(comparison));
    if (comparison.ratio < 1) process.exitCode = 1;
  } else if (flags.experts) {
    const { compareMixtures, formatMixtures, MOST_SLOWDOWN } = await import("./experts.js");
    const comparison = await compareMixtures(flags);
    console.log(flags.json ? JSON.stringify(comparison) : formatMixtures(comparison));
    if (comparison.slowdown > MOST_SLOWDOWN) process.exitCode = 1;
  } else {
    const report = await runSideBySide(flags);
    console.log(flags.json ? JSON.stringify(report) : formatReport(report));
  }
});
