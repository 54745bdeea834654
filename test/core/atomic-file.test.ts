import { existsSync, readdirSync, readFileSync, symlinkSync } from "node:fs";
import { setImmediate } from "node:timers/promises";
import { expect, test } from "vitest";
import { linkAtomically } from "../../packages/core/src/atomic-file.js";
import { userFolder } from "../support/user-folder.js";

test("a link replaces one that dangles, and is never absent while others make it again", async () => {
  const path = userFolder({ blob: "weights" });
  symlinkSync("gone", path("link"));
  await linkAtomically("blob", path("link"));
  expect(readFileSync(path("link"), "utf8")).toBe("weights");

  let pending = 20;
  for (let i = 0; i < 20; i++) void linkAtomically("blob", path("link")).finally(() => pending--);
  for (; pending > 0; await setImmediate()) expect(existsSync(path("link"))).toBe(true);
  expect(readdirSync(path()).sort()).toEqual(["blob", "link"]);
});
