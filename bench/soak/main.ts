import { InputError } from "espalier-rl";
import { z } from "zod";
import { holds } from "../limits/check.js";
import { runScript, splitFlags } from "../script.js";
import { type SoakSettings, soak } from "./soak.js";

const USAGE = `Usage: npx jiti bench/soak/main.ts [flags] [-- flags of espalier serve]

  --clients N  Streaming clients, of which every tenth hangs up early (default: 256)
  --seconds N  How long they go on (default: 300)`;

const count = z.coerce.number().int().positive();
const SIZES = z.object({ clients: count.default(256), seconds: count.default(300) });

function settingsOf(args: string[]): SoakSettings {
  const end = args.includes("--") ? args.indexOf("--") : args.length;
  const options = { clients: { type: "string" }, seconds: { type: "string" } } as const;
  const { data, error } = SIZES.safeParse(splitFlags(args.slice(0, end), options, USAGE));
  if (error) throw new InputError(`--${String(error.issues[0].path[0])} must be a whole number from 1.`);
  return { ...data, serveFlags: args.slice(end + 1) };
}

await runScript(async () => {
  for (const reading of Object.values(await soak(settingsOf(process.argv.slice(2))))) {
    const { what, value, unit, must, bound, detail } = reading;
    const figures = `${Number(value.toFixed(3))}${unit} (${must} ${bound}${unit})`;
    console.log(`${holds(reading) ? "ok  " : "FAIL"}  ${what}: ${figures}\n      ${detail}`);
    if (!holds(reading)) process.exitCode = 1;
  }
});
