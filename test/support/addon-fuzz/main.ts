// jiti main.ts MODULE RUNS: fuzzes another build of the addon, and prints how many calls it made.
import { writeSync } from "node:fs";
import { createRequire } from "node:module";
import { resolve } from "node:path";
import fc from "fast-check";
import { fuzzing } from "../fuzz.js";
import { AddonFuzzer } from "./session.js";

const [file, runs] = process.argv.slice(2);
const fuzzer = new AddonFuzzer(createRequire(import.meta.url)(resolve(file)));
for (const seed of fc.sample(fc.noBias(fc.nat()), fuzzing(Number(runs)))) {
  // A sanitizer ends the process at once, so the last of these is the case that it found.
  writeSync(2, `${seed}\r`);
  await fuzzer.run(seed);
}
console.log(JSON.stringify({ succeeded: fuzzer.succeeded, refused: fuzzer.refused }));
