import { runScript } from "../script.js";
import { GpuCheck } from "./check.js";
import { parseFlags, USAGE } from "./flags.js";
import { formatReport } from "./report.js";

await runScript(async () => {
  const flags = parseFlags(process.argv.slice(2));
  if (flags.help) {
    console.log(USAGE);
  } else {
    const report = await new GpuCheck(flags).run();
    console.log(`\n${formatReport(report)} The report is ${flags.out}`);
    if (!report.passed) process.exitCode = 1;
  }
});
