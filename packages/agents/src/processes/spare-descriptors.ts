import { closeSync, openSync } from "node:fs";
import { devNull } from "node:os";
import { SetupError } from "../../../core/src/index.js";

/** Two for each of a child's streams, and some for the threads that open files meanwhile. */
const NEEDED = 24;

/** Call it just before execa, which ends the whole process with an uncaught error if descriptors run out. */
export function requireSpareDescriptors(): void {
  const taken: number[] = [];
  try {
    while (taken.length < NEEDED) taken.push(openSync(devNull, "r"));
  } catch (cause) {
    throw new SetupError(
      "Too many files are open to start a program. Raise `ulimit -n`, or run fewer episodes at once.",
      { cause },
    );
  } finally {
    for (const descriptor of taken) closeSync(descriptor);
  }
}
