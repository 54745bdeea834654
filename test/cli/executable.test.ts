import { readFileSync } from "node:fs";
import { execa } from "execa";
import { expect, test } from "vitest";
import { userFolder } from "../support/user-folder.js";

const BIN = "./bin/espalier.js";

test("the command runs by itself", async () => {
  expect((await execa(BIN, ["--help"])).stdout).toContain("Usage: espalier");
});

test.each([
  [">=20.17", /has not been compiled.*Install it again with scripts allowed/],
  [">=120.1", /^error: Espalier needs Node.js 120.1 or later, and this is v\d+/],
])("with nothing compiled, and Node.js %s asked for, it says what to do", async (node, message) => {
  const manifest = JSON.stringify({ type: "module", engines: { node } });
  const path = userFolder({ [BIN]: readFileSync(BIN), "package.json": manifest });
  const { exitCode, stderr } = await execa(process.execPath, [path(BIN)], { reject: false });
  expect([exitCode, stderr]).toEqual([1, expect.stringMatching(message)]);
});
