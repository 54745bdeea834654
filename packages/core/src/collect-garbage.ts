import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";

let gc = globalThis.gc;

/** Collects all garbage now, or only the young objects', which takes far less time. */
export function collectGarbage(scope: "all" | "young" = "all"): void {
  if (!gc) {
    // The flag only affects contexts made while it is set, so the user's code gets no new global.
    setFlagsFromString("--expose-gc");
    gc = runInNewContext("globalThis.gc");
    setFlagsFromString("--no-expose-gc");
  }
  // Node.js 20 takes any argument at all to ask for a minor collection.
  if (scope === "young") gc?.({ type: "minor" });
  else gc?.();
}
